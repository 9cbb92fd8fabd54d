"""A Redis that needs a password is never open through keyfold without one."""

import pytest

from harness import OK, wait_until
from harness.storage import fill
from harness.wire import encode, is_error

PASSWORD = "correct-horse"


@pytest.mark.parametrize("start", ["start_redis", "start_cluster"])
def test_clients_need_the_password_although_the_proxy_has_it(keyfold, request, start):
    backend = request.getfixturevalue(start)(requirepass=PASSWORD)
    fill(backend, [("packed:1", "a"), ("plain", "b")])
    keyfold.pack(backend, "packed:*")
    proxy = keyfold.serve(backend)
    with proxy.client(password=PASSWORD) as member, proxy.client() as visitor:
        assert member("MGET", "packed:1", "plain") == [b"a", b"b"]
        for command in [("GET", "packed:1"), ("GET", "plain"), ("SET", "packed:1", "x"), ("PING",),
                        ("MGET", "plain"), ("KEYS", "*"), ("INFO",), ("HELLO", 3), ("FLUSHALL",)]:
            assert is_error(visitor(*command), "NOAUTH"), command
        denied, read = visitor.pipeline([("AUTH", "wrong"), ("GET", "packed:1")])
        assert is_error(denied, "WRONGPASS") and is_error(read, "NOAUTH")
        assert visitor.pipeline([("AUTH", PASSWORD), ("GET", "packed:1")]) == [OK, b"a"]
    assert PASSWORD not in proxy.stderr


def test_a_command_sent_before_auth_does_not_run_after_it(keyfold, start_redis):
    with keyfold.serve(start_redis(requirepass=PASSWORD)).client() as client:
        client.send_raw(encode("SET", "k", "v") + encode("AUTH", PASSWORD) + encode("GET", "k"))
        assert is_error(client.read(), "NOAUTH")
        assert [client.read(), client.read()] == [OK, None]


def test_auth_where_no_password_is_set(redis, client):
    assert client("AUTH", "anything") == redis.call("AUTH", "anything")
    assert client("SET", "k", "v") == OK


def as_newcomer(proxy, *command):
    with proxy.client() as client:
        return client(*command)


@pytest.mark.parametrize("own_user", [False, True], ids=["as-default", "as-own-user"])
def test_a_password_set_while_the_proxy_runs(keyfold, redis, own_user):
    redis.must("ACL", "SETUSER", "keyfold", "on", ">own", "~*", "&*", "+@all")
    proxy = keyfold.serve(f"redis://keyfold:own@{redis.address}" if own_user else redis)
    assert as_newcomer(proxy, "SET", "k", "v") == OK
    redis.must("CONFIG", "SET", "requirepass", PASSWORD)
    wait_until(lambda: is_error(as_newcomer(proxy, "GET", "k"), "NOAUTH"))
    if own_user:
        with proxy.client(password=PASSWORD) as client:
            assert client("GET", "k") == b"v"


def test_a_replaced_password_stops_working(keyfold, start_redis):
    redis = start_redis(requirepass=PASSWORD)
    proxy = keyfold.serve(redis)
    assert as_newcomer(proxy, "AUTH", PASSWORD) == OK
    redis.must("CONFIG", "SET", "requirepass", "another")
    wait_until(lambda: is_error(as_newcomer(proxy, "AUTH", PASSWORD), "WRONGPASS"))


def test_a_url_may_hold_a_user_and_an_escaped_password(keyfold, start_redis):
    redis = start_redis(requirepass=PASSWORD)
    redis.must("ACL", "SETUSER", "operator", "on", ">p@ss:w/rd%", "~*", "&*", "+@all")
    status = keyfold.report(f"redis://operator:p%40ss%3Aw%2Frd%25@{redis.address}", "status")
    assert [node["address"] for node in status["nodes"]] == [redis.address]


@pytest.mark.parametrize("credentials", ["", ":not-the-one@"], ids=["missing", "wrong"])
def test_a_tool_says_that_the_password_is_the_trouble(keyfold, start_redis, credentials):
    redis = start_redis(requirepass=PASSWORD)
    tool = keyfold.run(f"redis://{credentials}{redis.address}", "status", status=1)
    assert any(word in tool.stderr.lower() for word in ("password", "auth"))
    assert "not-the-one" not in tool.stdout + tool.stderr


@pytest.mark.storage
def test_many_clients_log_in_at_once(keyfold, start_redis):
    """Newer servers do not answer a failed AUTH that comes behind other commands."""
    proxy = keyfold.serve(start_redis(requirepass=PASSWORD))
    for _ in range(3):
        clients = [proxy.client() for _ in range(150)]
        for number, client in enumerate(clients):
            client.send("AUTH", f"wrong{number}" if number % 2 else PASSWORD)
        replies = [client.read() for client in clients]
        assert replies[::2] == [OK] * 75
        assert all(is_error(reply, "WRONGPASS") for reply in replies[1::2])
    assert "warning" not in proxy.stderr
