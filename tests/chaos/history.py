"""What clients did and saw, and what Redis itself lost. Times are those of time.monotonic()."""

import enum
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional

from harness import Error


class Outcome(enum.Enum):
    DONE = "acknowledged"
    REFUSED = "refused"  # It must have had no effect.
    UNKNOWN = "unknown"  # It may take effect at any time from its start, or never.


NO_REPLY = Error("no reply, so the command may or may not have run")


def outcome_of(reply: Any) -> Outcome:
    if not isinstance(reply, Error):
        return Outcome.DONE
    return Outcome.UNKNOWN if "may or may not have run" in reply.text else Outcome.REFUSED


@dataclass(eq=False)
class Operation:
    """One atomic action on one key, field or job."""

    verb: str
    argument: Any
    result: Any
    start: float
    end: float
    outcome: Outcome = Outcome.DONE
    via: str = ""  # how it was sent, for whoever reads a report
    after: Optional["Operation"] = None  # the one before it on the same key in its pipeline

    def __str__(self) -> str:
        argument = "" if self.argument is None else f" {self.argument}"
        return f"{self.start:.4f} to {self.end:.4f}  {self.verb}{argument} ({self.via}): " + (
            f"{self.result}" if self.outcome is Outcome.DONE else
            f"{self.outcome.value}, {self.result}")


class Loss(NamedTuple):
    """A failover took `slots` back to a moment from `synced` to `severed`, at the time `died`."""

    slots: frozenset[int]
    synced: float
    severed: float
    died: float


@dataclass
class History:
    """Any thread may add to it."""

    # By family, and then by key, field or job.
    operations: dict[str, dict[str, list[Operation]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    losses: list[Loss] = field(default_factory=list)
    tally: Counter = field(default_factory=Counter)  # by family and outcome

    def add(self, family: str, name: str, operation: Operation) -> None:
        self.operations[family][name].append(operation)
        self.tally[family, operation.outcome] += 1
