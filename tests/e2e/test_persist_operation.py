"""Adding, changing and removing rules; `flush` and `status`."""

import signal
import time

import pytest

from harness import OK, wait_until
from harness.databases import PASSWORD
from harness.persisted import SOON
from harness.sql_fixtures import SERVED, on
from harness.traffic import Incrementer, Traffic, totals
from harness.wire import is_error


@on("sqlite/standalone")
def test_status_shows_the_backlog_and_the_commands_matched(site):
    client = site.rule().rule("unused").client()
    start = time.monotonic()
    client.pipeline([("SET", "item:1", 1), ("SET", "item:2", 1), ("INCR", "item:2"),
                     ("GET", "item:1"), ("SET", "plain", 1)])
    written = time.monotonic()
    wait_until(lambda: site.status()["matched"] == 4, "the count to be published")
    least = time.monotonic() - written
    status = site.status()
    assert least - 0.01 <= status["oldest_dirty_ms"] / 1000 <= time.monotonic() - start + 0.01
    assert status.items() >= {"kind": "persist", "pattern": "item:*", "db": 0, "dirty": 2,
                              "parked": 0, "parked_rows": []}.items()
    assert site.status("unused")["matched"] == 0
    site.flush()
    assert site.status().items() >= {"dirty": 0, "oldest_dirty_ms": 0}.items()
    wait_until(lambda: site.status()["saved"] == 2, "the count to be published")


def test_flush_with_the_rules_needs_no_proxy(site):
    proxy = site.rule().serve()
    proxy.client().must("SET", "item:1", "v")
    proxy.kill()
    assert site.keyfold.run(site.backend, "flush", timeout="200ms", status=1).stderr
    assert site.flush() == {
        "ok": True, "rules": [{"name": "item", "saved": 1, "parked": 0, "parked_rows": []}]}
    assert site.rows() == {"1": b"v"}


def test_flush_without_the_rules_waits_for_the_proxies(site):
    site.rule().client().must("SET", "item:1", "v")
    assert site.keyfold.report(site.backend, "flush")["ok"]
    assert site.rows() == {"1": b"v"}


def test_flush_ends_under_traffic_with_all_that_came_before_it(site):
    proxy = site.rule().serve()
    keys = [b"item:%d" % number for number in range(20)]
    step = Incrementer(keys, 1)
    with Traffic((proxy, step)):
        before = totals(keys, step)
        rows = site.saved()
    assert all(int(rows.get(key.decode()[5:], 0)) >= int(before[key]) for key in keys)


@on("postgresql/standalone")
def test_keys_older_than_the_rule_are_saved_when_changed_or_by_flush_all(site):
    for key in ["item:1", "item:2", "item:3", "plain"]:
        site.backend.owner(key).must("SET", key, 1, "EX", 1000)
    client = site.rule().client()
    assert client.pipeline([("GET", "item:1"), ("INCR", "item:2")]) == [b"1", 2]
    assert site.saved() == {"2": b"2"}
    assert site.status()["state"] == "active"
    site.flush("--all")
    assert site.rows() == {"1": b"1", "2": b"2", "3": b"1"}
    assert site.status()["state"] == "complete"
    assert site.backend.owner("item:3").must("TTL", "item:3") > 900


@on("sqlite/cluster")
def test_unpersist_saves_everything_and_leaves_plain_keys(site):
    client = site.rule().client()
    site.insert({"cold": b"c", "gone": b"g"})
    client.pipeline([("SET", "item:1", "a", "EXAT", 4_000_000_000), ("SET", "item:2", "b"),
                     ("DEL", "item:gone"), ("GET", "item:absent")])
    assert site.run("unpersist", "item", json=True).json == {"name": "item", "saved": 3}
    rows = {"1": b"a", "2": b"b", "cold": b"c"}
    assert site.rows() == rows
    assert site.backend.owner("item:1").must("EXPIRETIME", "item:1") == 4_000_000_000
    assert client.pipeline([("GET", "item:cold"), ("DEL", "item:2"), ("LPUSH", "item:3", 1)]) == [
        None, 1, 1]
    assert site.backend.keys("kf:[swc]:*") == []
    assert site.rows() == rows
    assert site.keyfold.serve(site.backend).client()("GET", "item:1") == b"a"


