"""What cluster-mode clients learn: each proxy is the primary, and the others are its replicas."""

import re

from harness import OK, free_port, key_slot, wait_until
from harness.packed import announced, fields, numbered, slot_ports, store
from harness.servers import parse_info
from harness.system import HOST
from harness.wire import is_error


def test_the_discovery_commands_agree(keyfold, backend):
    keyfold.pack(backend)
    first, second = announced(keyfold, backend, 2)
    client = first.client()
    own, other = client("CLUSTER", "MYID"), second.client()("CLUSTER", "MYID")
    assert re.fullmatch(rb"[0-9a-f]{40}", own) and own != other

    (low, high, *nodes), = client("CLUSTER", "SLOTS")
    assert (low, high) == (0, 16383)
    assert [node[:3] for node in nodes] == [
        [HOST.encode(), first.port, own], [HOST.encode(), second.port, other]]

    lines = {line.split()[0]: line.split() for line in client("CLUSTER", "NODES").splitlines()}
    assert set(lines) == {own, other}
    assert lines[own][1].startswith(f"{first.address}@".encode())
    assert lines[own][2:4] + lines[own][7:] == [b"myself,master", b"-", b"connected", b"0-16383"]
    assert lines[other][2:4] + lines[other][7:] == [b"slave", own, b"connected"]

    shard, = map(fields, first.client(protocol=3)("CLUSTER", "SHARDS"))
    assert shard[b"slots"] == [0, 16383]
    assert [(node[b"id"], node[b"port"], node[b"role"], node[b"health"])
            for node in map(fields, shard[b"nodes"])] == [
        (own, first.port, b"master", b"online"), (other, second.port, b"replica", b"online")]

    info = parse_info(client("CLUSTER", "INFO"))
    assert (info["cluster_state"], info["cluster_slots_ok"]) == ("ok", "16384")
    assert parse_info(client("INFO"))["cluster_enabled"] == "1"
    assert fields(client("HELLO"))[b"mode"] == b"cluster"
    assert client("CLUSTER", "KEYSLOT", "a{b}c") == key_slot("b")


def test_every_proxy_serves_every_key(keyfold, backend):
    keyfold.pack(backend)
    writer, reader = (proxy.client() for proxy in announced(keyfold, backend, 2))
    keys = numbered(100)
    store(writer, backend, keys)
    assert reader("READONLY") == reader("ASKING") == OK
    assert reader.pipeline(("GET", key) for key in keys) == list(keys.values())
    assert reader.pipeline([("INCR", "key:1"), ("READWRITE",)]) == [2, OK]


def test_the_announced_address_is_the_one_given(keyfold, redis):
    port = free_port()
    proxy = keyfold.serve(redis, announce=f"localhost:{port}")
    assert proxy.client()("CLUSTER", "SLOTS")[0][2][:2] == [b"localhost", port]


def test_without_announce_a_cluster_shows_only_this_proxy(keyfold, cluster):
    keyfold.serve(cluster)
    proxy = keyfold.serve(cluster)
    assert slot_ports(proxy) == [proxy.port]


def test_without_announce_a_standalone_server_is_no_cluster(redis, client):
    assert client("CLUSTER", "SLOTS") == redis.call("CLUSTER", "SLOTS")


def test_a_lost_proxy_leaves_the_map_and_a_new_one_joins(keyfold, backend):
    keyfold.pack(backend)
    survivor, lost = announced(keyfold, backend, 2)
    store(lost.client(), backend, {"k": "v"})
    lost.kill()
    wait_until(lambda: slot_ports(survivor) == [survivor.port], "the lost proxy to leave the map")
    assert survivor.client()("GET", "k") == b"v"
    keyfold.serve(backend, listen=lost.address, announce=lost.address)
    wait_until(lambda: slot_ports(survivor) == [survivor.port, lost.port], "the proxy to rejoin")


def test_cluster_administration_is_refused_by_name(keyfold, cluster):
    client = keyfold.serve(cluster).client()
    for command in (("FAILOVER",), ("DELSLOTS", 0), ("SETSLOT", 0, "STABLE"), ("RESET",)):
        assert is_error(client("CLUSTER", *command), "ERR keyfold: ")
    cluster.wait_for_agreement()
