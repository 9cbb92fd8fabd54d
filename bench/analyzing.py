"""How right `keyfold analyze` is, and how long it takes."""

import contextlib
import statistics
import time
from typing import Callable, Iterator

from harness import Keyfold, Redis
from harness import forecasts as data

SHAPES = [data.hex_ids, data.serial_ids, data.with_ttls, data.one_tag, data.mixed_sizes,
          data.few_keys, data.application]
CLUSTER_SHAPES = [data.with_ttls, data.one_tag, data.application]


def outcome(kind: type, shape: Callable[[int], Iterator[data.Command]], keys: int) -> data.Outcome:
    with kind() as backend, Keyfold() as keyfold:
        data.fill(backend, shape(keys))
        return data.follow_advice(keyfold, backend)


def seconds(sizes: list[int], rounds: int) -> list[float]:
    """The median for a server of each size. They take turns."""
    def timed(redis: Redis) -> float:
        start = time.monotonic()
        keyfold.report(redis, "analyze")
        return time.monotonic() - start

    with contextlib.ExitStack() as stack, Keyfold() as keyfold:
        servers = [stack.enter_context(Redis()) for _ in sizes]
        for redis, keys in zip(servers, sizes):
            # The second pass adds nothing, but its look-ups finish any rehashing.
            for start in 2 * list(range(0, keys, 1_000_000)):
                redis.must("DEBUG", "POPULATE", min(keys - start, 1_000_000), f"key:{start}")
        times = [[timed(redis) for redis in servers] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times)]
