"""Generators that follow the argument trees of COMMAND DOCS."""

from typing import Any, Callable, Iterator

from harness.wire import Argument

from .values import Draw

Generator = Callable[[Draw], list[Argument]]

# These make a stream's contents or a reply depend on the clock.
_CLOCK_TOKENS = {"*", "CLAIM", "IDLE", "TIME", "IDMP-DURATION"}

_STREAM_IDS = ("0", "1-1", "2-1", "3-1", "9-9")

# An argument is looked up by group and name, by name, and last by type.
_ARGUMENTS: dict[Any, Callable[[Draw], Argument]] = {
    "type key": Draw.key,
    "type string": Draw.member,
    "type integer": Draw.small,
    "type double": lambda draw: draw.one(0, 1, 2.5, -1, "1e3", "inf", "-inf", "(1"),
    "type pattern": lambda draw: draw.one("*", "a*", "[ab]"),
    "value": Draw.value,
    "seconds": lambda draw: draw.duration(1),
    "milliseconds": lambda draw: draw.duration(1000),
    "unix-time-seconds": lambda draw: draw.instant(1),
    "unix-time-milliseconds": lambda draw: draw.instant(1000),
    "timeout": lambda draw: draw.one(0.004, 0.004, 0.004, -1),
    "longitude": lambda draw: draw.one(13.36, 15.08, -0.1),
    "latitude": lambda draw: draw.one(38.11, 37.5, 51.5),
    "encoding": lambda draw: draw.one("u8", "i5", "i64", "u63"),
    "bit": lambda draw: draw.one(0, 1),
    "group": lambda draw: "readers",
    "groupname": lambda draw: "readers",
    "min-idle-time": lambda draw: 0,
    **{name: lambda draw: draw.one(1, 500) for name in ("radius", "width", "height")},
    **{("sorted-set", name): lambda draw: draw.one("-", "+", "[a", "(c", 0, 5)
       for name in ("min", "max")},
    **{(group, name): Draw.small
       for group in ("sorted-set", "array") for name in ("start", "stop", "end")},
    **{("stream", name): lambda draw: draw.one(*_STREAM_IDS)
       for name in ("id", "last-id", "lastid", "stream-id", "max-deleted-id", "threshold")},
    ("stream", "start"): lambda draw: draw.one("-", "1-1"),
    ("stream", "end"): lambda draw: draw.one("+", "2-1"),
    ("stream", "milliseconds"): lambda draw: 4,
    ("module", "start"): lambda draw: draw.one("-", "[a"),
    ("module", "end"): lambda draw: draw.one("+", "(c"),
    ("bitmap", "operation"): lambda draw: draw.one("AND", "OR", "XOR", "NOT"),
    ("bitmap", "offset"): lambda draw: draw.one(0, 7, 8, 100, 511, 512, 600),
    ("bitmap", "value"): lambda draw: draw.one(0, 1, 1, 200),
    ("hash", "increment"): Draw.integer,
    ("string", "integer"): Draw.integer,
}


def from_docs(docs: dict[str, Any], group: str) -> Generator:
    def generate(draw: Draw) -> list[Argument]:
        # All repeated arguments repeat equally often, which keeps NUMKEYS, WEIGHTS and IDs in step.
        width = draw.one(1, 1, 2, 3)
        return list(_sequence(draw, docs.get("arguments", []), group, width))

    return generate


def _sequence(draw: Draw, nodes: list[dict], group: str, width: int) -> Iterator[Argument]:
    for node in _usable(nodes):
        if "optional" not in node.get("flags", ()) or draw.chance(0.3):
            yield from _node(draw, node, group, width)


def _node(draw: Draw, node: dict, group: str, width: int) -> Iterator[Argument]:
    flags = node.get("flags", ())
    name = node["name"].lower()
    for index in range(width if "multiple" in flags else 1):
        if "token" in node and (index == 0 or "multiple_token" in flags):
            yield node["token"]
        if node["type"] == "block":
            yield from _sequence(draw, node["arguments"], group, width)
        elif node["type"] == "oneof":
            yield from _node(draw, draw.one(*_usable(node["arguments"])), group, width)
        elif name in ("numkeys", "numfields", "numids"):
            yield width
        elif node["type"] != "pure-token":
            names = ((group, name), name, f"type {node['type']}")
            if node["type"] == "double" and name in ("min", "max"):
                names = names[2:]
            yield next(_ARGUMENTS[each] for each in names if each in _ARGUMENTS)(draw)


def _usable(nodes: list[dict]) -> list[dict]:
    return [node for node in nodes if node.get("token") not in _CLOCK_TOKENS]
