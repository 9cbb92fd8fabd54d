"""Memory and time: loads a data set into a fresh Redis, and packs it or stores it by hand."""

import functools
import math
import statistics
import time
from typing import Callable, Iterator, NamedTuple

from harness import Keyfold, Redis
from harness.datasets import Item, load, media, pipe, products, sessions
from harness.memory import settled_memory
from harness.storage import assert_serves
from harness.wire import encode


class DataSet(NamedTuple):
    pattern: str
    items: Callable[[int], Iterator[Item]]
    target_bytes: int


DATA_SETS = [
    DataSet("product:*", products, 32),
    DataSet("media:<int>", media, 14),
    DataSet("sess:<uuid>", sessions, 50),
]


class Packing(NamedTuple):
    """Bytes are `used_memory` a key, beyond the empty server's. Times are wall-clock seconds."""

    plain_bytes: float
    packed_bytes: float
    resident_before: float
    resident_after: float
    load_time: float
    pack_time: float


def pack_once(data_set: DataSet, keys: int) -> Packing:
    with Redis() as redis, Keyfold() as keyfold:
        empty = settled_memory(redis)
        load_time = load(redis.port, data_set.items(keys))
        before = settled_memory(redis)
        start = time.monotonic()
        moved = keyfold.pack(redis, data_set.pattern)["moved"]
        pack_time = time.monotonic() - start
        after = settled_memory(redis)
        assert moved == keys, f"pack moved {moved} of {keys} keys"
        assert_serves(keyfold.serve(redis), dict(data_set.items(min(keys, 10_000))))
    return Packing((before.used - empty.used) / keys, (after.used - empty.used) / keys,
                   before.resident, after.resident, load_time, pack_time)


@functools.cache
def packing(data_set: DataSet, keys: int, runs: int) -> Packing:
    """The median of each figure."""
    return Packing(*map(statistics.median, zip(*(pack_once(data_set, keys) for _ in range(runs)))))


def recipe_bytes(data_set: DataSet, keys: int) -> float:
    """Bytes a key when the front of a key names a hash and the rest is a field, all as text.

    The cut is the best one that leaves the hashes under the server's listpack limit.
    """
    with Redis() as redis:
        limit = int(redis.must("CONFIG", "GET", "hash-max-listpack-entries")[1])
        if data_set.items is media:
            cut = -math.floor(math.log10(limit))
        else:
            random_digits = math.ceil(math.log(keys / (0.75 * limit), 16))
            cut = data_set.pattern.index(":") + 1 + random_digits
        empty = settled_memory(redis)
        pipe(redis.port, (encode("HSET", key[:cut], key[cut:], value)
                          for key, value in data_set.items(keys)))
        return (settled_memory(redis).used - empty.used) / keys
