"""How evenly a plain hash, a spread hash and a queue load the nodes of a Cluster."""

import contextlib
import random
import statistics
import subprocess
from typing import Iterator, NamedTuple

from driver import Driver
from harness import Cluster, Keyfold, Redis, free_port, wait_until
from harness.servers import CLIENT_NAME, SLOTS
from harness.system import HOST
from queueing import stored_bytes

SUBJECTS = {"plain": "one plain key", "spread": "spread hash", "keyfold": "queue"}

# The first two would take memory as the load runs. A busy machine must not look like a failure.
CONFIG = {"slowlog_max_len": 0, "latency_tracking": "no", "cluster_node_timeout": 15_000}


class Busiest(NamedTuple):
    """The largest node's share over the mean."""
    subject: str
    memory: float
    commands: float


def fragmented() -> list[int]:
    """Each slot's node: 40 ranges of random lengths, dealt to four nodes as 1 : 2 : 3 : 4."""
    rng = random.Random(0)
    cuts = [0, *sorted(rng.sample(range(1, SLOTS), 39)), SLOTS]
    owners = [0, 3, 2, 3, 1, 2, 3, 1, 2, 3] * 4
    return [owner for owner, first, end in zip(owners, cuts, cuts[1:]) for _ in range(first, end)]


def grow(cluster: Cluster) -> Redis:
    """Adds an empty primary, and has redis-cli give it its share of the slots."""
    bus_port = free_port()
    new = cluster.enter_context(Redis(cluster_enabled="yes", cluster_port=bus_port, **CONFIG))
    for node in cluster.nodes:
        node.must("CLUSTER", "MEET", HOST, new.port, bus_port)
    cluster.nodes.append(new)
    cluster.wait_for_agreement()
    wait_until(lambda: all(new.must("CLUSTER", "MYID") in node.must("CLUSTER", "NODES")
                           for node in cluster.nodes), "every node to know the new one")
    result = subprocess.run(["redis-cli", "--cluster", "rebalance", new.address,
                             "--cluster-use-empty-masters"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr
    return new


def use_up(contender: str, driver: Driver, jobs: range) -> None:
    """A hash's fields are read and deleted. Half of a queue is cancelled, and half delivered."""
    if contender == "keyfold":
        cancelled, delivered = jobs[:len(jobs) // 2], jobs[len(jobs) // 2:]
        driver.bulk("cancel", cancelled)
        driver.bulk("reschedule", delivered, due=True)
        driver.drain(delivered)
    else:
        driver.bulk("read", jobs)
        driver.cancel_all(jobs)


def commands(nodes: list[Redis]) -> list[int]:
    return [int(node.info("stats")["total_commands_processed"]) for node in nodes]


def over_mean(larger: list[int], smaller: list[int]) -> float:
    shares = [a - b for a, b in zip(larger, smaller)]
    assert sum(shares) > 0
    return max(shares) / statistics.mean(shares)


def measure(count: int, grows: bool = False, **shape: object) -> Iterator[Busiest]:
    """Stores all three, and uses up one at a time. Its memory is what each node then gives back."""
    jobs = range(count)
    with Cluster(**shape, **CONFIG) as cluster, Keyfold() as keyfold, \
            contextlib.ExitStack() as stack:
        config = cluster.nodes[0].directory / "keyfold.ini"
        config.write_text("[queue push]\nremember = 0s\n")  # A delivered job leaves nothing.
        keyfold.report(cluster, "spread", "spread", allow_direct=CLIENT_NAME)
        proxy = keyfold.serve(cluster, config=config, threads=1)
        drivers = {name: stack.enter_context(Driver(name, proxy.port)) for name in SUBJECTS}
        for driver in drivers.values():
            driver.fill(jobs)
        nodes = cluster.primaries + ([grow(cluster)] if grows else [])
        held = [stored_bytes(node) for node in nodes]
        for name, driver in drivers.items():
            before = commands(nodes)
            use_up(name, driver, jobs)
            after, left = commands(nodes), [stored_bytes(node) for node in nodes]
            yield Busiest(SUBJECTS[name], over_mean(held, left), over_mean(after, before))
            held = left
