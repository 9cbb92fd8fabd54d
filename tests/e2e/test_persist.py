"""What is written through the proxy reaches SQL."""

import json

import pytest

from harness import OK, Simple, wait_until
from harness.packed import assert_packed, fields, scan, store
from harness.persisted import SOON
from harness.sql_fixtures import on
from harness.wire import NULL, Map, is_error

TEXT = "한글 😀 '\"\\%s".encode()


@on("sqlite/standalone", "postgresql/standalone", "mariadb/standalone")
def test_each_type_is_saved_unasked_and_loaded_again(site):
    site.rule(delay=SOON).rule("stock", type="hash", columns="quantity, price, note", delay=SOON)
    client = site.rule("doc", type="json", columns="a, b, c, d, e, f", delay=SOON).client()
    strings = {"1": b"plain", "2": b"", "3": bytes(range(256)), TEXT.decode(): TEXT}
    document = {"a": 1.5, "b": TEXT.decode(), "c": True, "d": {"x": [1, None]}, "e": "12"}
    for row, value in strings.items():
        assert client("SET", f"item:{row}", value) == OK
    assert client("HSET", "stock:1", "quantity", 5, "note", b"\0\xff") == 2
    assert client("SET", "doc:1", json.dumps(document)) == OK

    site.wait_for_rows(strings)
    site.wait_for_rows({"1": (b"5", None, b"\0\xff")}, "stock", "quantity", "price", "note")
    site.wait_for_rows({"1": (b"1.5", TEXT, b"true", b'"12"', None)}, "doc", *"abcef")
    for key in ["stock:1", "doc:1", *(f"item:{row}" for row in strings)]:
        wait_until(lambda: client("KF.EVICT", key) == 1, "the key to be clean")
        assert not site.holds(key)
    assert {row: client("GET", f"item:{row}") for row in strings} == strings
    assert fields(client("HGETALL", "stock:1")) == {b"quantity": b"5", b"note": b"\0\xff"}
    assert json.loads(client("GET", "doc:1")) == {**document, "f": None}


def test_other_columns_of_an_existing_table_are_left_alone(site):
    site.database.execute("CREATE TABLE goods (sku INTEGER PRIMARY KEY, quantity INTEGER,"
                          " owner TEXT NOT NULL DEFAULT 'nobody')")
    site.insert({"1": (10, "kim")}, "goods")
    client = site.rule("stock", match="stock:<int>:left", table="goods", id_column="sku",
                       value_column="quantity", create_table=None).client()
    assert client.pipeline([("DECR", "stock:1:left"), ("SET", "stock:2:left", 4),
                            ("SET", "stock:x:left", 5)]) == [9, OK, OK]
    site.flush()
    assert site.database.query("SELECT * FROM goods") == [(1, 9, "kim"), (2, 4, "nobody")]


def test_many_writes_are_one_row_write_and_reads_are_none(site):
    client = site.rule().client()
    client.pipeline([("INCR", "item:1")] * 500)
    assert site.rows() == {}
    assert site.flush()["rules"][0]["saved"] == 1
    assert site.rows() == {"1": b"500"}
    assert client.pipeline([("GET", "item:1"), ("SET", "item:1", 0, "NX"), ("SETNX", "item:1", 0),
                            ("EXPIRE", "item:1", 1000), ("DEL", "item:2")]) == [
        b"500", None, 0, 1, 0]
    assert is_error(client("INCRBY", "item:1", "x"), "not an integer")
    assert site.status()["dirty"] == 0


def test_a_key_that_is_written_without_pause_is_still_saved(site):
    client = site.rule(delay="200ms").client()
    wait_until(lambda: client.must("INCR", "item:1") and site.rows(), "a row")


def test_no_second_copy_is_kept_and_nothing_once_it_is_saved(site):
    client = site.rule().client()
    client.must("SET", "item:1", "v" * 100_000, "EX", 1000)
    own = site.backend.keys("kf:*")
    assert sum(site.backend.must("MEMORY", "USAGE", key) for key in own) < 10_000
    site.flush()
    assert site.backend.keys("kf:[swc]:*") == []


def test_removing_fields_makes_nulls_and_removing_the_last_deletes_the_row(site):
    client = site.rule(type="hash", columns="a, b").client()
    client.must("HSET", "item:1", "a", 1, "b", 2)
    assert site.saved("item", "a", "b") == {"1": (b"1", b"2")}
    assert client("HDEL", "item:1", "a") == 1
    assert site.saved("item", "a", "b") == {"1": (None, b"2")}
    assert client("HDEL", "item:1", "b") == 1
    assert client("EXISTS", "item:1") == 0
    assert site.saved("item", "a", "b") == {}


@pytest.mark.parametrize("command, reply", [("DEL", 1), ("UNLINK", 1), ("GETDEL", b"v")])
def test_deleting_removes_the_row_or_only_the_key(site, command, reply):
    client = site.rule().rule("kept", on_delete="evict").client()
    site.insert({"cold": b"v"})
    client.must("MSET", "item:clean", "v", "kept:clean", "v")
    site.flush()
    client.must("MSET", "item:dirty", "v", "kept:dirty", "v")
    for key in ["item:cold", "item:clean", "item:dirty", "kept:clean", "kept:dirty"]:
        assert client(command, key) == reply

    wait_until(lambda: not site.backend.keys("kept:*"), "the evicted keys to leave")
    assert site.rows("kept") == {"clean": b"v", "dirty": b"v"}
    assert client("MGET", "kept:clean", "kept:dirty", "item:cold") == [b"v", b"v", None]
    assert site.saved() == {}


