"""Commands that wait hold up nobody else, and those that end a wait get through."""

import pytest

from harness import OK, Error, wait_until
from harness.packed import has_input, serve_packed, wait_for_blocked
from harness.storage import BUCKETS
from harness.wire import NULL_ARRAY, is_error


@pytest.mark.parametrize("how, reply", [
    ((), NULL_ARRAY),
    (("TIMEOUT",), NULL_ARRAY),
    (("ERROR",), Error("UNBLOCKED client unblocked via CLIENT UNBLOCK")),
], ids=["default", "timeout", "error"])
def test_client_unblock(redis, proxy, client, how, reply):
    with proxy.client(timeout=5) as blocked:
        number = blocked("CLIENT", "ID")
        assert client("CLIENT", "UNBLOCK", number, *how) == 0
        blocked.send("BLPOP", "queue", 0)
        wait_for_blocked(redis, 1)
        assert client("CLIENT", "UNBLOCK", number, *how) == 1
        assert blocked.read() == reply
        assert client("RPUSH", "queue", "job") == 1
        assert blocked("BLPOP", "queue", 0) == [b"queue", b"job"]


@pytest.mark.parametrize("options", [{"db": 1}, {"user": "app", "password": "secret"}],
                         ids=["database 1", "restricted user"])
def test_script_kill_reaches_a_busy_server(keyfold, start_redis, options):
    redis = start_redis(busy_reply_threshold=50)
    redis.must("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all")
    proxy = serve_packed(keyfold, redis, timeout="3s")
    with proxy.client(**options) as killer, proxy.client() as runner:
        runner.send("EVAL", "while true do end", 0)
        wait_until(lambda: is_error(redis.call("PING"), "BUSY"), "the script to run")
        assert killer("SCRIPT", "KILL") == OK
        assert is_error(runner.read(), "Script killed")


def test_client_unpause_passes_a_paused_write(redis, proxy, client):
    with proxy.client(timeout=5) as admin:
        assert admin("CLIENT", "PAUSE", 8000, "WRITE") == OK
        client.send("SET", "key", 1)
        wait_for_blocked(redis, 1)
        assert admin("CLIENT", "UNPAUSE") == OK
    assert has_input(client, 5) and client.read() == OK


def test_a_blocked_read_of_a_group_named_streams_holds_up_nobody(redis, proxy, client):
    assert client("XGROUP", "CREATE", "log", "streams", "$", "MKSTREAM") == OK
    client.send(*"XREADGROUP COUNT 1 GROUP streams reader BLOCK 0 STREAMS log >".split())
    wait_for_blocked(redis, 1)
    with proxy.client(timeout=5) as other:
        assert other("XADD", "log", "1-1", "field", "value") == b"1-1"
    assert client.read() == [[b"log", [[b"1-1", [b"field", b"value"]]]]]


def test_the_destination_of_a_blocked_move_stays_pinned_through_flushall(keyfold, redis):
    proxy = serve_packed(keyfold, redis)
    with proxy.client() as mover, proxy.client() as client:
        mover.send("BLMOVE", "source", "destination", "LEFT", "LEFT", 0)
        wait_for_blocked(redis, 1)
        assert redis.keys(BUCKETS)
        assert client.pipeline([("FLUSHALL",), ("SET", "destination", "text")]) == [OK, OK]
        assert client("RPUSH", "source", "job") == 1
        assert is_error(mover.read(), "WRONGTYPE")
        assert client("GET", "destination") == b"text"
        assert client("LRANGE", "source", 0, -1) == [b"job"]
