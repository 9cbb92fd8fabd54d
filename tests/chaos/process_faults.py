"""Faults of keyfold's processes, their connections and their database. They come one at a time."""

import random
import time
from typing import Any, Callable

from harness import wait_until
from harness.system import frozen

from .client import Worker
from .fleet import Fleet
from .movers import Mover
from .shards import PATIENCE, Shards


class ProcessFaults:
    def __init__(self, shards: Shards, fleet: Fleet, movers: list[Mover], workers: list[Worker],
                 database: Any, rng: random.Random) -> None:
        self._relays = list(shards.relays.values())
        self._fleet = fleet
        self._movers = movers
        self._workers = workers
        self._database = database
        self._rng = rng
        self.kinds: dict[str, Callable[[], None]] = {
            "kill -9 of a proxy": self.kill_proxy,
            "SIGSTOP of a proxy": self.freeze_proxy,
            "kill -9 of a tool": self.kill_tool,
            "SIGSTOP of a tool": self.freeze_tool,
            "Redis's replies cut short": self.cut_replies,
            "clients hang up": self.hang_up,
            "SQL outage": self.stop_database,
        }

    def kill_proxy(self) -> None:
        self._fleet.replace(self._rng.randrange(len(self._fleet.proxies)))

    def freeze_proxy(self) -> None:
        with frozen(self._rng.choice(self._fleet.proxies).process):
            self._linger(2)

    def kill_tool(self) -> None:
        with self._rng.choice(self._movers).caught(self._rng.uniform(0, 0.3)) as tool:
            tool.process.kill()

    def freeze_tool(self) -> None:
        with self._rng.choice(self._movers).caught(self._rng.uniform(0, 0.3)):
            self._linger(1.5)

    def cut_replies(self) -> None:
        def cuts() -> int:
            return sum(relay.cuts.value for relay in self._relays)

        before = cuts()
        for relay in self._relays:
            relay.cutting.value = True
        self._linger(0.6)
        wait_until(lambda: cuts() > before, "a cut", PATIENCE)
        for relay in self._relays:
            relay.cutting.value = False

    def hang_up(self) -> None:
        for worker in self._workers:
            worker.hangs_up = True
        wait_until(lambda: not any(worker.hangs_up for worker in self._workers),
                   "the clients to hang up", PATIENCE)

    def stop_database(self) -> None:
        self._database.stop()
        self._linger(1)
        self._database.start()

    def _linger(self, longest: float) -> None:
        time.sleep(self._rng.uniform(longest / 10, longest))
