"""Buckets split by themselves, under whatever limits the server has."""

import pytest

from harness import OK, wait_until
from harness.datasets import load
from harness.storage import (
    BUCKETS, assert_holds_only, assert_serves, bucket_encodings, bucket_fields, fill, native_keys,
)


def tagged(numbers):
    return {b"{t}%d" % number: b"%d" % number for number in numbers}


def assert_compact(redis, entries, limit):
    sizes = [len(fields) for fields in bucket_fields(redis).values()]
    assert sum(sizes) == entries
    assert max(sizes) + 1 <= limit
    assert bucket_encodings(redis) == {b"listpack"}


def test_thousands_of_buckets_under_one_tag(keyfold, start_redis):
    redis = start_redis(hash_max_listpack_entries=16)
    load(redis.port, tagged(range(50_000)).items())
    assert keyfold.pack(redis, "{t}*")["moved"] == 50_000
    assert native_keys(redis) == set()
    assert_compact(redis, 50_000, limit=16)
    assert len(redis.keys(BUCKETS)) > 4096
    assert_serves(keyfold.serve(redis), tagged(range(0, 50_000, 5)))


@pytest.mark.storage
@pytest.mark.parametrize("limit", [16, 512])
def test_writes_split_buckets_behind_another_proxys_back(keyfold, start_redis, limit):
    redis = start_redis(hash_max_listpack_entries=limit)
    data = fill(redis, tagged(range(10)).items())
    keyfold.pack(redis)
    proxies = [keyfold.serve(redis, repack_idle="0s") for _ in range(2)]
    for turn, size in enumerate([200, 800, 3000]):
        writer, reader = proxies[turn % 2], proxies[1 - turn % 2]
        added = tagged(range(len(data), size))
        with writer.client() as client:
            assert client.pipeline(("SETNX", *item) for item in added.items()) == [1] * len(added)
        data.update(added)
        assert_serves(reader, data)
    wait_until(lambda: not native_keys(redis))
    assert_compact(redis, len(data), min(limit, 128))
    assert keyfold.report(redis, "verify")["problems"] == []
    keyfold.unpack(redis)
    assert_holds_only(redis, data)


@pytest.mark.storage
def test_one_mset_larger_than_many_buckets(keyfold, redis, client):
    keyfold.pack(redis)
    data = tagged(range(5000))
    assert client("MSET", *(part for item in data.items() for part in item)) == OK
    assert client("MGET", *data) == list(data.values())
    assert bucket_encodings(redis) <= {b"listpack"}
    assert client("DEL", *data) == len(data)
    assert (native_keys(redis), bucket_fields(redis)) == (set(), {})


@pytest.mark.storage
@pytest.mark.parametrize("forbidden", [
    {"rename_command": 'CONFIG ""'}, {"user": "default on nopass ~* &* +@all -config"},
], ids=["renamed", "acl"])
def test_limits_are_learnt_where_config_is_forbidden(keyfold, start_redis, forbidden):
    redis = start_redis(hash_max_listpack_entries=20, hash_max_listpack_value=32, **forbidden)
    data = fill(redis, [*tagged(range(1000)).items(), ("{t}long", "x" * 40)])
    keyfold.pack(redis)
    assert native_keys(redis) == {b"{t}long"}
    proxy = keyfold.serve(redis, repack_idle="0s")
    added = {**tagged(range(1000, 2000)), b"{t}longer": b"x" * 50}
    with proxy.client() as client:
        assert client.pipeline(("SET", *item) for item in added.items()) == [OK] * len(added)
    assert_serves(proxy, {**data, **added})
    wait_until(lambda: native_keys(redis) == {b"{t}long", b"{t}longer"})
    assert_compact(redis, 2000, limit=20)
    keyfold.unpack(redis)
    assert_holds_only(redis, {**data, **added})
