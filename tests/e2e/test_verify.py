"""`verify` and `status`."""

import pytest

from harness import wait_until
from harness.datasets import products
from harness.storage import (
    BUCKETS, CATALOGS, DUE_INDEXES, HEADER_FIELD, assert_serves, bucket_encodings, bucket_fields,
    fill, snapshot,
)
from harness.system import frozen


@pytest.fixture
def data(keyfold, redis):
    data = fill(redis, ((f"{{t}}{number}", number) for number in range(300)))
    data.update(fill(redis, [("{u}expiring", "v")], "EX", 1000))
    keyfold.pack(redis)
    return data


def buckets_by_size(redis):
    """(bucket, fields) pairs. The first holds `{u}expiring` alone; the last is in another slot."""
    return sorted(bucket_fields(redis).items(), key=lambda item: len(item[1]))


def key_in_both_places(redis, data):
    data.update(fill(redis, [("{t}7", "written directly")]))


def bucket_turned_hashtable(redis, data):
    bucket, _ = buckets_by_size(redis)[-1]
    redis.must("HSET", bucket, "x" * 100, "x")
    redis.must("HDEL", bucket, "x" * 100)


def due_index_lost(redis, data):
    redis.must("DEL", *redis.keys(DUE_INDEXES))


def header_lost(redis, data):
    redis.must("HDEL", buckets_by_size(redis)[-1][0], HEADER_FIELD)


def header_garbled(redis, data):
    redis.must("HSET", buckets_by_size(redis)[-1][0], HEADER_FIELD, b"\xff" * 40)


def entry_in_the_wrong_slot(redis, data):
    (target, _), *_, (source, [field, *_]) = buckets_by_size(redis)
    redis.must("HSET", target, field, redis.must("HGET", source, field))
    redis.must("HDEL", source, field)


def bucket_of_the_wrong_type(redis, data):
    redis.must("SET", buckets_by_size(redis)[-1][0], "a string")


def bucket_of_no_rule(redis, data):
    bucket, _ = buckets_by_size(redis)[0]
    prefix, _, index = bucket.rsplit(b":", 2)
    redis.must("COPY", bucket, b":".join([prefix, b"999", index]))


REPAIRABLE = [key_in_both_places, bucket_turned_hashtable, due_index_lost]
DETECTABLE = [header_lost, header_garbled, entry_in_the_wrong_slot, bucket_of_the_wrong_type,
              bucket_of_no_rule]


@pytest.mark.storage
def test_a_healthy_store(keyfold, backend):
    assert keyfold.report(backend, "verify") == {
        "ok": True, "buckets": 0, "entries": 0, "found": 0, "repaired": 0, "problems": []}
    fill(backend, products(500), "EX", 1000)
    fill(backend, [("large", "x" * 100)])
    keyfold.pack(backend)
    before = snapshot(backend)
    for flags in ([], ["--repair"]):
        assert keyfold.report(backend, "verify", *flags) == {
            "ok": True, "buckets": len(backend.keys(BUCKETS)), "entries": 500,
            "found": 0, "repaired": 0, "problems": []}
    assert snapshot(backend) == before


@pytest.mark.storage
@pytest.mark.parametrize("damage", REPAIRABLE + DETECTABLE)
def test_damage_is_found_and_repair_tells_the_truth(keyfold, redis, data, damage):
    damage(redis, data)
    before = snapshot(redis)
    report = keyfold.report(redis, "verify", status=1)
    assert not report["ok"] and report["problems"]
    for problem in report["problems"]:
        assert problem["kind"] and problem["key"] and problem["detail"] and not problem["repaired"]
    assert snapshot(redis) == before

    problems = keyfold.report(redis, "verify", "--repair", status=(0, 1))["problems"]
    repaired = all(problem["repaired"] for problem in problems)
    assert keyfold.report(redis, "verify", status=0 if repaired else 1)["ok"] == repaired
    if damage in REPAIRABLE:
        assert repaired
        assert bucket_encodings(redis) == {b"listpack"} and redis.keys(DUE_INDEXES)
        assert_serves(keyfold.serve(redis), data)


def test_a_binary_key_can_be_reported(keyfold, redis):
    key = b"binary\xff\x00\n"
    fill(redis, [(key, 1)])
    keyfold.pack(redis)
    fill(redis, [(key, 2)])
    [problem] = keyfold.report(redis, "verify", status=1)["problems"]
    assert "binary" in problem["key"]
    assert "binary" in keyfold.run(redis, "verify", status=1).stdout


def test_a_lost_copy_of_the_catalog_is_restored(keyfold, cluster):
    data = fill(cluster, products(100))
    keyfold.pack(cluster)
    node = cluster.primaries[0]
    node.must("DEL", *node.keys(CATALOGS))
    keyfold.report(cluster, "verify", "--repair", status=(0, 1))
    assert len(node.keys(CATALOGS)) == 1
    assert_serves(keyfold.serve(cluster), data)


def test_status(keyfold, backend):
    empty = keyfold.report(backend, "status")
    assert (empty["format"], empty["rules"], empty["proxies"]) == (1, [], [])
    assert backend.keys() == []

    fill(backend, products(200))
    proxies = [keyfold.serve(backend), keyfold.serve(backend, threads=2)]
    keyfold.pack(backend, "product:*", "--exclude", "product:x*")
    status = keyfold.report(backend, "status")
    assert status["epoch"] > empty["epoch"]
    [rule] = status["rules"]
    assert rule.items() >= {
        "kind": "pack", "pattern": "product:*", "db": 0, "state": "packed", "keys": 200,
        "excludes": ["product:x*"], "buckets": len(backend.keys(BUCKETS))}.items()
    assert len({proxy["id"] for proxy in status["proxies"]}) == len(status["proxies"])
    assert len(status["proxies"]) == len(proxies)
    assert {(each["name"], each["user"]) for each in status["direct_clients"]} == {
        ("harness", "default")}
    assert {node["address"] for node in status["nodes"]} == {
        node.address for node in backend.primaries}
    assert all(node["used_memory"] > 0 and node["rss"] > 0 for node in status["nodes"])
    text = keyfold.run(backend, "status").stdout
    assert "product:*" in text and backend.primaries[0].address in text


def test_status_shows_a_stale_proxy_until_it_catches_up(keyfold, redis, proxy):
    def staleness():
        report = keyfold.report(redis, "status", status=(0, 1))
        return [each["stale"] for each in report["proxies"]]

    keyfold.pack(redis, "a:*")
    with frozen(proxy.process):
        keyfold.pack(redis, "b:*", timeout="500ms", status=(0, 1))
        assert staleness() == [True]
    wait_until(lambda: staleness() == [False])
    proxy.stop()
    wait_until(lambda: staleness() == [])
