"""A Cluster with replicas. Its nodes are behind relays, and change roles only when told."""

import time

from harness import Cluster, Redis, wait_until
from harness.servers import SLOTS, parse_info

from .relay import Relay, relaying

PATIENCE = 60
NODE_TIMEOUT_MS = 1500
# For this long, a node counts the votes of its last election again, and wins with an old epoch.
VOTES_LAST = 2 * NODE_TIMEOUT_MS / 1000 + 0.1


class Shards(Cluster):
    """One thread at a time may use it, but for `url` and `relays`."""

    def __init__(self) -> None:
        # With an AOF, a node that is killed and started again has all that it acknowledged.
        super().__init__(replicas=True, appendonly="yes", appendfsync="no",
                         cluster_node_timeout=NODE_TIMEOUT_MS,
                         cluster_replica_no_failover="yes", cluster_replica_validity_factor=0,
                         cluster_require_full_coverage="no", hash_max_listpack_entries=16)
        self._elected: dict[Redis, float] = {}
        try:
            self.relays = {node: Relay(node.port) for node in self.nodes}
            self.enter_context(relaying(list(self.relays.values())))
            for node, relay in self.relays.items():
                node.must("CONFIG", "SET", "cluster-announce-port", relay.port)
                with open(node.directory / "redis.conf", "a") as file:
                    print("cluster-announce-port", relay.port, file=file)
            self.settle()
        except BaseException:
            self.close()
            raise

    @property
    def url(self) -> str:
        return "redis://" + ",".join(node.address.replace(str(node.port), str(relay.port))
                                     for node, relay in self.relays.items())

    def slots_of(self, primary: Redis) -> frozenset[int]:
        return frozenset(slot for slot in range(SLOTS) if self.slot_owner(slot) is primary)

    def hand_over(self, primary: Redis) -> None:
        self.sync(primary)
        self._promote(primary)
        self.settle()

    def sever(self, primary: Redis) -> float:
        """Keeps further writes from the replica until `succeed`. Returns as `sync` does."""
        synced = self.sync(primary)
        self.relays[primary].severed.value = True
        return synced

    def succeed(self, primary: Redis) -> None:
        """Promotes the replica of a primary that was killed, and starts that as its replica."""
        self._promote(primary, "FORCE")
        self.relays[primary].severed.value = False
        primary.start()
        self.settle()

    def settle(self) -> None:
        """Waits until all nodes know the same roles, slots and epochs."""
        wait_until(self._agreed, "the nodes to agree", PATIENCE)

    def sync(self, primary: Redis) -> float:
        """Returns a recent time, all writes before which the replica has, on its disk too."""
        replica = self.replica_of[primary]

        def follows() -> bool:
            info = replica.info()
            return (info.get("master_link_status") == "up" and
                    info["master_port"] == str(self.relays[primary].port) and
                    info["aof_rewrite_in_progress"] == info["aof_rewrite_scheduled"] == "0")

        wait_until(follows, "the replica to follow", PATIENCE)
        moment = time.monotonic()
        offset = int(primary.info("replication")["master_repl_offset"])
        wait_until(lambda: int(replica.info("replication")["slave_repl_offset"]) >= offset,
                   "the replica to catch up", PATIENCE)
        return moment

    def _promote(self, primary: Redis, *options: str) -> None:
        replica = self.replica_of.pop(primary)

        def promoted() -> bool:
            return replica.info("replication")["role"] == "master"

        def attempt() -> bool:
            """Redis gives up on a failover after five seconds."""
            replica.call("CLUSTER", "FAILOVER", *options)
            deadline = time.monotonic() + 7
            wait_until(lambda: promoted() or time.monotonic() > deadline)
            return promoted()

        time.sleep(max(0, self._elected.get(replica, 0) + VOTES_LAST - time.monotonic()))
        wait_until(attempt, "a promotion", PATIENCE)
        self._elected[replica] = time.monotonic()
        self.primaries[self.primaries.index(primary)] = replica
        self.replica_of[replica] = primary

    def _agreed(self) -> bool:
        views = set()
        for node in self.nodes:
            info = parse_info(node.must("CLUSTER", "INFO"))
            lines = [line.split() for line in node.must("CLUSTER", "NODES").splitlines()]
            leaders = {words[0] for words in lines if b"master" in words[2]}
            if info["cluster_state"] != "ok" or leaders != {self.ids[n] for n in self.primaries}:
                return False
            views.add((info["cluster_current_epoch"], frozenset(
                (*words[:2], words[3], words[6] * (words[0] in leaders),
                 *(word for word in words[8:] if not word.startswith(b"[")))
                for words in lines)))
        return len(views) == 1