def test_resp3_replies_keep_their_types(site):
    client = site.rule().rule("stock", type="hash", columns="a").client(protocol=3)
    site.insert({"1": b"1"}, "stock")
    assert client.pipeline([
        ("GET", "item:1"), ("SET", "item:1", "a", "GET"), ("SET", "item:1", "b", "NX"),
        ("MGET", "item:1", "item:2"), ("HGETALL", "stock:1"), ("HGETALL", "stock:2"),
        ("HMGET", "stock:2", "a"), ("GETDEL", "item:2"), ("TYPE", "stock:1"),
    ]) == [NULL, NULL, NULL, [b"a", NULL], Map([(b"a", b"1")]), Map([]), [NULL], NULL,
           Simple("hash")]
    assert client.pipeline([("MULTI",), ("GET", "item:3"), ("HGETALL", "stock:1"), ("EXEC",)])[
        -1] == [NULL, Map([(b"a", b"1")])]


def test_integers_keep_all_64_bits(site):
    client = site.rule().rule("stock", type="hash", columns="a").client()
    assert client("INCRBY", "item:1", 2**63 - 1) == 2**63 - 1
    assert is_error(client("INCR", "item:1"), "overflow")
    assert client("HINCRBY", "stock:1", "a", -2**53 - 1) == -2**53 - 1
    assert site.saved() == {"1": b"%d" % (2**63 - 1)}


@on("sqlite/standalone")
def test_one_command_may_mix_plain_packed_and_persisted_keys(site):
    site.keyfold.pack(site.backend, "packed:*")
    client = site.rule().rule("other").client()
    site.insert({"cold": b"c"})
    keys = ["plain:1", "packed:1", "item:1", "other:1"]
    store(client, site.backend, {f"packed:{name}": "p" for name in [1, 2, 3, 4, "{t}"]})
    assert client("MSET", *(word for key in keys for word in (key, key))) == OK
    assert client("MGET", *keys, "packed:2", "item:cold", "item:no") == [
        *map(str.encode, keys), b"p", b"c", None]
    assert client("EXISTS", *keys, "packed:3", "item:1", "item:no") == 6
    assert site.saved() == {"1": b"item:1", "cold": b"c"}
    assert site.rows("other") == {"1": b"other:1"}
    assert client("DEL", *keys, "packed:4", "item:cold", "item:no") == 6
    assert site.saved() == site.rows("other") == {}

    client.must("SET", "plain:{t}", "a")
    assert client("MSETNX", "packed:{t}", "x", "item:{t}0", "x") == 0
    assert client("RENAME", "plain:{t}", "item:{t}1") == OK
    assert client("COPY", "packed:{t}", "item:{t}2") == 1
    assert site.saved() == {"{t}1": b"a", "{t}2": b"p"}
    assert client("KF.EVICT", "item:{t}1") == 1
    assert client("RENAME", "item:{t}1", "packed:{t}") == OK
    assert client("MGET", "packed:{t}", "item:{t}1") == [b"a", None]
    assert site.saved() == {"{t}2": b"p"}


def test_a_later_pack_leaves_persisted_keys_out(site):
    client = site.rule().client()
    client.must("MSET", "item:1", "a", "plain", "b")
    site.keyfold.pack(site.backend, "*")
    client.must("SET", "item:2", "c")
    assert_packed(site.backend, ["plain"])
    assert site.holds("item:1") and site.holds("item:2")
    assert site.saved() == {"1": b"a", "2": b"c"}


def test_a_rule_covers_one_redis_database(site):
    proxy = site.rule(redis_db=2).serve()
    proxy.client().must("SET", "item:0", "plain")
    proxy.client(db=2).must("SET", "item:2", "saved")
    assert site.saved() == {"2": b"saved"}
    assert proxy.client()("GET", "item:2") is None


def test_listing_sees_only_the_keys_in_redis(site):
    client = site.rule().client()
    site.insert({"cold": b"v"})
    client.must("SET", "item:1", "v")
    assert client("GET", "item:absent") is None
    assert scan(client) == {b"item:1"}
    assert client.pipeline([("KEYS", "*"), ("RANDOMKEY",)]) == [[b"item:1"], b"item:1"]
    wait_until(lambda: client("DBSIZE") == 1, "a count during which keyfold's own keys hold still")


@on("mariadb/cluster")
@pytest.mark.threads
def test_flushdb_and_flushall_save_first_and_delete_no_row(site):
    client = site.rule().client()
    rows = {}
    for command in ["FLUSHDB", "FLUSHALL"]:
        client.must("MSET", f"item:{command}", "v", "plain", "v")
        rows[command] = b"v"
        assert client(command) == OK
        assert site.rows() == rows
        assert client("KEYS", "*") == []
        assert client("GET", f"item:{command}") == b"v"


def test_a_client_that_bypasses_the_proxy_is_neither_tracked_nor_served(site):
    site.rule().serve()
    site.insert({"cold": b"v"})
    site.backend.must("SET", "item:direct", "v")
    assert site.backend.must("GET", "item:cold") is None
    assert site.saved() == {"cold": b"v"}


@on("postgresql/standalone")
def test_large_values_that_share_a_slot(site):
    client = site.rule().client()
    values = {f"{{t}}{number}": bytes([number]) * 2_000_000 for number in range(6)}
    for row, value in values.items():
        client.must("SET", f"item:{row}", value)
    rows = site.saved()
    for row, value in values.items():
        assert client("KF.EVICT", f"item:{row}") == 1
        intact = rows[row] == client("GET", f"item:{row}") == value
        assert intact, row
