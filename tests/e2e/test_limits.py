"""Limits on clients, requests and exposure."""

import contextlib
import json
import secrets

import pytest

from harness import OK, QUEUED, wait_until
from harness.caps import KB, MB, serve_capped
from harness.packed import serve_packed
from harness.queues import Queue
from harness.servers import CLIENT_NAME
from harness.spread import KEY, Mover, tokens
from harness.wire import PONG, Error, encode, is_error


def accepted(proxy):
    with contextlib.suppress(ConnectionError), proxy.client() as client:
        return client("PING") == PONG


def test_max_clients_counts_over_all_threads(keyfold, redis):
    proxy = keyfold.serve(redis, max_clients=3, threads=2)
    clients = [proxy.client() for _ in range(3)]
    assert [client("PING") for client in clients] == [PONG] * 3
    assert proxy.client().read_until_closed() == [Error("ERR max number of clients reached")]
    clients.pop().close()
    wait_until(lambda: accepted(proxy), "the free place to be given out")


def test_max_request_bounds_a_command_and_a_transaction(keyfold, redis):
    proxy = serve_packed(keyfold, redis, max_request="1mb")
    chunk = b"x" * 100_000
    for request in (encode("RPUSH", "list", *[chunk] * 30),
                    encode("MULTI") + encode("RPUSH", "list", chunk) * 30 + encode("EXEC")):
        client = proxy.client()
        with contextlib.suppress(ConnectionError):
            client.send_raw(request + encode("QUIT"))
        client.read_until_closed()
        assert proxy.client()("EXISTS", "list") == 0


def weighing(weight, *command):
    """The command, with one more argument that makes it count for `weight`."""
    size = weight - 64 * (len(command) + 1)
    padding = size - len(encode(*command, ""))
    padding -= len(encode(*command, b"x" * padding)) - size
    assert len(encode(*command, b"x" * padding)) == size
    return *command, b"x" * padding


@pytest.mark.parametrize("arguments", [0, 14_000])
def test_max_request_to_the_byte(keyfold, redis, arguments):
    client = serve_capped(keyfold, redis, max_request="1mb").client()
    push = ("RPUSH", "list", *[""] * arguments)
    assert client(*weighing(MB, *push)) == arguments + 1
    client.send(*weighing(MB + 1, *push))
    [reply] = client.read_until_closed()
    assert is_error(reply, "max_request") and redis.must("LLEN", "list") == arguments + 1


def test_max_request_counts_queued_commands_and_subscriptions(keyfold, redis):
    proxy = serve_capped(keyfold, redis, max_request="1mb")
    client, command = proxy.client(), weighing(KB, "RPUSH", "list")
    assert client.pipeline([("MULTI",), *[command] * 512, ("EXEC",)])[-1] == list(range(1, 513))
    *replies, last = client.pipeline([("MULTI",), *[command] * 513])
    assert replies == [OK] + [QUEUED] * 512 and is_error(last, "transaction", "max_request")
    assert client.read_until_closed() == [] and redis.must("LLEN", "list") == 512

    subscriber = proxy.client()
    subscriber.send("SUBSCRIBE", *range(1024))
    assert [subscriber.read()[2] for _ in range(1024)] == list(range(1, 1025))
    assert is_error(subscriber("PSUBSCRIBE", "more"), "subscriptions", "max_request")
    redis.must("PUBLISH", 1023, "news")
    assert subscriber.read() == [b"message", b"1023", b"news"]


def test_an_inline_request_to_the_byte(client):
    client.send_raw(b"SET k ".ljust(64 * KB, b"x") + b"\r\n")
    assert client.read() == OK
    client.send_raw(b"SET k ".ljust(64 * KB + 1, b"y") + b"\r\n")
    assert client.read_until_closed() == [Error("ERR Protocol error: too big inline request")]


def test_keys_and_patterns_in_a_command(keyfold, cluster):
    keyfold.pack(cluster, "key:*")
    keyfold.run(cluster, "spread", "hash", allow_direct=CLIENT_NAME)
    client = serve_capped(keyfold, cluster).client()
    client.must("MSET", "key:1", 1, "plain", 1)
    client.must("HSET", "hash", "field", 1)

    keys = ["key:1", *["plain"] * 99_999]
    assert is_error(client("DEL", *keys, "plain"), "at most 100000 keys")
    assert client("EXISTS", *keys) == 100_000
    assert is_error(client("DEL", *["hash"] * 101), "at most 100 spread hashes")
    assert client("EXISTS", *["hash"] * 100) == 100

    longest = "plain".ljust(64 * KB, "*")
    assert client("KEYS", longest) == [b"plain"]
    assert client("SCAN", 0, "MATCH", longest)[1] in ([], [b"plain"])
    for command in (["KEYS"], ["SCAN", 0, "MATCH"], ["SORT", "list", "BY"]):
        assert is_error(client(*command, longest + "*"), "at most 65536 bytes")


def test_the_longest_sort_pattern(client):
    assert client("SORT", "list", "GET", "*".rjust(64 * KB, "x")) == []


def test_hrandfield_reads_no_values_that_it_does_not_need(keyfold, redis):
    keyfold.run(redis, "spread", "hash", allow_direct=CLIENT_NAME)
    client = serve_capped(keyfold, redis).client()
    client.must("HSET", "hash", "field", b"x" * (100 * KB))
    assert client("HRANDFIELD", "hash", -2000) == [b"field"] * 2000
    client.must("DEL", "hash")
    assert client("HRANDFIELD", "hash", -1_000_000) == []
    assert is_error(client("HRANDFIELD", "hash", -1_000_001), "at most 1000000")