def test_unpersist_under_traffic_loses_no_write_and_no_ttl(site):
    proxies = [site.rule(delay=SOON).serve(), site.serve()]
    keys = [b"item:%d" % number for number in range(50)]
    proxies[0].client().pipeline(("SET", key, 0, "EXAT", 4_000_000_000) for key in keys)
    steps = [Incrementer(keys, seed) for seed in range(2)]
    with Traffic(*zip(proxies, steps)):
        before = totals(keys, *steps)
        site.run("unpersist", "item")
    rows = site.rows()
    assert all(int(rows[key.decode()[5:]]) >= int(before[key]) for key in keys)
    assert dict(zip(keys, site.backend.must("MGET", *keys))) == totals(keys, *steps)
    assert {site.backend.must("EXPIRETIME", key) for key in keys} == {4_000_000_000}
    assert site.backend.keys("kf:[swc]:*") == []


def test_a_removed_rule_starts_again_or_anew_at_the_next_restart(site):
    for table in ["item", "item", "second"]:
        proxy = site.rule(table=table).serve()
        value = b"%d" % proxy.port
        proxy.client().must("SET", "item:1", value)
        site.run("unpersist", "item")
        assert site.rows(table) == {"1": value}
        proxy.stop()
    assert "nothing" in site.run("unpersist", "nothing", json=True, status=1).json["error"]


def test_a_rule_starts_once_every_proxy_has_it(site):
    old = site.keyfold.serve(site.backend)
    client = site.rule().client()
    assert site.status()["state"] == "announced"
    assert client("SET", "item:early", "v") == OK
    assert site.backend.keys("kf:w:*") == []

    old.stop()
    second = site.client()
    wait_until(lambda: site.status()["state"] in ("active", "complete"), "the rule to start")
    client.must("SET", "item:1", "a")
    second.must("SET", "item:2", "b")
    assert site.saved() == {"1": b"a", "2": b"b"}
    assert site.status()["state"] == "active"


def test_a_proxy_that_disagrees_does_not_start(site, create_database):
    site.rule().serve()
    agreed = dict(site.rules["item"])
    for setting, value in [("table", "other"), ("on_delete", "evict"), ("match", "thing:*"),
                           ("database", create_database("sqlite").url)]:
        message = site.rule(**{**agreed, setting: value}).refusal_to_serve()
        assert "[persist item]" in message and setting in message
    site.rules.clear()
    assert "item" in site.refusal_to_serve()


def test_tuning_takes_only_a_restart(site):
    proxy = site.rule().serve()
    site.rule(delay=SOON, idle="1h", absent_for="1s", max_dirty=5, max_rows_per_s=1000)
    site.client().must("SET", "item:1", "v")
    site.wait_for_rows({"1": b"v"})
    assert proxy.running


def test_a_database_that_has_moved_keeps_its_identity(site):
    proxy = site.rule().serve()
    proxy.client().must("SET", "item:1", "v")
    proxy.kill()
    moved = site.database.path.rename(site.database.path.with_name("moved.db"))
    for suffix in ["-wal", "-shm"]:
        if (file := moved.with_name(f"test.db{suffix}")).exists():
            file.rename(f"{moved}{suffix}")
    site.database.path = moved
    assert site.database.url in site.rule(database=f"sqlite:{moved}").refusal_to_serve()
    site.rule(database_id=site.database.url).serve()
    assert site.saved() == {"1": b"v"}


def test_after_redis_restarts_empty_the_rule_holds_and_keys_come_back(site):
    client = site.rule(delay=SOON).client()
    client.must("SET", "item:1", 5)
    site.wait_for_rows({"1": b"5"})
    site.backend.restart(keep_data=False)
    assert wait_until(lambda: [reply] if not is_error(reply := client("GET", "item:1")) else None,
                      "the proxy to reconnect") == [b"5"]
    assert client("INCR", "item:1") == 6
    site.wait_for_rows({"1": b"6"})
    wait_until(site.status, "the rule to be in the catalog again")


