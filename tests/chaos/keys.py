"""The families of keys, and which of their keys are in use when."""

import random
from typing import NamedTuple, Optional

from harness import key_slot

# Keys share a few slots, so that buckets split and a slot that moves is a busy one.
TAGS = [f"{{{letter}}}" for letter in "abcdefghijkl"]
HASH = "devices"


class Family(NamedTuple):
    name: str
    copied: bool = False  # see register.successors

    def key(self, number: int) -> str:
        """For the spread hash, a field."""
        return f"{self.name}:{TAGS[number // 2 % len(TAGS)]}{number}"

    def slot(self, key: str) -> Optional[int]:
        """None if it has no fixed one."""
        return None if self is SPREAD else key_slot(key)


PLAIN = Family("plain")
PACKED = Family("packed")
MIGRATING = Family("migrating")  # packed and unpacked over and over
PERSISTED = Family("persisted", copied=True)
SPREAD = Family("spread", copied=True)  # spread and gathered over and over
FAMILIES = (PLAIN, PACKED, MIGRATING, PERSISTED, SPREAD)

BUSY_KEYS = 6
OPERATIONS_PER_KEY = 12


def draw_number(rng: random.Random, operations_so_far: int) -> int:
    """Mostly one of a few busy keys. Those drift, so that no later write hides a lost one."""
    first = operations_so_far // OPERATIONS_PER_KEY
    return rng.randrange(first if rng.random() < 0.8 else 0, first + BUSY_KEYS)
