"""A replica takes over before the Cluster has declared its primary failed."""

from harness import wait_until
from harness.packed import numbered
from harness.storage import BUCKETS, assert_serves, fill, native_keys
from harness.system import frozen


def test_pack_does_not_wait_for_a_dead_primary_that_has_no_slots(keyfold, start_cluster):
    cluster = start_cluster(replicas=True, cluster_node_timeout=15000)
    data = fill(cluster, numbered(1500, b"p:").items())
    tool = keyfold.start_pack(cluster, "p:*", rate=1000, timeout="2s")
    wait_until(lambda: cluster.primaries[1].keys(BUCKETS), "packing to begin")
    with frozen(tool.process):
        assert native_keys(cluster.primaries[1])
        cluster.failover(cluster.primaries[1], crash=True)
    tool.wait()
    assert native_keys(cluster) == set()
    assert_serves(keyfold.serve(cluster), data)