def test_a_reload_leaves_the_rules_as_they_are(site):
    config = site.rule().config()
    proxy = site.keyfold.serve(site.backend, config=config)
    config.write_text("[keyfold]\n")
    proxy.process.send_signal(signal.SIGHUP)
    proxy.wait_for_log("restart")
    proxy.client().must("SET", "item:1", "v")
    assert site.saved() == {"1": b"v"}


def test_mistakes_in_a_section_are_named(site):
    for settings, cause in [
        ({"on_delete": None}, "on_delete"), ({"on_delete": "drop"}, "on_delete"),
        ({"match": None}, "match"), ({"match": "item"}, "wildcard"),
        ({"match": "a:*:*"}, "wildcard"), ({"match": "kf:*"}, "kf:"), ({"table": None}, "table"),
        ({"database": None}, "database"), ({"database": "oracle://host/db"}, "database"),
        ({"type": "list"}, "type"), ({"type": "hash"}, "columns"), ({"columns": "a, b"}, "column"),
        ({"type": "json", "columns": "a, a"}, "twice"), ({"delay": "5"}, "delay"),
        ({"max_dirty": 0}, "max_dirty"), ({"colour": "red"}, "colour"),
        ({"database": "${KEYFOLD_TEST_UNSET}"}, "KEYFOLD_TEST_UNSET"),
    ]:
        site.rules.clear()
        assert cause in site.rule(**settings).refusal_to_serve(status=(1, 2)), settings
    site.rules.clear()
    assert "overlaps" in site.rule().rule("b", match="item:b*").refusal_to_serve(status=(1, 2))
    assert site.backend.keys() == []


def test_an_unsuitable_table_is_found_at_the_start(site):
    site.create_table("narrow", "other TEXT")
    site.database.execute("CREATE TABLE keyless (id TEXT, value TEXT)")
    site.create_table("strict", "value TEXT, owner TEXT NOT NULL")
    for table, cause in [("missing", "missing"), ("narrow", "value"), ("keyless", "unique"),
                         ("strict", "owner")]:
        assert cause in site.rule(table=table, create_table=None).refusal_to_serve()
    assert site.status() is None


@pytest.mark.parametrize("obstacle", ["allkeys-lru", "pack"])
def test_a_redis_that_would_lose_keys_is_refused(site, obstacle):
    if obstacle == "pack":
        site.keyfold.pack(site.backend, "item:<int>")
    else:
        site.backend.must("CONFIG", "SET", "maxmemory-policy", obstacle)
    assert obstacle in site.rule().refusal_to_serve()


@on("postgresql/standalone", "mariadb/standalone", kinds=SERVED)
def test_the_password_is_never_shown_or_stored(site):
    url = site.database.url
    for wrong in [url.replace(PASSWORD, PASSWORD + "x"), url.replace(PASSWORD, PASSWORD + "%zz"),
                  url + "_missing", "x" + url, url + "?nonsense=1"]:
        assert PASSWORD not in site.rule(database=wrong).refusal_to_serve(status=(1, 2))
    client = site.rule(database=url).client()
    client.must("SET", "item:1", "v")
    site.run("status")
    site.rule(table="other").refusal_to_serve()
    site.rule(table="item").database.stop()
    site.flush(timeout="200ms", status=1)
    reply = client("GET", "item:2")
    assert is_error(reply, "cannot load") and PASSWORD not in reply.text
    assert not [tool for tool in site.keyfold.processes if PASSWORD in tool.stdout + tool.stderr]
    node = site.backend.primaries[0]
    node.must("CONFIG", "SET", "rdbcompression", "no")
    node.must("SAVE")
    assert PASSWORD.encode() not in (node.directory / "dump.rdb").read_bytes()
