"""Takes a hot hash and a schedule off one node of a Cluster, and shares them among all three."""

import random
import uuid

from demo_output import claim, command, say, step, styled
from harness import Client, Cluster, Keyfold
from harness.servers import CLIENT_NAME

COUNT = 30_000
BAR_WIDTH = 40
HOUR_MS = 3_600_000


def stored(cluster: Cluster) -> list[int]:
    """The bytes in each node's keys, by Redis's own count."""
    return [sum(node.admin.pipeline(("MEMORY", "USAGE", key, "SAMPLES", 0) for key in node.keys()))
            for node in cluster.primaries]


def show_shares(cluster: Cluster) -> float:
    """Returns the largest."""
    sizes = stored(cluster)
    for node, size in zip(cluster.primaries, sizes):
        share = size / sum(sizes)
        bar = styled(33 if share > 0.5 else 32, ("█" * round(BAR_WIDTH * share)).ljust(BAR_WIDTH))
        say(f"  {node.address} {bar} {size / 2**20:4.1f} MB {share:4.0%}")
    return max(sizes) / sum(sizes)


def all_on_one(cluster: Cluster) -> bool:
    return claim(show_shares(cluster) > 0.99, "one node has it all")


def even(cluster: Cluster) -> bool:
    return claim(show_shares(cluster) <= 1.1 / 3, "no node has over a tenth more than its third")


def hot_hash(cluster: Cluster, keyfold: Keyfold, client: Client,
             tokens: dict[bytes, bytes]) -> list[bool]:
    step(f"Cluster: one hash of {COUNT:,} device tokens, on three nodes")
    client.pipeline(("HSET", "devices", *item) for item in tokens.items())
    before = all_on_one(cluster)
    command(f"keyfold spread devices --redis {cluster.url} --allow-direct {CLIENT_NAME}")
    keyfold.report(cluster, "spread", "devices", allow_direct=CLIENT_NAME)
    checks = [before, even(cluster),
              claim(client.pipeline(("HGET", "devices", field) for field in tokens)
                    == list(tokens.values()), "HGET devices still gives every token")]
    client.must("DEL", "devices")
    return checks


def schedule(cluster: Cluster, client: Client, tokens: dict[bytes, bytes]) -> list[bool]:
    step(f"Schedule {COUNT:,} messages: by hand, and then in a queue")
    say("ZADD {push}:due TIME ID, and HSET {push}:tokens ID TOKEN")
    client.pipeline(("ZADD", "{push}:due", HOUR_MS, job) for job in tokens)
    client.pipeline(("HSET", "{push}:tokens", *item) for item in tokens.items())
    before = all_on_one(cluster)
    client.must("DEL", "{push}:due", "{push}:tokens")
    say(f"KF.SCHEDULE push ID IN {HOUR_MS} TOKEN")
    client.pipeline(("KF.SCHEDULE", "push", job, "IN", HOUR_MS, token)
                    for job, token in tokens.items())
    return [before, even(cluster)]


def deliver(client: Client, tokens: dict[bytes, bytes]) -> list[bool]:
    step("Bring 1,000 of them forward, cancel 100 of those, and claim what is due")
    none_early = claim(client.must("KF.CLAIM", "push") == [], "until then, nothing is due")
    jobs = list(tokens)[:1000]
    client.pipeline(("KF.SCHEDULE", "push", job, "IN", 0, tokens[job]) for job in jobs)
    cancelled = client.pipeline(("KF.CANCEL", "push", job) for job in jobs[:100])
    delivered, acknowledged = [], 0
    while batch := client.must("KF.CLAIM", "push", "COUNT", 200, "BLOCK", 500):
        delivered += [(job, token) for job, token, _, _ in batch]
        acknowledged += client.must("KF.ACK", "push", *(receipt for _, _, receipt, _ in batch))
    return [none_early, claim(cancelled == [1] * 100, "KF.CANCEL push ID → 1, each time"),
            claim(sorted(delivered) == sorted((job, tokens[job]) for job in jobs[100:])
                  and acknowledged == 900, "the other 900 came once each, and are acknowledged")]


def play(cluster: Cluster, keyfold: Keyfold) -> bool:
    rng = random.Random(0)
    tokens = {str(uuid.UUID(bytes=rng.randbytes(16))).encode(): rng.randbytes(76).hex().encode()
              for _ in range(COUNT)}
    with keyfold.serve(cluster).client() as client:
        return all([*hot_hash(cluster, keyfold, client, tokens), *schedule(cluster, client, tokens),
                    *deliver(client, tokens)])
