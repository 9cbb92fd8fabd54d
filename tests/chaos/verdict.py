"""Holds a finished history to the guarantees."""

import ctypes
from typing import Iterable, Iterator, NamedTuple, Sequence

from .deliveries import broken_promise
from .history import History, Outcome
from .job_clients import JOBS
from .keys import FAMILIES
from .linearizability import first_impossible, with_failovers

SQL = "SQL"  # the `via` of a row that was read at the end
LEAST_ACKNOWLEDGED = 100
SHOWN = 30


class Finding(NamedTuple):
    subject: str  # a family, or a check
    text: str


def _lines(items: Iterable[object]) -> str:
    return "".join(f"\n    {item}" for item in items)


def judge_keys(history: History) -> Iterator[Finding]:
    for family in FAMILIES:
        for key, operations in history.operations[family.name].items():
            slot = family.slot(key)
            steps = with_failovers(operations, (loss for loss in history.losses
                                                if slot is None or slot in loss.slots))
            if wrong := first_impossible(steps, family.copied):
                shown = [step for step in steps if step.start <= wrong.end][-SHOWN:]
                yield Finding(SQL if wrong.via == SQL else family.name,
                              f"{key}: nothing explains {wrong}{_lines(shown)}")


def judge_jobs(history: History, partitions: Sequence[int]) -> Iterator[Finding]:
    """`partitions` are the slots of the queues' rule."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint64
    for job, operations in history.operations[JOBS].items():
        slot = partitions[xxh3(job.encode(), len(job)) % len(partitions)]
        losses = [loss for loss in history.losses if slot in loss.slots]
        if promise := broken_promise(operations, losses):
            yield Finding(JOBS, f"{job} was {promise}{_lines(with_failovers(operations, losses))}")


def judge_progress(history: History) -> Iterator[Finding]:
    """Clients that are always refused see nothing wrong."""
    for name in [family.name for family in FAMILIES] + [JOBS]:
        writes = [operation.outcome for operations in history.operations[name].values()
                  for operation in operations if operation.verb != "get"]
        done = writes.count(Outcome.DONE)
        if done < max(LEAST_ACKNOWLEDGED, len(writes) / 2):
            yield Finding("progress", f"{name}: only {done} of {len(writes)} writes succeeded")
