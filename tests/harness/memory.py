"""A server's memory, once it has stopped changing."""

import time
from typing import NamedTuple

from .servers import Redis


class Memory(NamedTuple):
    used: int
    resident: int


def settled_memory(redis: Redis) -> Memory:
    """Redis resizes its key table, and samples its resident size, on a timer. This waits for both.

    A table that is being rehashed holds its old and new arrays, at a size that looks steady.
    """
    previous = None
    while True:
        info = redis.info("memory")
        used = int(info["used_memory"])
        rehashing = b"rehashing target" in redis.must("DEBUG", "HTSTATS", 0)
        if not rehashing and previous is not None and abs(used - previous) < 65536:
            return Memory(used, int(info["used_memory_rss"]))
        previous = used
        time.sleep(0.3)
