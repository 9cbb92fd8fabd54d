"""The commands that Lettuce, Jedis and Redisson send, replayed. The libraries are not run."""

import hashlib
import re

import pytest

from harness import OK, QUEUED, Error
from harness.packed import announced, fields, numbered, serve_packed, store
from harness.servers import parse_info
from harness.wire import NULL, PONG, Map, is_error


def describe(client, library):
    """Both libraries name themselves in one write, and ignore the errors of older servers."""
    replies = client.pipeline([("CLIENT", "SETINFO", "lib-name", library),
                               ("CLIENT", "SETINFO", "LIB-VER", "1.0.0"),
                               ("CLIENT", "MAINT_NOTIFICATIONS", "on")])
    assert all(reply == OK or isinstance(reply, Error) for reply in replies)


def test_lettuce_opens_with_one_hello(keyfold, start_redis):
    redis = start_redis(requirepass="secret")
    keyfold.pack(f"{redis.url}/1")
    client = keyfold.serve(redis).client()
    greeting = client("HELLO", 3, "AUTH", "default", "secret", "SETNAME", "app")
    assert isinstance(greeting, Map)
    server = fields(greeting)
    assert isinstance(server[b"id"], int) and re.match(rb"\d+\.\d+\.\d+", server[b"version"])
    assert (server[b"mode"], server[b"role"]) == (b"standalone", b"master")
    assert client("SELECT", 1) == OK
    describe(client, "Lettuce")
    assert client.pipeline([("GET", "k"), ("PSETEX", "k", 100_000, "v"), ("GET", "k")]) == [
        NULL, OK, b"v"]


def test_lettuce_and_redisson_read_the_topology_from_cluster_nodes(keyfold, backend):
    proxies = announced(keyfold, backend, 2)
    for proxy in proxies:
        client = proxy.client(protocol=3, name="topology-refresh")
        nodes, info = client.pipeline([("CLUSTER", "NODES"), ("INFO",)])
        rows = [line.split(" ") for line in nodes.text.removeprefix("txt:").splitlines()]
        assert {row[1].split("@")[0] for row in rows} == {each.address for each in proxies}
        # Redisson fails on a flag that it does not know.
        assert sorted(row[2] for row in rows) == ["myself,master", "slave"]
        assert all(field.isdigit() for row in rows for field in row[4:7])
        assert int(parse_info(info.text.encode())["connected_clients"]) > 0
        assert client("READONLY") == OK


def test_a_cache_on_lettuce_is_cleared_with_keys_and_del(keyfold, backend):
    client = serve_packed(keyfold, backend).client(protocol=3)
    entries = numbered(200, b"products::")
    store(client, backend, {**entries, "users::1": 1}, "PX", 600_000)
    assert client("DEL", *client("KEYS", "products::*")) == len(entries)
    assert client("KEYS", "*") == [b"users::1"]


@pytest.mark.parametrize("protocol", [2, 3])
def test_jedis_authenticates_then_discovers_slots_without_holes(keyfold, start_cluster, protocol):
    cluster = start_cluster(requirepass="secret")
    proxy = serve_packed(keyfold, cluster)
    client = proxy.client()
    assert client("AUTH", "secret") == OK
    assert {b"server", b"version"} <= set(fields(client("HELLO", protocol)))
    describe(client, "jedis")
    ranges = client("CLUSTER", "SLOTS")
    assert [slot for low, high, *_ in ranges for slot in range(low, high + 1)] == [*range(16384)]
    assert [entry[2][:2] for entry in ranges] == [[b"127.0.0.1", proxy.port]]
    store(client, cluster, {"k": 1}, "NX", "PX", 100_000)
    assert client.pipeline([("PING",), ("WATCH", "k"), ("MULTI",), ("INCR", "k"), ("EXEC",)]) == [
        PONG, OK, OK, QUEUED, [2]]


def run_cached(client, script, keys, *arguments):
    """Redisson's script cache tries the digest, and loads the script when Redis lacks it."""
    command = ("EVALSHA", hashlib.sha1(script.encode()).hexdigest(), len(keys), *keys, *arguments)
    reply = client(*command)
    if is_error(reply, "NOSCRIPT"):
        assert client("SCRIPT", "LOAD", script) == command[1].encode()
        reply = client(*command)
    return reply


def test_redisson_buckets_read_string_keys_inside_lua(keyfold, backend):
    swap = """
        local matches = redis.call('get', KEYS[1]) == ARGV[1]
        if matches then redis.call('set', KEYS[1], ARGV[2]) end
        return matches and 1 or 0"""
    client = serve_packed(keyfold, backend).client()
    old, new = b"\x03ol\xe4", b"\x03ne\xf7"
    store(client, backend, {"a": old, "b": new, "c": old}, "PX", 100_000, "NX")
    assert [run_cached(client, swap, [key], old, new) for key in "abc"] == [1, 0, 1]
    assert client.pipeline([("STRLEN", "a"), ("GETSET", "b", old), ("PTTL", "c")]) == [4, new, -1]


def test_redisson_locks_declare_their_channel_as_a_key(keyfold, backend):
    acquire = """
        local lock, owner = KEYS[1], ARGV[1]
        local taken = redis.call('exists', lock) == 1 and redis.call('hexists', lock, owner) == 0
        if taken then return redis.call('pttl', lock) end
        redis.call('hincrby', lock, owner, 1)
        redis.call('pexpire', lock, 30000)"""
    release = """
        local depth = redis.call('hincrby', KEYS[1], ARGV[1], -1)
        if depth == 0 then
            redis.call('del', KEYS[1])
            redis.call('publish', KEYS[2], 0)
        end
        return depth"""
    first, second = serve_packed(keyfold, backend), keyfold.serve(backend)
    holder, rival, listener = first.client(), second.client(), second.client()
    keys = [b"orders", b"redisson_lock__channel:{orders}"]
    assert [run_cached(holder, acquire, keys[:1], "holder") for _ in range(2)] == [None, None]
    assert 0 < run_cached(rival, acquire, keys[:1], "rival") <= 30_000
    listener.must("SUBSCRIBE", keys[1])
    assert [run_cached(holder, release, keys, "holder") for _ in range(2)] == [1, 0]
    assert listener.read() == [b"message", keys[1], b"0"]
    assert run_cached(rival, acquire, keys[:1], "rival") is None
    assert rival("KEYS", "*") == [b"orders"]
