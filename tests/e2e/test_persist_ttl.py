"""A persisted key's TTL says when it leaves Redis. Its row stays."""

import time

import pytest

from harness import OK, wait_until
from harness.persisted import SOON
from harness.sql_fixtures import on

LATER = 4_000_000_000

# KEY holds "1" at first. Each line is followed by every question about its TTL.
LINES = [
    "EXPIRE KEY 1000 XX", "EXPIRE KEY 1000 GT", "EXPIRE KEY 1000 NX", "EXPIRE KEY 2000 NX",
    "EXPIRE KEY 500 GT", "EXPIRE KEY 3000 GT", "EXPIRE KEY 4000 LT", "PEXPIRE KEY 900000 LT",
    "INCR KEY", "APPEND KEY 0", "SET KEY 2 KEEPTTL", "SET KEY 3", "PERSIST KEY",
    f"EXPIREAT KEY {LATER}", f"PEXPIREAT KEY {LATER}123", "PERSIST KEY", "SETEX KEY 1000 4",
    "GETSET KEY 5", "PSETEX KEY 2000000 6", "MSET KEY 7", f"SET KEY 8 EXAT {LATER}",
    "SET KEY 9 NX EX 5000", "SET KEY 9 XX GET PX 5000000", "GETEX KEY", "GETEX KEY EX 700",
    f"GETEX KEY PXAT {LATER}001", "GETEX KEY PERSIST", "SET KEY 1 EX 0", "SET KEY 1 PX -1",
    "SETEX KEY x 1", "GETEX KEY EX 0", "EXPIRE KEY 10 NX XX", f"EXPIRE KEY {2**63 - 1}",
    f"SET KEY 1 EX {2**63 - 1}", "EXPIRE KEY 1000", "COPY KEY KEY2", "DEL KEY", "EXPIRE KEY 1000",
    "RENAME KEY2 KEY", "RENAME KEY plain", "RENAME plain KEY", "DEL KEY", "INCR KEY",
]


@pytest.mark.storage
@pytest.mark.parametrize("saved", [False, True])
def test_ttl_commands_answer_as_on_redis(site, start_redis, saved):
    client, plain = site.rule(delay=SOON if saved else "1h").client(), start_redis().admin
    for line in ["SET KEY 1", *LINES]:
        command = line.replace("KEY", "item:k").split()
        assert client(*command) == plain(*command), line
        if saved:
            wait_until(lambda: not site.backend.keys("kf:w:*"), "the key to be saved")
        for question, slack in [("TTL", 30), ("PTTL", 30_000), ("EXPIRETIME", 30),
                                ("PEXPIRETIME", 30_000)]:
            actual, expected = client(question, "item:k"), plain(question, "item:k")
            exact = expected < 0 or "TIME" in question and str(LATER) in line
            assert abs(actual - expected) <= (0 if exact else slack), (line, question)


def test_redis_gets_the_ttl_only_once_the_key_is_saved(site):
    client = site.rule().client()
    client.must("SET", "item:1", "v", "EXAT", LATER)
    assert site.backend.must("TTL", "item:1") == -1
    site.flush()
    assert site.backend.must("EXPIRETIME", "item:1") == LATER
    client.must("APPEND", "item:1", "w")
    assert site.backend.must("TTL", "item:1") == -1
    assert client("EXPIRETIME", "item:1") == LATER


@on("sqlite/standalone", "postgresql/cluster")
def test_a_key_whose_ttl_comes_first_is_saved_and_then_expires(site):
    site.start_backend(notify_keyspace_events="Ex")
    proxy = site.rule().serve()
    client, listener = proxy.client(), site.backend.owner("item:{t}").client()
    listener.must("SUBSCRIBE", "__keyevent@0__:expired")
    past = int(time.time()) - 100
    for number, commands in enumerate([
        [("SET", "v", "PX", 30)], [("SET", "v", "PX", 1)], [("SET", "v", "EXAT", past)],
        [("SET", "v"), ("EXPIRE", 0)], [("SET", "v"), ("PEXPIRE", -5)],
        [("SET", "v"), ("EXPIREAT", past)], [("SET", "v"), ("GETEX", "PXAT", 1)],
    ]):
        row, key = f"{{t}}{number}", f"item:{{t}}{number}"
        for name, *arguments in commands:
            assert client(name, key, *arguments) in (OK, 1, b"v")
        assert listener.read()[2] == key.encode(), commands
        assert site.rows()[row] == b"v"
        assert not site.holds(key)
        assert client.pipeline([("GET", key), ("TTL", key)]) == [b"v", -1]


def test_expiry_of_a_saved_key_keeps_its_row_and_tells_the_proxys_subscribers(site):
    site.start_backend(notify_keyspace_events="Ex")
    proxy = site.rule().serve()
    client, listener = proxy.client(), proxy.client()
    listener.must("SUBSCRIBE", "__keyevent@0__:expired")
    client.must("MSET", "item:1", "a", "item:2", "b")
    site.flush()
    for key, milliseconds in [(b"item:1", 20), (b"item:2", 0)]:
        assert client("PEXPIRE", key, milliseconds) == 1
        assert listener.read()[2] == key
    assert site.saved() == {"1": b"a", "2": b"b"}
    assert client("MGET", "item:1", "item:2") == [b"a", b"b"]


def test_an_unsaved_key_is_not_evicted_for_memory(site):
    redis = site.start_backend(maxmemory_policy="volatile-random")
    client = site.rule().client()
    client.pipeline(("SET", f"item:{number}", "v" * 1000, "EX", 1000) for number in range(50))
    client.must("SET", "plain", "v", "EX", 1000)
    redis.must("CONFIG", "SET", "maxmemory", 1)
    wait_until(lambda: not site.holds("plain"), "Redis to evict")
    redis.must("CONFIG", "SET", "maxmemory", 0)
    assert len(site.saved()) == 50


def test_an_idle_key_leaves_redis_but_not_before_it_is_saved(site):
    site.backend.must("SET", "item:old", "o")
    client = site.rule(idle="1s").client()
    client.must("SET", "item:clean", "c")
    site.flush("--all")
    client.must("MSET", "item:dirty", "d", "plain", "p")
    wait_until(lambda: not site.holds("item:clean") and not site.holds("item:old"), "eviction", 40)
    assert site.holds("plain")
    assert client("MGET", "item:old", "item:clean", "item:dirty") == [b"o", b"c", b"d"]
    assert site.saved() == {"old": b"o", "clean": b"c", "dirty": b"d"}


def test_idle_evicts_nothing_while_keys_older_than_the_rule_may_be_unsaved(site):
    site.backend.must("SET", "item:old", "o")
    client = site.rule(idle="1s").rule("new", idle="1s", delay=SOON).client()
    client.must("SET", "new:1", "n")
    wait_until(lambda: not site.holds("new:1"), "eviction under the other rule", 40)
    assert site.holds("item:old")
    assert site.status()["state"] == "active"
