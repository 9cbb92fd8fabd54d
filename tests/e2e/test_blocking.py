"""Blocking commands and streams, on keys under a rule."""

import pytest

from harness import OK, Simple, key_slot, wait_until
from harness.packed import has_input, in_parallel, serve_packed, store, wait_for_blocked
from harness.wire import NULL, NULL_ARRAY, PONG, is_error


def test_each_blocking_command_wakes_on_a_write_through_another_proxy(keyfold, backend):
    waiter, writer = serve_packed(keyfold, backend).client(), keyfold.serve(backend).client()
    push, add = ("RPUSH", "{q}", "x"), ("ZADD", "{q}", 1, "x")
    for command, write, expected in [
        (("BLPOP", "{q}other", "{q}", 0), push, [b"{q}", b"x"]),
        (("BRPOP", "{q}", 0), push, [b"{q}", b"x"]),
        (("BLMOVE", "{q}", "{q}done", "LEFT", "RIGHT", 0), push, b"x"),
        (("BRPOPLPUSH", "{q}", "{q}done", 0), push, b"x"),
        (("BLMPOP", 0, 1, "{q}", "LEFT"), push, [b"{q}", [b"x"]]),
        (("BZPOPMIN", "{q}", 0), add, [b"{q}", b"x", b"1"]),
        (("BZPOPMAX", "{q}", 0), add, [b"{q}", b"x", b"1"]),
        (("BZMPOP", 0, 1, "{q}", "MIN"), add, [b"{q}", [[b"x", b"1"]]]),
        (("XREAD", "BLOCK", 0, "STREAMS", "{q}", "$"), ("XADD", "{q}", "1-1", "f", "v"),
         [[b"{q}", [[b"1-1", [b"f", b"v"]]]]]),
    ]:
        waiter.send(*command)
        wait_for_blocked(backend, 1)
        writer.must(*write)
        assert waiter.read() == expected
    assert writer("LRANGE", "{q}done", 0, -1) == [b"x", b"x"]


def test_a_packed_key_has_the_wrong_type(keyfold, redis):
    client = serve_packed(keyfold, redis).client()
    for command in [("BLPOP", "k", 0), ("BZPOPMIN", "k", 0),
                    ("XREAD", "BLOCK", 0, "STREAMS", "k", "$")]:
        client.must("DEL", "k")
        store(client, redis, {"k": 1})
        assert is_error(client(*command), "WRONGTYPE")
        assert client("GET", "k") == b"1"


def test_a_destination_set_during_the_wait_is_not_overwritten(keyfold, redis):
    proxy = serve_packed(keyfold, redis)
    waiter, writer = proxy.client(), proxy.client()
    waiter.send("BLMOVE", "source", "target", "LEFT", "LEFT", 0)
    wait_for_blocked(redis, 1)
    assert writer.pipeline([("SET", "target", "v"), ("RPUSH", "source", "x")]) == [OK, 1]
    assert is_error(waiter.read(), "WRONGTYPE")
    assert writer.pipeline([("GET", "target"), ("LLEN", "source")]) == [b"v", 1]


def test_blocked_clients_hold_up_nobody_and_are_served_in_order(keyfold, redis):
    proxy = serve_packed(keyfold, redis)
    waiters = [proxy.client() for _ in range(40)]
    for count, waiter in enumerate(waiters, 1):
        waiter.send("BLPOP", "queue", 0)
        wait_for_blocked(redis, count)
    client = proxy.client()
    store(client, redis, {"k": 1})
    assert client.pipeline([("MULTI",), ("INCR", "k"), ("EXEC",)])[-1] == [2]
    assert client("RPUSH", "queue", *range(40)) == 40
    assert [int(waiter.read()[1]) for waiter in waiters] == list(range(40))


