"""Limits on clients, requests and exposure."""

import contextlib
import secrets

from harness import OK, wait_until
from harness.packed import serve_packed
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
