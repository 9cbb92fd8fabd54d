"""GETs a second: packed keys through keyfold, plain keys through twemproxy, and Redis alone."""

import contextlib
import csv
import shutil
import socket
import subprocess
from typing import Iterator

from harness import Client, Keyfold, Redis, free_port, wait_until
from harness.datasets import Item, load, products
from harness.storage import mismatches
from harness.system import HOST

CLIENTS = 50
PIPELINE = 16

# redis-benchmark fills in 12 decimal digits. With these 20 in front, a key has 32 hex digits.
PREFIX = "product:5f3a9c0e7b1d4a8f6c2e"


def items(count: int) -> Iterator[Item]:
    for number, (_, value) in enumerate(products(count)):
        yield f"{PREFIX}{number:012}".encode(), value


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def twemproxy(redis: Redis) -> Iterator[int]:
    """The port of a twemproxy in front of `redis`, with default settings."""
    port = free_port()
    config = redis.directory / "nutcracker.yml"
    config.write_text(f"pool:\n  listen: {HOST}:{port}\n  redis: true\n"
                      f"  servers:\n    - {redis.address}:1\n")
    with subprocess.Popen([shutil.which("nutcracker") or "/usr/sbin/nutcracker", "-c", config,
                           "-o", redis.directory / "nutcracker.log",
                           "-p", redis.directory / "nutcracker.pid",
                           "-a", HOST, "-s", str(free_port())]) as process:
        try:
            wait_until(lambda: accepts(port), "twemproxy to listen")
            yield port
        finally:
            process.kill()


def gets_a_second(port: int, keys: int, requests: int) -> float:
    output = subprocess.run(
        ["redis-benchmark", "-h", HOST, "-p", str(port), "-c", str(CLIENTS), "-P", str(PIPELINE),
         "-r", str(keys), "-n", str(requests), "--csv", "GET", f"{PREFIX}__rand_int__"],
        capture_output=True, text=True, check=True).stdout
    return float(next(csv.DictReader(output.splitlines()))["rps"])


def measure(keys: int, rounds: int) -> dict[str, list[float]]:
    """Each contender's rates. They take turns, so that a noisy minute hurts all of them alike."""
    with Redis() as plain, Redis() as packed, twemproxy(plain) as rival, Keyfold() as keyfold:
        for redis in (plain, packed):
            load(redis.port, items(keys))
        assert keyfold.pack(packed, "product:*")["moved"] == keys
        ports = {"keyfold": keyfold.serve(packed, threads=1).port, "twemproxy": rival,
                 "direct": plain.port}
        for port in ports.values():
            with Client(port) as client:
                assert not mismatches(client, items(min(keys, 10_000)))
            gets_a_second(port, keys, requests=keys // 4)
        rates: dict[str, list[float]] = {name: [] for name in ports}
        for _ in range(rounds):
            for name, port in ports.items():
                rates[name].append(gets_a_second(port, keys, requests=2 * keys))
        return rates
