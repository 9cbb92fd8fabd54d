"""One campaign: starts everything, injects faults in two overlapping series, and judges.

A seed fixes the order and the kinds of the faults and what each client draws, but not the timing.
"""

import contextlib
import itertools
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator

from harness import Keyfold, wait_until

from . import ending, verdict
from .fleet import Fleet
from .history import History, Outcome
from .job_clients import JOBS, Consumer, Producer
from .key_client import KeyClient
from .keys import FAMILIES, HASH, MIGRATING, PACKED
from .movers import Mover
from .process_faults import ProcessFaults
from .redis_faults import RedisFaults
from .shards import PATIENCE, Shards
from .verdict import Finding

Kinds = dict[str, Callable[[], None]]

# What each family must get done between one fault of a series and the next, and in all.
OPERATIONS_BETWEEN_FAULTS = 10
LEAST_OPERATIONS = 500


@dataclass
class Report:
    history: History = field(default_factory=History)
    faults: list[tuple[float, float, str]] = field(default_factory=list)  # start, end and kind
    moves: Counter = field(default_factory=Counter)  # runs of each tool that ended well
    findings: list[Finding] = field(default_factory=list)


def _shuffled_rounds(kinds: Kinds, rng: random.Random) -> Iterator[str]:
    while True:
        yield from rng.sample(list(kinds), len(kinds))


class Campaign(contextlib.ExitStack):
    def __init__(self, keyfold: Keyfold, shards: Shards, database: Any, seed: int) -> None:
        super().__init__()
        self.report = Report()
        self._keyfold = keyfold
        self._shards = shards
        self._database = database
        self._seed = seed
        self._pool = self.enter_context(ThreadPoolExecutor(32))
        self._futures: list[Future] = []
        self._over = threading.Event()
        self.callback(self._over.set)

    def run(self, faults: int) -> Report:
        shards, history = self._shards, self.report.history
        self._keyfold.run(shards, "pack", f"{PACKED.name}:*", allow_direct="*")
        fleet = Fleet(self._keyfold, shards.url, self._database.url,
                      Path(self.enter_context(tempfile.TemporaryDirectory())))
        movers = [Mover(self._keyfold, shards.url, ("pack", "unpack"), f"{MIGRATING.name}:*",
                        self._rng("pack")),
                  Mover(self._keyfold, shards.url, ("spread", "gather"), HASH,
                        self._rng("spread"), rate=1000)]
        writers = [kind(fleet.ports, history, self._rng(f"writer {number}"))
                   for number, kind in enumerate([KeyClient] * 5 + [Producer])]
        consumers = [Consumer(fleet.ports, history, self._rng(f"consumer {number}"))
                     for number in range(2)]
        of_redis = RedisFaults(shards, history, self._rng("redis"))
        of_processes = ProcessFaults(shards, fleet, movers, writers + consumers, self._database,
                                     self._rng("processes"))
        with self._running(consumers):
            with self._running(writers), self._running(movers):
                self._inject(faults, of_redis, of_processes)
                self._advance(LEAST_OPERATIONS - min(self._progress()))
                self._await(lambda: all(mover.completed[verb] for mover in movers
                                        for verb in mover.verbs), "each tool to succeed once",
                            5 * PATIENCE)
            self.report.findings += verdict.judge_progress(history)
            ending.await_empty_queue(fleet.proxies[0])
        self.report.moves = sum((mover.completed for mover in movers), Counter())
        self._conclude(fleet, movers)
        return self.report

    def _conclude(self, fleet: Fleet, movers: list[Mover]) -> None:
        history, findings = self.report.history, self.report.findings
        for mover in movers:
            mover.start(mover.verbs[0]).wait(timeout=5 * PATIENCE)
        ending.await_saving(self._shards)
        with fleet.proxies[0].client() as client:
            ending.read_every_key(client, history)
        ending.read_every_row(self._database, history)
        verify = self._keyfold.run(self._shards, "verify", status=None)
        if verify.process.returncode:
            findings.append(Finding("verify", verify.stdout + verify.stderr))
        for proxy in fleet.proxies:
            proxy.stop()
        findings += verdict.judge_keys(history)
        findings += verdict.judge_jobs(history, ending.queue_partitions(self._shards))

    def _rng(self, purpose: str) -> random.Random:
        return random.Random(f"{self._seed} {purpose}")

    @contextlib.contextmanager
    def _running(self, actors: Iterable[Any]) -> Iterator[None]:
        stop = threading.Event()
        futures = [self._pool.submit(actor.run, stop) for actor in actors]
        self._futures += futures
        try:
            yield
        finally:
            stop.set()
        for future in futures:
            future.result()

    def _inject(self, count: int, of_redis: RedisFaults, of_processes: ProcessFaults) -> None:
        """Each series goes through all its kinds before it repeats one."""
        def relieve() -> None:
            """A slot that is left open can hold up the whole of the spread hash."""
            reached, deadline = self._goal(OPERATIONS_BETWEEN_FAULTS), time.monotonic() + 2
            self._await(lambda: reached() or time.monotonic() > deadline, "progress")
            if not reached():
                of_redis.heal()
                self._advance(OPERATIONS_BETWEEN_FAULTS)

        share = round(count * len(of_redis.kinds) / len(of_redis.kinds | of_processes.kinds))
        other = self._pool.submit(self._run_series, of_processes.kinds, count - share,
                                  lambda: self._advance(OPERATIONS_BETWEEN_FAULTS))
        self._futures.append(other)
        self._run_series(of_redis.kinds, share, relieve)
        of_redis.heal()
        other.result()

    def _run_series(self, kinds: Kinds, count: int, pause: Callable[[], None]) -> None:
        rng = self._rng(", ".join(kinds))
        for kind in itertools.islice(_shuffled_rounds(kinds, rng), count):
            pause()
            if self._over.is_set():
                return
            start = time.monotonic()
            kinds[kind]()
            self.report.faults.append((start, time.monotonic(), kind))

    def _progress(self) -> list[int]:
        return [self.report.history.tally[name, Outcome.DONE]
                for name in [family.name for family in FAMILIES] + [JOBS]]

    def _goal(self, operations: int) -> Callable[[], bool]:
        goals = [done + operations for done in self._progress()]
        return lambda: all(done >= goal for done, goal in zip(self._progress(), goals))

    def _advance(self, operations: int) -> None:
        self._await(self._goal(operations), "the clients of every feature to make progress")

    def _await(self, condition: Callable[[], bool], what: str, timeout: float = PATIENCE) -> None:
        """Ends early with the failure of any other thread."""
        def reached() -> bool:
            for future in self._futures:
                if future.done():
                    future.result()
            return self._over.is_set() or condition()

        wait_until(reached, what, timeout)
