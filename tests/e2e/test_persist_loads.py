"""Read-through: a key that is only in SQL is loaded when it is used."""

import pytest

from harness import OK, Simple, wait_until
from harness.sql_fixtures import SERVED, on
from harness.wire import is_error

pytestmark = pytest.mark.threads

SELECTS = "select%value%from%item%where%_id_ %"


@on("mariadb/standalone")
def test_any_command_loads_its_key_first(site):
    client = site.rule().rule("stock", type="hash", columns="a, b").client()
    cases = {
        "GET item:#": b"10", "INCR item:#": 11, "APPEND item:# x": 3, "STRLEN item:#": 2,
        "EXISTS item:#": 1, "TYPE item:#": Simple("string"), "TTL item:#": -1, "TOUCH item:#": 1,
        "EXPIRE item:# 1000": 1, "SETNX item:# x": 0, "SET item:# x NX": None,
        "SET item:# x XX": OK, "SET item:# x GET": b"10", "GETSET item:# x": b"10",
        "MSETNX item:# x": 0, "GETRANGE item:# 0 0": b"1", "BITCOUNT item:#": 5, "DEL item:#": 1,
        "OBJECT ENCODING stock:#": b"listpack", "HINCRBY stock:# a 5": 6, "HSET stock:# a 7": 0,
        "HSETNX stock:# b 7": 0, "HLEN stock:#": 2, "HDEL stock:# a": 1, "HGET stock:# b": b"2",
    }
    site.insert({str(number): b"10" for number in range(len(cases))})
    site.insert({str(number): (b"1", b"2") for number in range(len(cases))}, "stock")
    replies = client.pipeline(line.replace("#", str(number)).split()
                              for number, line in enumerate(cases))
    assert dict(zip(cases, replies)) == cases


def test_a_pipeline_keeps_its_order_around_loads(site):
    client = site.rule().client()
    site.insert({str(number): b"5" for number in range(100)})
    commands = [command for number in range(100) for key in [f"item:{number}"] for command in [
        ("INCR", key), ("SET", key, 1), ("INCR", key), ("INCR", "plain"), ("DEL", key),
        ("GET", key)]]
    assert client.pipeline(commands) == [
        reply for number in range(100) for reply in [6, OK, 2, number + 1, 1, None]]
    assert site.saved() == {}


def test_a_null_is_no_key_and_a_load_is_no_write(site):
    client = site.rule().rule("stock", type="hash", columns="a, b").client()
    site.insert({"null": None, "1": b"v"})
    site.insert({"null": (None, None)}, "stock")
    assert client("EXISTS", "item:null", "stock:null", "item:1") == 1
    assert [rule["saved"] for rule in site.flush()["rules"]] == [0, 0]
    assert site.rows() == {"null": None, "1": b"v"}


@on("postgresql/standalone", kinds=SERVED)
def test_concurrent_misses_share_a_query(site):
    proxy = site.rule().serve(threads=2)
    site.insert({"1": b"0"})
    clients = [proxy.client() for _ in range(30)]
    before = site.database.count_queries(SELECTS)
    with site.database.locked("item", reads=True):
        for client in clients:
            client.send("INCR", "item:1")
        wait_until(site.database.count_blocked, "the load")
        assert proxy.client()("SET", "item:2", "not held up") == OK
    assert sorted(client.read() for client in clients) == list(range(1, 31))
    assert site.database.count_queries(SELECTS) - before == 1


@on("mariadb/standalone", kinds=SERVED)
def test_absent_rows_and_whole_writes_cost_no_queries(site):
    first, second = site.rule(absent_for="1h").client(), site.client()
    before = site.database.count_queries(SELECTS)
    for client in [first, second] * 50:
        assert client("GET", "item:absent") is None
    assert first.pipeline([("SET", "item:1", "v"), ("SETEX", "item:2", 1000, "v"),
                           ("MSET", "item:3", "v", "item:4", "v")]) == [OK] * 3
    assert site.database.count_queries(SELECTS) - before == 1


def test_a_missing_row_is_remembered_only_for_absent_for(site):
    client = site.rule(absent_for="100ms").client()
    assert client("MGET", "item:1", "item:2") == [None, None]
    site.insert({"1": b"v"})
    wait_until(lambda: client("GET", "item:1") == b"v", "the row to be found")
    wait_until(lambda: not site.backend.keys("kf:[swc]:*"), "the other absence to be forgotten")


@on("sqlite/standalone", "postgresql/standalone", "mariadb/standalone")
def test_a_failed_load_is_an_error_and_is_not_remembered(site):
    client = site.rule().client()
    site.insert({"1": b"5"})
    site.database.execute("ALTER TABLE item RENAME TO hidden")
    for command in ["GET", "INCR", "EXISTS", "DEL", "MGET"]:
        assert is_error(client(command, "item:1"), "ERR keyfold: ", "cannot load"), command
    assert client.pipeline([("SET", "item:2", "v"), ("GET", "item:2")]) == [OK, b"v"]
    site.database.execute("ALTER TABLE hidden RENAME TO item")
    wait_until(lambda: not is_error(client("GET", "item:1")), "loads to work again")
    assert client("GET", "item:1") == b"5"


@on("postgresql/standalone", kinds=["postgresql"])
def test_no_row_is_loaded_from_a_standby(site):
    client = site.rule().client()
    site.insert({"1": b"perhaps stale"})
    with site.database.as_standby():
        assert is_error(client("GET", "item:1"), "cannot load", "standby")
    wait_until(lambda: client("GET", "item:1") == b"perhaps stale", "the primary to be used")


def test_kf_evict_drops_only_what_sql_has(site):
    client = site.rule(absent_for="1h").client()
    client.must("SET", "item:1", "mine")
    assert client("KF.EVICT", "item:1") == -1
    assert site.saved() == {"1": b"mine"}
    site.database.execute("UPDATE item SET value = 'edited'")
    assert client.pipeline([("GET", "item:1"), ("KF.EVICT", "item:1"), ("kf.evict", "item:1"),
                            ("GET", "item:1"), ("FCALL", "kf_evict", 1, "item:1")]) == [
        b"mine", 1, 0, b"edited", 1]

    assert client("GET", "item:2") is None
    site.insert({"2": b"new"})
    assert client.pipeline([("GET", "item:2"), ("KF.EVICT", "item:2"), ("GET", "item:2")]) == [
        None, 0, b"new"]
    assert client.pipeline([("DEL", "item:2"), ("KF.EVICT", "item:2"), ("GET", "item:2")]) == [
        1, -1, None]


def test_kf_evict_never_drops_a_plain_key(site):
    client = site.rule().client()
    client.must("SET", "plain", "v")
    assert is_error(client("KF.EVICT", "plain"), "ERR keyfold: ", "persist")
    assert is_error(client("KF.EVICT"), "wrong number of arguments")
    assert client("GET", "plain") == b"v"


def test_loading_and_holding_back_a_ttl_show_as_keyspace_events(site):
    site.start_backend(notify_keyspace_events="KA")
    client = site.rule().rule("stock", type="hash", columns="a").client()
    site.insert({"1": b"v"})
    site.insert({"1": b"v"}, "stock")
    listener = site.backend.client()
    listener.must("PSUBSCRIBE", "__keyspace@0__:[is]*")
    for command in [("GET", "item:1"), ("HLEN", "stock:1"), ("SETEX", "item:2", 1000, "v")]:
        client.must(*command)
    assert [listener.read()[3] for _ in range(5)] == [b"set", b"hset", b"set", b"expire",
                                                      b"persist"]
