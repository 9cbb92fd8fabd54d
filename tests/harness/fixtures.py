r"""What a release has stored, kept as text in a folder of tests/fixtures.

    redis.txt       every key, as commands that `redis-cli < redis.txt` can also load
    database.sql    the SQLite database
    keyfold.ini     the rules; $FIXTURE_DATABASE is the database's file
    expected.json   what it all means. A character of a string stands for the byte of that number.
"""

import codecs
import contextlib
import json
import re
import sqlite3
from pathlib import Path
from typing import Any, Iterator

from .keyfold import ROOT
from .storage import direct
from .wire import Command, is_error, to_bytes

FIXTURES = ROOT / "tests" / "fixtures"

_WORD = re.compile(rb'''"((?:[^"\\]|\\.)*)"|'([^']*)'|(\S+)''')


def _quote(word: bytes) -> str:
    if re.fullmatch(rb"[\w:{}.-]+", word):
        return word.decode()
    if re.fullmatch(rb"[ -&(-[\]-~]*", word):
        return f"'{word.decode()}'"
    return '"%s"' % "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\'
                            else f"\\x{byte:02x}" for byte in word)


def _commands_for(node: Any, key: bytes) -> Iterator[Command]:
    kind = node.must("TYPE", key).text
    if kind == "string":
        yield "SET", key, node.must("GET", key)
    elif kind == "list":
        yield "RPUSH", key, *node.must("LRANGE", key, 0, -1)
    elif kind == "hash":
        words = node.must("HGETALL", key)
        yield from (("HSET", key, *pair) for pair in sorted(zip(words[::2], words[1::2])))
    else:
        words = node.must("ZRANGE", key, 0, -1, "WITHSCORES")
        yield from (("ZADD", key, *pair) for pair in zip(words[1::2], words[::2]))
    if (deadline := node.must("PEXPIRETIME", key)) > 0:
        yield "PEXPIREAT", key, deadline


def save(folder: Path, backend: Any, database: Path, expected: dict[str, Any]) -> None:
    with open(folder / "redis.txt", "w") as file:
        for key in sorted(backend.keys()):
            for command in _commands_for(backend.owner(key), key):
                print(*(_quote(to_bytes(word)) for word in command), file=file)
    with contextlib.closing(sqlite3.connect(database)) as connection:
        (folder / "database.sql").write_text("\n".join(connection.iterdump()) + "\n")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def stored_commands(folder: Path) -> list[list[bytes]]:
    return [[codecs.escape_decode(escaped)[0] + quoted + bare
             for escaped, quoted, bare in _WORD.findall(line)]
            for line in (folder / "redis.txt").read_bytes().splitlines()]


def load(folder: Path, backend: Any, database: Path) -> dict[str, Any]:
    """Returns expected.json."""
    assert not any(map(is_error, direct(backend, stored_commands(folder))))
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.executescript((folder / "database.sql").read_text())
    return json.loads((folder / "expected.json").read_text())


def raw(text: str) -> bytes:
    """The bytes for a string of expected.json."""
    return text.encode("latin-1")