def test_commands_behind_a_blocked_one_wait_for_it(keyfold, redis):
    proxy = serve_packed(keyfold, redis)
    waiter, other = proxy.client(), proxy.client()
    waiter.send_raw(b"SET k before\r\nBLPOP queue 0\r\nSET k after\r\nPING\r\n")
    assert waiter.read() == OK
    wait_for_blocked(redis, 1)
    assert other("GET", "k") == b"before"
    other.must("RPUSH", "queue", "x")
    assert [waiter.read() for _ in range(3)] == [[b"queue", b"x"], OK, PONG]


def test_a_wait_outlasts_the_backend_timeout(keyfold, redis):
    proxy = serve_packed(keyfold, redis, timeout="1s")
    forever, old, new = proxy.client(), proxy.client(), proxy.client(protocol=3)
    forever.send("BLPOP", "queue", 0)
    old.send("BLPOP", "nothing", 2)
    assert (new("BLPOP", "nothing", 2), old.read()) == (NULL, NULL_ARRAY)
    assert not has_input(forever, 0)
    old.must("RPUSH", "queue", "x")
    assert forever.read() == [b"queue", b"x"]


def test_a_client_that_left_takes_no_element(keyfold, backend):
    proxy = serve_packed(keyfold, backend)
    with proxy.client() as leaver:
        leaver.send_raw(b"BLPOP queue 0\r\nLPOP queue\r\n")
        wait_for_blocked(backend, 1)
    wait_for_blocked(backend, 0)
    client = proxy.client()
    assert client("RPUSH", "queue", "x", "y") == 2
    assert client("LRANGE", "queue", 0, -1) == [b"x", b"y"]


@pytest.mark.threads
def test_workers_get_every_element_once(keyfold, backend):
    proxies = [serve_packed(keyfold, backend), keyfold.serve(backend, threads=2)]

    def work(client):
        return [int(job) for job in iter(lambda: client("BLPOP", "jobs", 0)[1], b"stop")]

    def produce(client):
        for job in [*range(200), "stop", "stop"]:
            client.must("RPUSH", "jobs", job)

    first, second, _ = in_parallel(lambda: work(proxies[0].client()),
                                   lambda: work(proxies[1].client()),
                                   lambda: produce(proxies[0].client()))
    assert sorted(first + second) == list(range(200))


def test_a_blocked_client_follows_its_slot(keyfold, cluster):
    proxy = serve_packed(keyfold, cluster)
    waiter = proxy.client()
    waiter.send("BLPOP", "queue", 0)
    wait_for_blocked(cluster, 1)
    target = cluster.move_slot(key_slot("queue"))
    wait_until(lambda: target.info("clients")["blocked_clients"] == "1")
    proxy.client().must("RPUSH", "queue", "x")
    assert waiter.read() == [b"queue", b"x"]


@pytest.mark.storage
def test_a_consumer_group_from_creation_to_deletion(keyfold, backend):
    proxy = serve_packed(keyfold, backend)
    consumer, client = proxy.client(), proxy.client()
    assert client("XGROUP", "CREATE", "events", "team", "$", "MKSTREAM") == OK
    consumer.send("XREADGROUP", "GROUP", "team", "ann", "BLOCK", 0, "STREAMS", "events", ">")
    wait_for_blocked(backend, 1)
    entry = [client.must("XADD", "events", "*", "f", "v"), [b"f", b"v"]]
    assert consumer.read() == [[b"events", [entry]]]
    assert client("XAUTOCLAIM", "events", "team", "bob", 0, "-")[1] == [entry]
    assert client("XPENDING", "events", "team")[3] == [[b"bob", b"1"]]
    assert client("XACK", "events", "team", entry[0]) == 1
    assert client("TYPE", "events") == Simple("stream")
    consumer.send("XREADGROUP", "GROUP", "team", "ann", "BLOCK", 0, "STREAMS", "events", ">")
    wait_for_blocked(backend, 1)
    assert client("DEL", "events") == 1
    ended = consumer.read()
    assert is_error(ended, "UNBLOCKED") or is_error(ended, "NOGROUP")
