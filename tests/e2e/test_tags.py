"""`keyfold tags`."""

import collections

import pytest

from harness.system import HOST

# Forty ranges of unequal length, dealt out unequally to four nodes.
FRAGMENTED = [(0, 1, 2, 3, 3, 3, 2, 3)[int((slot / 16384) ** 0.7 * 40) % 8]
              for slot in range(16384)]


def landing(cluster, tags):
    """How many of the tags' keys land on each node, by Redis's own reckoning."""
    slots = [cluster.nodes[0].must("CLUSTER", "KEYSLOT", f"push_data:{{{tag}}}:payload")
             for tag in tags]
    assert len(set(slots)) == len(tags)
    return collections.Counter(f"{HOST}:{cluster.slot_owner(slot).port}" for slot in slots)


def test_each_primary_gets_as_many_tags(keyfold, start_cluster):
    cluster = start_cluster(shards=4, layout=FRAGMENTED)
    for flags, count in [({}, 1), ({"per_node": 7}, 7)]:
        nodes = keyfold.report(cluster, "tags", **flags)["nodes"]
        assert len(nodes) == 4
        for node in nodes:
            assert landing(cluster, node["tags"]) == {node["address"]: count}
    text = keyfold.run(cluster, "tags", per_node=7).stdout
    assert [line.split() for line in text.splitlines()] == [
        [node["address"], *node["tags"]] for node in nodes]
    assert "too few for 5000 tags" in keyfold.run(cluster, "tags", per_node=5000, status=1).stderr


def test_the_stable_set_is_the_same_anywhere_and_even(keyfold, redis, cluster):
    report = keyfold.report(cluster, "tags", partitions=48)
    assert report["tags"] == keyfold.report(redis, "tags", partitions=48)["tags"]
    assert landing(cluster, report["tags"]) == {node["address"]: 16 for node in report["nodes"]}
    assert [node["share"] for node in report["nodes"]] == pytest.approx([1 / 3] * 3, abs=1e-5)
    slots = [cluster.nodes[0].must("CLUSTER", "KEYSLOT", tag) for tag in report["tags"]]
    assert slots == [(2 * i + 1) * 16384 // 96 for i in range(48)]


def test_the_stable_set_is_even_once_a_fourth_node_has_its_share(keyfold, start_cluster):
    # redis-cli's rebalance takes the lowest quarter of each node's slots.
    cluster = start_cluster(shards=4, layout=[
        3 if slot * 3 % 16384 < 4096 else slot * 3 // 16384 for slot in range(16384)])
    report = keyfold.report(cluster, "tags", partitions=96)
    assert landing(cluster, report["tags"]) == {node.address: 24 for node in cluster.nodes}
    assert keyfold.run(cluster, "tags", partitions=96).stdout.count("25.0%") == 4


def test_wrong_usage(keyfold):
    for flags in [{"per_node": 0}, {"partitions": 16385}, {"per_node": 1, "partitions": 1}]:
        keyfold.run(None, "tags", status=2, **flags)
