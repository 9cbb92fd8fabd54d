"""One connection's commands take effect in order, and multi-key commands are atomic."""

import itertools

import pytest

from harness import OK, key_slot
from harness.datasets import products
from harness.storage import fill
from harness.traffic import Traffic

LONG = b"x" * 100


def life_of(key):
    """(command, reply) pairs that change path at almost every step, and leave the key absent."""
    return [
        (("SETNX", key, 1), 1), (("GET", key), b"1"), (("INCR", key), 2),
        (("APPEND", key, 0), 2), (("INCR", key), 21), (("MGET", key, "absent"), [b"21", None]),
        (("SET", key, LONG, "GET"), b"21"), (("STRLEN", key), 100), (("GET", key), LONG),
        (("MSET", key, 5), OK), (("EXPIRE", key, 1000), 1), (("STRLEN", key), 1),
        (("PERSIST", key), 1), (("GETDEL", key), b"5"), (("EXISTS", key), 0),
        (("RPUSH", key, "a"), 1), (("SET", key, 7), OK), (("DECR", key), 6), (("DEL", key), 1),
        (("GET", key), None),
    ]


def assert_lives(client, keys, times=1):
    steps = [step for row in zip(*map(life_of, keys)) for step in row] * times
    replies = client.pipeline(command for command, _ in steps)
    for position, ((command, expected), reply) in enumerate(zip(steps, replies)):
        assert reply == expected, f"command {position}: {command}"


def test_deep_pipelines(keyfold, backend):
    keyfold.pack(backend)
    with keyfold.serve(backend).client() as client:
        assert_lives(client, ["one"], times=50)
        assert_lives(client, [f"key:{number}" for number in range(100)], times=2)


def test_order_holds_while_buckets_split(keyfold, start_redis):
    redis = start_redis(hash_max_listpack_entries=16)
    keyfold.pack(redis)
    numbers = itertools.count()

    def grow(client):
        keys = [f"{{t}}{next(numbers)}" for _ in range(30)]
        commands = [(name, key) for key in keys for name in ("INCR", "INCR", "GET")]
        assert client.pipeline(commands) == [1, 2, b"2"] * len(keys)

    def live(client):
        assert_lives(client, ["{t}a", "{t}b"], times=2)

    with Traffic((keyfold.serve(redis), grow), (keyfold.serve(redis), live)) as traffic:
        traffic.advance(30)


def test_order_holds_while_scripts_vanish(keyfold, redis, proxy):
    keyfold.pack(redis)
    with Traffic((proxy, lambda client: assert_lives(client, "abc", times=5))) as traffic:
        while traffic.rounds[0] < 15:
            redis.must("SCRIPT", "FLUSH")
            traffic.advance(1)


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "packed"])
def test_order_holds_while_the_slot_moves(keyfold, cluster, packed):
    if packed:
        keyfold.pack(cluster)
    proxy = keyfold.serve(cluster)
    with Traffic((proxy, lambda client: assert_lives(client, ["{t}a", "{t}b"], 5))) as traffic:
        for _ in range(10):
            cluster.move_slot(key_slot("t"))
            traffic.advance(1)


def test_order_holds_while_the_rule_comes_and_goes(keyfold, redis, proxy):
    fill(redis, products(500))
    with Traffic((proxy, lambda client: assert_lives(client, "abc", times=5))):
        for _ in range(3):
            keyfold.pack(redis)
            keyfold.unpack(redis)


def test_multi_key_commands_are_atomic_on_a_standalone_server(keyfold, redis):
    keyfold.pack(redis, "a:*")
    keyfold.pack(redis, "b:*")
    keys = [f"{prefix}:{number}" for prefix in ("a", "b", "plain") for number in range(25)]
    numbers = itertools.count()
    seen = set()

    def write(client):
        number = next(numbers)
        value = b"%d" % number + (LONG if number % 5 == 0 else b"")
        if number % 7 == 0:
            assert client("DEL", *keys) in (0, len(keys))
        assert client("MSET", *(part for key in keys for part in (key, value))) == OK

    def read(client):
        values, count = client.pipeline([("MGET", *keys), ("EXISTS", *keys)])
        assert values == [values[0]] * len(keys)
        assert count in (0, len(keys))
        seen.add(values[0])

    first, second = keyfold.serve(redis), keyfold.serve(redis)
    with Traffic((first, write), (second, write), (first, read), (second, read)) as traffic:
        traffic.advance(100)
    assert len(seen) > 10
