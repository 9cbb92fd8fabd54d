"""`serve` as a plain proxy."""

import contextlib
import csv
import subprocess

import pytest

from harness import OK, wait_until
from harness.datasets import products
from harness.storage import assert_serves, direct, fill, native_keys
from harness.wire import NULL, PONG, Double, Map, encode, is_error

EVERY_REPLY_TYPE = [
    ("PING",), ("PING", "hello"), ("ECHO", b"\r\n\x00"), ("ECHO",), ("NOSUCHCOMMAND", "a", "b"),
    ("sEt", "string", ""), ("GET", "string"), ("GET", "absent"), ("GET",), ("GET", "a", "b"),
    ("MGET", "string", "absent"), ("MSET", "a", "1", "b"), ("INCR", "string"),
    ("RPUSH", "list", "a", "b"), ("LRANGE", "list", 0, -1), ("LPOP", "absent", 2), ("GET", "list"),
    ("HSET", "hash", "f", "v"), ("HGETALL", "hash"), ("HGETALL", "absent"),
    ("SADD", "set", 1, 2), ("SMEMBERS", "set"),
    ("ZADD", "zset", 1.5, "m", "inf", "n"), ("ZRANGE", "zset", 0, -1, "WITHSCORES"),
    ("XADD", "stream", "1-1", "f", "v"), ("XRANGE", "stream", "-", "+"), ("TYPE", "stream"),
    ("DEL", "list", "hash", "absent"), ("OBJECT", "NOSUCHSUBCOMMAND"),
]


@pytest.mark.parametrize("protocol", [2, 3])
def test_replies_are_those_of_redis(proxy, start_redis, protocol):
    with proxy.client(protocol=protocol) as ours, start_redis().client(protocol=protocol) as theirs:
        for command in EVERY_REPLY_TYPE:
            assert ours(*command) == theirs(*command), command


def test_both_protocols_share_a_port(proxy):
    with proxy.client() as old, proxy.client(protocol=3) as new:
        old.pipeline([("HSET", "h", "f", "v"), ("ZADD", "z", 1.5, "m")])
        requests = encode("HGETALL", "h") + encode("ZSCORE", "z", "m") + encode("GET", "absent")
        for _ in range(50):
            old.send_raw(requests)
            new.send_raw(requests)
        assert [old.read() for _ in range(150)] == [[b"f", b"v"], b"1.5", None] * 50
        assert [new.read() for _ in range(150)] == [Map([(b"f", b"v")]), Double("1.5"), NULL] * 50


def test_replies_keep_request_order_across_nodes(keyfold, backend):
    data = fill(backend, products(5000))
    commands = [(name, key) for key in data for name in ("GET", "ECHO")]
    with keyfold.serve(backend).client() as client:
        assert client.pipeline(commands) == [part for key in data for part in (data[key], key)]


def test_large_values_and_long_commands(client):
    value = bytes(range(256)) * 40_000
    assert client("SET", "large", value) == OK
    assert client("GET", "large") == value
    elements = [b"%d" % number for number in range(100_000)]
    assert client("RPUSH", "long", *elements) == len(elements)
    assert client("LRANGE", "long", 0, -1) == elements


@pytest.mark.parametrize("threads", [1, 4])
def test_many_clients_share_few_connections(keyfold, redis, threads):
    proxy = keyfold.serve(redis, threads=threads)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(proxy.client()) for _ in range(200)]
        for number, client in enumerate(clients):
            client.send_raw(encode("SET", f"k{number}", number) + encode("INCR", f"k{number}"))
        for number, client in enumerate(clients):
            assert [client.read(), client.read()] == [OK, number + 1]
        ours = [each for each in redis.clients() if each["name"].startswith("keyfold:")]
        assert 1 <= len(ours) <= 4 * threads + 4


def test_a_slow_reader_delays_nobody_and_loses_nothing(proxy, client):
    value = b"x" * 500_000
    client.must("SET", "large", value)
    with proxy.client() as slow:
        slow.send_raw(encode("GET", "large") * 200)
        assert [client("INCR", "n") for _ in range(100)] == list(range(1, 101))
        assert all(slow.read() == value for _ in range(200))