def test_hrandfield_in_a_move(keyfold, redis):
    mover = Mover(keyfold, redis, {b"field": b"x" * (MB - KB)})
    mover.step("spread", "spreading")
    client = serve_capped(keyfold, redis).client()
    assert len(client("HRANDFIELD", KEY, -16, "WITHVALUES")) == 32
    for count in (-17, -1_000_000):
        assert is_error(client("HRANDFIELD", KEY, count, "WITHVALUES"), "16 MB", "spreading")
    redis.admin.pipeline(("HSET", KEY, *pair) for pair in tokens(19_999).items())
    assert client("HEXISTS", KEY, client("HRANDFIELD", KEY)) == 1
    client.must("HSET", KEY, "one more", 1)
    assert is_error(client("HRANDFIELD", KEY), "over 20000 fields")


def test_an_imported_line_to_the_byte(keyfold, redis, client, tmp_path):
    path = tmp_path / "jobs"
    line = json.dumps({"id": "a", "payload": "x", "in": "1h"})
    path.write_text(line.ljust(16 * MB + 1) + "\n")
    refusal = keyfold.run(redis, "queue", "import", "q", path, status=1).stderr
    assert "line 1" in refusal and "longer than 16 MB" in refusal and redis.keys() == []
    path.write_text(line.ljust(16 * MB) + "\n")
    keyfold.run(redis, "queue", "import", "q", path)
    assert Queue(client).counts() == {"waiting": 1}


def persist_section(name="a", columns=1):
    return (f"[persist {name}]\nmatch = {name}:*\ndatabase = sqlite:none\ntable = {name}\n"
            f"on_delete = delete\ntype = hash\ncolumns = {','.join(map(str, range(columns)))}\n")


@pytest.mark.parametrize("limit, write, cause", [
    (4 * MB, lambda size: "[keyfold]\ntimeout =".ljust(size - 2) + "9s", "over 4 MB"),
    (64, lambda count: "".join(persist_section(f"r{n}") for n in range(count)), "at most 64"),
    (32, lambda size: persist_section("r" * size), "1 to 32"),
    (1000, lambda count: persist_section(columns=count), "at most 1000 columns"),
    (256, lambda size: f"[queue {'q' * size}]", "1 to 256"),
], ids=["file", "rules", "rule_name", "columns", "queue_name"])
def test_the_configuration_file(keyfold, redis, tmp_path, limit, write, cause):
    path = tmp_path / "keyfold.ini"
    path.write_text(write(limit))
    keyfold.run(redis, "tags", config=path)
    path.write_text(write(limit + 1))
    assert cause in keyfold.run(redis, "tags", config=path, status=1).stderr


def test_each_of_the_most_queue_sections_is_found(keyfold, redis, tmp_path):
    path = tmp_path / "keyfold.ini"
    sections = [f"[queue {number}]\ncount = {number % 3 + 2}\n" for number in range(10_001)]
    path.write_text("".join(sections))
    assert "at most 10000" in keyfold.run(redis, "tags", config=path, status=1).stderr
    path.write_text("".join(sections[:-1]))
    client = keyfold.serve(redis, config=path).client()
    for name, count in [(0, 2), (10, 3), (5000, 4), (9999, 2), (10_000, 1), ("last", 1)]:
        queue = Queue(client, name)
        queue.fill([b"a", b"b", b"c", b"d", b"e"])
        assert len(queue.claim()) == count, name


def test_max_request_does_not_bound_a_pipeline(keyfold, redis):
    client = serve_packed(keyfold, redis, max_request="1mb").client()
    assert client.pipeline([("SET", "k", b"x" * 100_000)] * 50) == [OK] * 50


def test_the_defaults_take_what_redis_takes(keyfold, redis):
    client = serve_packed(keyfold, redis).client()
    large = b"x" * (40 * 2**20)
    assert client("SET", "k", large) == OK
    assert client("GET", "k") == large
    assert client("SADD", "set", *range(100_000)) == 100_000


def test_a_nested_request_is_a_protocol_error(keyfold, redis):
    client = keyfold.serve(redis).client()
    client.send_raw(b"*1\r\n" * 1000)
    assert client.read_until_closed() == [Error("ERR Protocol error: expected '$', got '*'")]


def test_a_deeply_nested_reply_passes(keyfold, redis):
    client = serve_packed(keyfold, redis).client()
    script = "local reply = {} for _ = 1, 200 do reply = {reply} end return reply"
    assert client("EVAL", script, 0) == redis.must("EVAL", script, 0)


def test_listening_beyond_loopback_needs_a_password_or_the_flag(keyfold, redis):
    # Whoever reaches these ports during the test may run no command.
    password = secrets.token_hex()
    redis.must("ACL", "SETUSER", "keyfold", "on", f">{password}", "~*", "&*", "+@all")
    redis.must("AUTH", "keyfold", password)
    redis.must("ACL", "SETUSER", "default", "-@all")
    url = f"redis://keyfold:{password}@{redis.address}"

    refusal = keyfold.run(url, "serve", listen="0.0.0.0:0", status=1)
    assert "--allow-unauthenticated" in refusal.stderr and "listening on" not in refusal.stderr

    asked_for = keyfold.serve(url, listen="0.0.0.0:0", allow_unauthenticated=True)
    assert is_error(asked_for.client()("GET", "k"), "NOPERM")

    redis.must("ACL", "SETUSER", "default", f">{password}")
    guarded = keyfold.serve(url, listen="0.0.0.0:0")
    assert is_error(guarded.client()("GET", "k"), "NOAUTH")
