"""Seeded data sets, and a fast way to load them."""

import random
import subprocess
import tempfile
import time
import uuid
from typing import Iterable, Iterator

from .system import HOST

Item = tuple[bytes, bytes]


def products(count: int) -> Iterator[Item]:
    rng = random.Random(1)
    for _ in range(count):
        yield b"product:%032x" % rng.getrandbits(128), b"%d" % rng.randrange(10**9, 10**10)


def media(count: int) -> Iterator[Item]:
    rng = random.Random(2)
    for number in range(count):
        yield b"media:%d" % number, b"%d" % rng.randrange(10**7)


def sessions(count: int) -> Iterator[Item]:
    rng = random.Random(3)
    for _ in range(count):
        name = uuid.UUID(int=rng.getrandbits(128), version=4)
        yield f"sess:{name}".encode(), b"%040x" % rng.getrandbits(160)


def pipe(port: int, requests: Iterable[bytes]) -> float:
    """Writes encoded requests to a file, and returns the seconds `redis-cli --pipe` takes on it."""
    with tempfile.TemporaryFile() as file:
        file.writelines(requests)
        file.seek(0)
        start = time.monotonic()
        subprocess.run(["redis-cli", "-h", HOST, "-p", str(port), "--pipe"],
                       stdin=file, stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - start


def load(port: int, items: Iterable[Item]) -> float:
    request = b"*3\r\n$3\r\nSET\r\n$%d\r\n%b\r\n$%d\r\n%b\r\n"
    return pipe(port, (request % (len(key), key, len(value), value) for key, value in items))