def test_replies_to_a_departed_client_reach_nobody_else(proxy, client):
    client.must("MSET", "theirs", "x" * 1000, "ours", "mine")
    for _ in range(30):
        with proxy.client() as departing:
            departing.send_raw(encode("GET", "theirs") * 200)
        assert client("GET", "ours") == b"mine"


def test_keys_are_found_wherever_a_command_has_them(keyfold, cluster):
    with keyfold.serve(cluster).client() as client:
        for tag in "abc":
            string, zset, stream = (f"{{{tag}}}{name}" for name in ("string", "zset", "stream"))
            client.pipeline([("SET", string, 1), ("ZADD", zset, 1, "m"),
                             ("XADD", stream, "1-1", "f", "v")])
            assert client("OBJECT", "ENCODING", string) == b"int"
            assert client("BITOP", "NOT", string + "2", string) == 1
            assert client("ZUNION", 1, zset) == [b"m"]
            assert client("XREAD", "COUNT", 1, "STREAMS", stream, 0)[0][0] == stream.encode()
    assert {cluster.owner(tag) for tag in "abc"} == set(cluster.primaries)
    assert not any("errorstat_MOVED" in node.info("errorstats") for node in cluster.primaries)


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "packed"])
def test_multi_key_commands_cross_slots(keyfold, cluster, packed):
    if packed:
        keyfold.pack(cluster, "product:*")
    data = {**dict(products(100)), b"other": b"value"}
    keys = list(data)
    with keyfold.serve(cluster).client() as client:
        assert client("MSET", *(part for item in data.items() for part in item)) == OK
        assert native_keys(cluster) == ({b"other"} if packed else set(keys))
        assert client("MGET", *keys, "absent", keys[0]) == [*data.values(), None, data[keys[0]]]
        assert client("EXISTS", *keys, "absent", keys[0]) == 102
        assert is_error(client("RENAME", keys[0], keys[1]), "CROSSSLOT")
        assert client("DEL", *keys[:50], "absent", keys[0]) == 50
        assert client("UNLINK", *keys) == 51
        assert client("MGET", *keys) == [None] * 101


def test_keyfolds_own_keys_are_out_of_reach(keyfold, redis, client):
    fill(redis, products(10))
    keyfold.pack(redis)
    for key in redis.keys("kf:*") + [b"kf:new"]:
        for command in [("GET", key), ("HGETALL", key), ("DEL", "a", key), ("SET", key, "x"),
                        ("COPY", "a", key)]:
            assert is_error(client(*command), "ERR keyfold: "), command
    assert direct(redis, [("EXISTS", "kf:new")]) == [0]


def test_a_client_beyond_max_clients_is_turned_away(keyfold, redis):
    proxy = keyfold.serve(redis, max_clients=2)
    with proxy.client() as first, proxy.client() as second:
        assert first("PING") == second("PING") == PONG
        with proxy.client() as third:
            assert is_error(third.read(), "max number of clients")

    def admitted():
        with proxy.client() as later, contextlib.suppress(ConnectionError):
            return later("PING") == PONG

    wait_until(admitted)


def run_against(proxy, program, *arguments, stdin=b""):
    return subprocess.run([program, "-h", "127.0.0.1", "-p", str(proxy.port), *arguments],
                          input=stdin, capture_output=True, check=True).stdout.decode()


def test_redis_cli_and_its_pipe_mode(keyfold, backend):
    keyfold.pack(backend, "product:*")
    proxy = keyfold.serve(backend)
    assert run_against(proxy, "redis-cli", "SET", "product:1", "one") == "OK\n"
    assert run_against(proxy, "redis-cli", "-3", "GET", "product:1") == "one\n"
    data = dict(products(10_000))
    requests = b"".join(encode("SET", *item) for item in data.items())
    output = run_against(proxy, "redis-cli", "--pipe", stdin=requests)
    assert "errors: 0, replies: 10000" in output
    assert_serves(proxy, data)


def test_redis_benchmark_runs_its_default_suite(keyfold, redis, proxy, client):
    keyfold.pack(redis)
    output = run_against(proxy, "redis-benchmark", "-n", "200", "-c", "5", "-P", "4", "--csv")
    finished = {row[0] for row in csv.reader(output.splitlines())}
    assert {"PING_INLINE", "SET", "GET", "INCR", "LPUSH", "MSET (10 keys)"} <= finished
    assert int(client("GET", "counter:__rand_int__")) >= 200
