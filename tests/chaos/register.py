"""What a key that holds a number must answer, and what a failover may do to it."""

from typing import Any, Iterator, NamedTuple, Optional

from .history import Operation, Outcome

Value = Optional[int]


class State(NamedTuple):
    value: Value = None
    # Values that a failover took from Redis, and that may come back until the next write.
    ghosts: frozenset = frozenset()
    # While the replica lags: the state that a failover will leave.
    replica: Optional["State"] = None


def execute(verb: str, argument: Any, value: Value) -> tuple[Value, Any]:
    """The new value, and the result."""
    if verb == "get":
        return value, value
    if verb == "set":
        return argument, True
    if verb == "setnx":
        return (argument, True) if value is None else (value, False)
    if verb == "swap":
        return argument, value
    if verb == "cas":
        return (argument[1], True) if value == argument[0] else (value, False)
    if verb == "incr":
        return (value or 0) + 1, (value or 0) + 1
    if verb == "del":
        return None, value is not None
    raise ValueError(verb)


def successors(state: State, operation: Operation, copied: bool) -> Iterator[State]:
    """The states that the operation can leave; none if its result is impossible.

    `copied` says that a value can outlive its node: in SQL, or at the other end of a move.
    """
    if operation.verb == "lag":
        yield state._replace(replica=state)
    elif operation.verb == "failover":
        if state.replica:
            yield state.replica
    else:
        for before in {state.value, *state.ghosts}:
            after, result = execute(operation.verb, operation.argument, before)
            if operation.outcome is Outcome.DONE and result != operation.result:
                continue
            replica = state.replica
            if replica and copied:
                replica = replica._replace(ghosts=replica.ghosts | {after})
            yield State(after, state.ghosts - {before} if after == before else frozenset(), replica)
