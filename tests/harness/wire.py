"""A RESP2 and RESP3 client that converts nothing: replies are equal only if their types are.

    $3 abc  bytes       +OK  Simple     $-1  None          %  Map    ,  Double
    :1      int         -ERR Error      *-1  NULL_ARRAY    ~  Set    #  Boolean
    *2 ...  list        =    Verbatim   _    NULL          >  Push   (  BigNumber

An error is a reply like any other. Only `Client.must` raises on one.
"""

import enum
import socket
import ssl
from dataclasses import dataclass
from typing import Any, Iterable, Optional, Sequence, Union

from .system import HOST

Argument = Union[bytes, str, int, float]
Command = Sequence[Argument]


@dataclass(frozen=True)
class _Line:
    text: str


class Simple(_Line):
    pass


class Error(_Line):
    pass


class Double(_Line):
    pass


class Boolean(_Line):
    pass


class BigNumber(_Line):
    pass


class Verbatim(_Line):
    """`text` starts with the format, as in `txt:`."""


@dataclass(frozen=True)
class _Aggregate:
    items: list


class Map(_Aggregate):
    """`items` holds (key, value) pairs in the order received."""


class Set(_Aggregate):
    pass


class Push(_Aggregate):
    pass


class Null(enum.Enum):
    RESP3 = "_"
    ARRAY = "*-1"


NULL = Null.RESP3
NULL_ARRAY = Null.ARRAY
OK = Simple("OK")
PONG = Simple("PONG")
QUEUED = Simple("QUEUED")

_LINES = {b"+": Simple, b"-": Error, b",": Double, b"#": Boolean, b"(": BigNumber}
_BLOBS = {b"=": Verbatim, b"!": Error}
_SEQUENCES = {b"*": list, b"~": Set, b">": Push}


class ReplyError(Exception):
    pass


def is_error(reply: Any, *fragments: str) -> bool:
    """Whether `reply` is an error whose text holds every fragment."""
    return isinstance(reply, Error) and all(fragment in reply.text for fragment in fragments)


def to_bytes(argument: Argument) -> bytes:
    return argument if isinstance(argument, bytes) else str(argument).encode()


def encode(*command: Argument) -> bytes:
    parts = [b"$%d\r\n%b\r\n" % (len(part), part) for part in map(to_bytes, command)]
    return b"*%d\r\n%b" % (len(parts), b"".join(parts))


class Client:
    """One connection. It sends nothing but what `password`, `protocol`, `db` and `name` ask for."""

    def __init__(self, port: int, *, user: str = "default", password: Optional[str] = None,
                 protocol: int = 2, db: int = 0, name: Optional[str] = None,
                 tls: Optional[ssl.SSLContext] = None, timeout: float = 30.0) -> None:
        self.socket = socket.create_connection((HOST, port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=HOST)
        self._input = self.socket.makefile("rb")
        if password is not None:
            self.must("AUTH", user, password)
        if name:
            self.must("CLIENT", "SETNAME", name)
        if protocol != 2:
            self.must("HELLO", protocol)
        if db:
            self.must("SELECT", db)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._input.close()
        self.socket.close()

    def call(self, *command: Argument) -> Any:
        self.send(*command)
        return self.read()

    __call__ = call

    def must(self, *command: Argument) -> Any:
        reply = self.call(*command)
        if isinstance(reply, Error):
            raise ReplyError(f"{command[:4]}: {reply.text}")
        return reply

    def pipeline(self, commands: Iterable[Command]) -> list:
        """Sends every command before it reads the first reply."""
        requests = [encode(*command) for command in commands]
        self.send_raw(b"".join(requests))
        return [self.read() for _ in requests]

    def send(self, *command: Argument) -> None:
        self.send_raw(encode(*command))

    def send_raw(self, data: bytes) -> None:
        self.socket.sendall(data)

    def read(self) -> Any:
        """The next reply or push. Raises ConnectionError if the peer has closed."""
        line = self._input.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError(f"connection closed after {line!r}")
        kind, rest = line[:1], line[1:-2]
        if kind == b"$":
            return None if rest == b"-1" else self._read_blob(int(rest))
        if kind == b":":
            return int(rest)
        if kind in _LINES:
            return _LINES[kind](rest.decode("latin-1"))
        if line == b"*-1\r\n":
            return NULL_ARRAY
        if kind in _SEQUENCES:
            return _SEQUENCES[kind]([self.read() for _ in range(int(rest))])
        if kind == b"%":
            return Map([(self.read(), self.read()) for _ in range(int(rest))])
        if kind in _BLOBS:
            return _BLOBS[kind](self._read_blob(int(rest)).decode("latin-1"))
        if line == b"_\r\n":
            return NULL
        raise ValueError(f"not a RESP reply: {line!r}")

    def read_until_closed(self) -> list:
        replies = []
        try:
            while True:
                replies.append(self.read())
        except ConnectionError:
            return replies

    def _read_blob(self, length: int) -> bytes:
        data = self._input.read(length + 2)
        if len(data) < length + 2:
            raise ConnectionError("connection closed inside a reply")
        if not data.endswith(b"\r\n"):
            raise ValueError(f"a string of {length} bytes ends in {data[-2:]!r}")
        return data[:-2]
