"""A hash on its way to being spread and gathered, stopped at any step by killing the tool."""

import itertools
import json
import string
from typing import Any, Iterator, Optional

from .keyfold import Keyfold, Tool
from .servers import CLIENT_NAME, key_slot
from .storage import CATALOGS, direct
from .system import frozen, wait_until
from .wire import Client

KEY = b"devices"
PARTITIONS = "kf:h:*"
MARKS = "kf:[xy]:*"


def tokens(count: int) -> dict[bytes, bytes]:
    return {b"id%d" % number: b"%d" % number for number in range(count)}


def store(client: Client, data: dict[bytes, bytes], key: bytes = KEY) -> None:
    client.must("HSET", key, *itertools.chain(*data.items()))


def contents(client: Client, key: bytes = KEY) -> dict[bytes, bytes]:
    words = client.must("HGETALL", key)
    assert len(set(words[::2])) == len(words) // 2 == client.must("HLEN", key)
    return dict(zip(words[::2], words[1::2]))


def scan_fields(client: Client, cursor: bytes = b"0") -> Iterator[tuple[bytes, bytes]]:
    """Pairs, from the cursor to the end."""
    while True:
        cursor, page = client.must("HSCAN", KEY, cursor, "COUNT", 50)
        yield from zip(page[::2], page[1::2])
        if cursor == b"0":
            return


def tag_of(slot: int) -> str:
    alphabet = string.digits + string.ascii_uppercase + string.ascii_lowercase
    tags = map("".join, itertools.product(alphabet, repeat=3))
    return next(tag for tag in tags if key_slot(tag) == slot)


class Mover:
    """Two proxies and the tools. A step ends where the tool waits for the second proxy."""

    def __init__(self, keyfold: Keyfold, backend: Any, data: dict[bytes, bytes]) -> None:
        self.keyfold = keyfold
        self.backend = backend
        self.proxy = keyfold.serve(backend)
        self.other = keyfold.serve(backend)
        self.client = self.proxy.client()
        if data:
            store(self.client, data)

    def start(self, verb: str, **flags: Any) -> Tool:
        return self.keyfold.start(self.backend, verb, KEY.decode(), allow_direct=CLIENT_NAME,
                                  json=True, **flags)

    def run(self, verb: str, **flags: Any) -> Any:
        return self.start(verb, **flags).wait().json

    def refusal(self, verb: str, **flags: Any) -> str:
        return self.start(verb, **flags).wait(1).json["error"]

    @property
    def catalog(self) -> dict[str, Any]:
        texts = direct(self.backend, (("GET", key) for key in self.backend.keys(CATALOGS)))
        return max((json.loads(text) for text in texts if text), key=lambda copy: copy["epoch"],
                   default={"epoch": 0, "rules": []})

    @property
    def rule(self) -> dict[str, Any]:
        return next((rule for rule in self.catalog["rules"] if rule["kind"] == "spread"), {})

    @property
    def phase(self) -> Optional[str]:
        rule = self.rule
        return rule["state"] + ", frozen" * rule.get("frozen", False) if rule else None

    def step(self, verb: str, phase: str) -> None:
        """Runs the tool until it has published `phase`, and kills it."""
        self._await_proxies()
        with frozen(self.other.process):
            tool = self.start(verb)
            wait_until(lambda: self.phase == phase or not tool.running, f"the phase {phase!r}")
            tool.kill()
        assert self.phase == phase, tool
        self._await_proxies()

    def freeze(self, verb: str) -> None:
        """From rest to where the copy is about to begin."""
        self.step(verb, f"{verb}ing")
        self.step(verb, f"{verb}ing, frozen")

    def start_copying(self, verb: str, rate: int = 20) -> Tool:
        """Returns once a few more fields have arrived."""
        goal = self._arrived() + 5
        tool = self.start(verb, rate=rate)
        wait_until(lambda: self._arrived() >= goal or not tool.running, "fields to arrive")
        assert tool.running, tool
        return tool

    def mark_frozen(self) -> None:
        """As by a tool that was killed while freezing: the key, or every other partition."""
        if self.phase == "spreading":
            marks = [f"kf:x:{{{tag_of(key_slot(KEY))}}}:{self.rule['id']}".encode()]
        else:
            marks = [b"kf:y" + key[4:] for key in sorted(self.backend.keys(PARTITIONS))[::2]]
        direct(self.backend, (("HSET", key, "frozen", "") for key in marks))

    def shares(self) -> list[int]:
        """The fields in each primary's partitions."""
        return [sum(node.admin.pipeline(("HLEN", key) for key in node.keys(PARTITIONS)))
                for node in self.backend.primaries]

    def assert_spread(self, data: dict[bytes, bytes]) -> None:
        assert self.phase == "spread"
        assert contents(self.client) == data
        assert sum(self.shares()) == len(data)
        assert self.backend.keys(MARKS) + self.backend.keys(KEY) == []

    def assert_gathered(self, data: dict[bytes, bytes]) -> None:
        assert self.backend.keys() == [KEY]
        assert contents(self.backend.owner(KEY).admin) == contents(self.client) == data

    def _arrived(self) -> int:
        marks = self.backend.keys(MARKS)
        counts = direct(self.backend, (("HGET", key, "arrived") for key in marks))
        return sum(int(count or 0) for count in counts)

    def _await_proxies(self) -> None:
        suffix = f".{self.catalog['epoch']}"
        wait_until(lambda: all(client["name"].endswith(suffix)
                               for node in self.backend.primaries for client in node.clients()
                               if "@" in client["name"]), "the proxies to follow")
