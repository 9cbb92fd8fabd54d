"""Clients that keep working, and checking, while something else happens."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Sequence

from .system import wait_until
from .wire import Client


class Traffic:
    """For the length of a `with` block, repeats each step on a connection and thread of its own.

    Takes (proxy, step) pairs. Leaving the block raises whatever a step raised.
    """

    def __init__(self, *workers: tuple[Any, Callable[[Client], None]]) -> None:
        self._workers = workers
        self._stop = threading.Event()
        self.rounds = [0] * len(workers)

    def __enter__(self) -> "Traffic":
        self._pool = ThreadPoolExecutor(len(self._workers))
        self._futures = [self._pool.submit(self._work, index, *worker)
                         for index, worker in enumerate(self._workers)]
        try:
            self.advance()
        except BaseException:
            self._stop.set()
            raise
        return self

    def __exit__(self, failure: Any, *_: object) -> None:
        try:
            if not failure:
                self.advance()
        finally:
            self._stop.set()
            self._pool.shutdown()
        if not failure:
            self._raise_failures()

    def advance(self, rounds: int = 2) -> None:
        """Waits until every step has finished that many more times."""
        goals = [done + rounds for done in self.rounds]

        def reached() -> bool:
            self._raise_failures()
            return all(done >= goal for done, goal in zip(self.rounds, goals))

        wait_until(reached, "the clients to make progress", timeout=60)

    def _raise_failures(self) -> None:
        for future in self._futures:
            if future.done():
                future.result()

    def _work(self, index: int, proxy: Any, step: Callable[[Client], None]) -> None:
        with proxy.client() as client:
            while not self._stop.wait(0.001):
                step(client)
                self.rounds[index] += 1


class Incrementer:
    """A step that increments random counters, which other Incrementers may share."""

    def __init__(self, keys: Sequence[bytes], seed: int) -> None:
        self.counts: Counter = Counter()
        self._keys = keys
        self._seen: Counter = Counter()
        self._rng = random.Random(seed)

    def __call__(self, client: Client) -> None:
        keys = self._rng.choices(self._keys, k=20)
        replies = client.pipeline((name, key) for key in keys for name in ("INCR", "GET"))
        for key, count, value in zip(keys, replies[::2], replies[1::2]):
            assert isinstance(count, int) and count > self._seen[key], f"INCR {key!r}: {count}"
            assert isinstance(value, bytes) and int(value) >= count, f"GET {key!r}: {value}"
            self._seen[key] = int(value)
            self.counts[key] += 1


def totals(keys: Sequence[bytes], *steps: Incrementer) -> dict[bytes, bytes]:
    """What counters that started at 0 must now hold."""
    return {key: b"%d" % sum(step.counts[key] for step in steps) for key in keys}
