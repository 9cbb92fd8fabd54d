"""Clients that do not read, or do not finish, try to make a proxy hold more than it is allowed."""

import contextlib
import socket

from harness import OK, wait_until
from harness.caps import ALLOWANCE, KB, MB, open_files, serve_capped
from harness.packed import has_input, numbered, store
from harness.queues import HOUR, Queue
from harness.servers import CLIENT_NAME
from harness.system import HOST, frozen
from harness.wire import PONG, encode, is_error


def flood(connection, request):
    """Sends it over and over, until that is more than the proxy may hold, or it hangs up."""
    chunk = request * (MB // len(request) + 1)
    with contextlib.suppress(ConnectionError):
        for _ in range(ALLOWANCE * 5 // 4 // len(chunk)):
            connection.sendall(chunk)


def ignored_replies(proxy, command, cause="max_request"):
    """Those that a client finds, if it reads only after it has been dismissed."""
    with proxy.client() as client:
        flood(client.socket, encode(*command))
        *replies, last = client.read_until_closed()
    assert is_error(last, cause), last
    assert replies
    return replies


def test_a_client_that_never_reads(keyfold, cluster):
    keyfold.pack(cluster, "key:*")
    keyfold.run(cluster, "spread", "hash", allow_direct=CLIENT_NAME)
    proxy = serve_capped(keyfold, cluster, max_request="2mb")
    client, large, packed = proxy.client(), b"x" * (100 * KB), numbered(5)
    store(client, cluster, packed)
    client.must("MSET", "a", large, "b", large)
    client.must("HSET", "hash", "one", large, "two", large)

    assert set(ignored_replies(proxy, ["ECHO", b"x" * KB])) == {b"x" * KB}
    assert set(ignored_replies(proxy, ["GET", "a"])) == {large}
    for reply in ignored_replies(proxy, ["MGET", "a", "b", *packed]):
        assert reply == [large, large, *packed.values()]
    for reply in ignored_replies(proxy, ["HGETALL", "hash"]):
        assert sorted(reply) == [b"one", b"two", large, large]


def test_a_claimer_that_never_reads_leaves_jobs_for_others(keyfold, redis):
    proxy = serve_capped(keyfold, redis, max_request="2mb")
    queue = Queue(proxy.client())
    for number in range(300):
        queue("SCHEDULE", number, "IN", 0, b"x" * (100 * KB))
    claims = ignored_replies(proxy, ["KF.CLAIM", queue.name, "LEASE", HOUR])
    taken = len({job[0] for claim in claims for job in claim})
    assert queue.counts() == {"claimed": taken, "waiting": 300 - taken, "due": 300 - taken}
    assert taken < 300


def test_large_replies_beyond_max_replies_are_dropped_unless_they_are_a_writes(keyfold, redis):
    proxy = serve_capped(keyfold, redis, max_replies="8mb")
    client, large = proxy.client(), b"x" * MB
    redis.must("MSET", "large", large, "taken", large, "larger", large * 9)
    assert client("GET", "larger") == large * 9
    assert client.pipeline([("GET", "large")] * 8) == [large] * 8

    # Small replies have the proxy start as many requests at a time as it ever will.
    client.pipeline([("GET", "absent")] * 300)
    with frozen(proxy.process):
        client.send_raw(encode("GET", "large") * 200 + encode("GETDEL", "taken")
                        + encode("STRLEN", "large"))
    wait_until(lambda: not redis.must("EXISTS", "taken") and proxy.client()("GET", "x") is None)
    reads = [client.read() for _ in range(200)]
    whole = [reply == large for reply in reads]
    # The kernel takes some megabytes more, whenever it likes.
    assert all(whole[:8]) and sum(whole) < 50
    assert sum(is_error(reply, "max_replies") for reply in reads) == 200 - sum(whole)
    assert (client.read(), client.read(), client("GET", "large")) == (large, MB, large)


def test_requests_do_not_pile_up_behind_a_silent_redis(keyfold, redis):
    proxy = serve_capped(keyfold, redis, timeout="1m")
    client, request = proxy.client(), encode("SET", "k", b"x" * MB)
    client.pipeline([("SET", "k", 1)] * 300)
    client.socket.settimeout(1)
    with frozen(redis.process), contextlib.suppress(TimeoutError):
        flood(client.socket, request)
        raise AssertionError("it took them all")
    client.socket.settimeout(30)
    assert client.read() == OK


def test_a_subscriber_may_fall_max_output_behind(keyfold, redis):
    proxy = serve_capped(keyfold, redis, max_output="8mb")
    subscriber, message = proxy.client(), b"x" * (MB - KB)
    subscriber("SUBSCRIBE", "news")
    for _ in range(8):
        redis.must("PUBLISH", "news", message)
    wait_until(lambda: all(client["omem"] == "0" for client in redis.clients()))
    assert [subscriber.read()[2] for _ in range(8)] == [message] * 8
    wait_until(lambda: redis.must("PUBLISH", "news", message) == 0, "it to be dropped")
    assert "max_output" in proxy.stderr


def test_half_a_request_costs_only_what_has_come(keyfold, redis):
    proxy = serve_capped(keyfold, redis)
    clients = [proxy.client() for _ in range(300)]
    for client in clients:
        client.send_raw(encode("PING") + b"*2147483647\r\n$536870912\r\n" + b"x" * KB)
    assert [client.read() for client in clients] == [PONG] * 300
    assert proxy.client()("INCR", "n") == 1
    assert not any(has_input(client, 0) for client in clients)


def test_a_client_can_finish_sending_too_much_and_learn_why_but_not_stay(keyfold, redis):
    proxy = serve_capped(keyfold, redis, max_bulk="1mb", timeout="3s")
    client, observer = proxy.client(), proxy.client()
    assert is_error(client("SET", "k", b"x" * (16 * MB)), "invalid bulk length")
    assert client.read_until_closed() == []
    wait_until(lambda: observer("CLIENT", "LIST").count(b"\n") == 1, "its place to be freed")


def test_a_request_without_an_end(keyfold, redis):
    proxy = serve_capped(keyfold, redis, max_request="2mb")
    for start, more in [(b"*2147483647\r\n", b"$0\r\n\r\n"), (b"*1\r\n$536870912\r\n", b"x")]:
        client = proxy.client()
        client.send_raw(start)
        flood(client.socket, more)
        [reply] = client.read_until_closed()
        assert is_error(reply, "max_request")


def test_a_stranger_gets_far_less(keyfold, start_redis):
    proxy = serve_capped(keyfold, start_redis(requirepass="secret"))
    replies = ignored_replies(proxy, ["HELLO", 2], "before authentication")
    assert all(is_error(reply, "NOAUTH") for reply in set(replies))

    for request, cause in [(b"*11\r\n", "multibulk length"), (b"*1\r\n$16385\r\n", "bulk length")]:
        stranger = proxy.client()
        assert is_error(stranger("MSET", *[b"x" * (16 * KB)] * 9), "NOAUTH")
        stranger.send_raw(request)
        [reply] = stranger.read_until_closed()
        assert is_error(reply, f"unauthenticated {cause}")

    pipeline = [("AUTH", "secret")] + [("SET", "k", b"x" * MB)] * 4
    assert proxy.client().pipeline(pipeline) == [OK] * 5


def test_one_client_too_many_cannot_stay_by_keeping_silent(keyfold, redis, authority):
    identity = authority.issue("proxy")
    proxy = keyfold.serve(redis, max_clients=1, timeout="1s", tls_cert=identity.cert,
                          tls_key=identity.key)
    first = proxy.client(tls=authority.context())
    assert proxy.client().read_until_closed() == []
    assert first("PING") == PONG


def test_the_metrics_port(keyfold, redis):
    proxy = serve_capped(keyfold, redis, metrics=f"{HOST}:0")
    port = int(proxy.wait_for_log(r"metrics at http://[^:]+:(\d+)")[1])

    def connect():
        return socket.create_connection((HOST, port), 30)

    def status(headers=b"", connection=None):
        with connection or connect() as asker:
            asker.sendall(b"GET /healthz HTTP/1.1\r\n%b\r\n" % headers)
            return int(asker.makefile("rb").readline().split()[1])

    before = open_files(proxy)
    idle = [connect() for _ in range(100)]
    assert [connection.recv(1) for connection in idle[:68]] == [b""] * 68
    wait_until(lambda: open_files(proxy) <= before + 32 + 8, "the oldest to be closed")
    assert status(connection=idle[68]) == 200

    assert status(b"Padding: %b\r\n" % (b"x" * 15 * KB)) == 200
    assert status(b"Padding: %b\r\n" % (b"x" * 16 * KB)) == 400
    assert status(b"Content-Length: 1\r\n") == 413
    flood(connect(), b"GET /metrics HTTP/1.1\r\n\r\n")
    chunked = connect()
    chunked.sendall(b"GET /metrics HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
    flood(chunked, b"0")
    assert status() == 200
