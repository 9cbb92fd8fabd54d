"""Whether one key's operations can be put in an order that explains every result.

The search goes through time, and keeps every *world* that is still possible: a state, and the open
operations that have already taken effect in it. When an operation returns, only the worlds in which
it can have taken effect remain. One whose outcome is unknown never returns.
"""

from collections import defaultdict, deque
from typing import Iterable, Optional

from .history import Loss, Operation, Outcome
from .register import State, successors

World = tuple[State, frozenset[Operation]]


def with_failovers(operations: Iterable[Operation], losses: Iterable[Loss]) -> list[Operation]:
    """By start. A loss is two steps: the replica's last moment, and the return to that moment."""
    steps = list(operations)
    for loss in losses:
        if any(step.start <= loss.died and
               (step.end >= loss.synced or step.outcome is Outcome.UNKNOWN) for step in steps):
            steps += [Operation("lag", None, "", loss.synced, loss.severed, via="Redis"),
                      Operation("failover", None, "", loss.died, loss.died, via="Redis")]
    return sorted(steps, key=lambda step: step.start)


def first_impossible(steps: list[Operation], copied: bool = False) -> Optional[Operation]:
    """The first operation to return a result that no order explains. The key starts absent."""
    events = [(step.start, False, step) for step in steps if step.outcome is Outcome.DONE or
              (step.outcome is Outcome.UNKNOWN and step.verb != "get")]
    events += [(step.end, True, step) for step in steps if step.outcome is Outcome.DONE]
    worlds: list[World] = [(State(), frozenset())]
    pending: set[Operation] = set()
    for _, returns, step in sorted(events, key=lambda event: event[:2]):
        if not returns:
            pending.add(step)
            continue
        worlds = _after_return(worlds, pending, step, copied)
        pending.remove(step)
        if not worlds:
            return step
    return None


def _after_return(worlds: list[World], pending: set[Operation], returning: Operation,
                  copied: bool) -> list[World]:
    certain = {step for step in pending if step.outcome is Outcome.DONE}
    seen: dict[World, list[frozenset]] = defaultdict(list)
    queue, remaining = deque(worlds), []
    while queue:
        state, taken = queue.popleft()
        # Of two worlds that are otherwise alike, that with more unknown writes to spare will do.
        alike = seen[state, taken & certain]
        if any(other <= taken for other in alike):
            continue
        alike.append(taken)
        if returning in taken:
            remaining.append((state, taken - {returning}))
            continue
        for step in pending - taken:
            if step.after not in certain or step.after in taken:
                queue += ((after, taken | {step}) for after in successors(state, step, copied))
    return sorted(remaining, key=lambda world: len(world[1]))
