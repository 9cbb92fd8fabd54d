"""Packs a million keys on a private Redis while a client reads and writes them."""

import random
import sys
import time

from demo_output import command, say, step, styled
from harness import OK, Client, Keyfold, Redis
from harness.datasets import load, products
from harness.memory import Memory, settled_memory
from harness.servers import CLIENT_NAME
from harness.storage import mismatches
from harness.traffic import Traffic

KEYS = 1_000_000
PATTERN = "product:*"
BAR_WIDTH = 40


class Application:
    """Reads and rewrites random products, and checks each reply against its own record."""

    def __init__(self, expected: dict[bytes, bytes]) -> None:
        self.reads = self.writes = self.wrong = 0
        self._expected = expected
        self._keys = list(expected)
        self._rng = random.Random(0)

    def __call__(self, client: Client) -> None:
        changes = {key: b"%d" % self._rng.randrange(10**9, 10**10)
                   for key in self._rng.choices(self._keys, k=5)}
        replies = client.pipeline(("SET", *change) for change in changes.items())
        self._expected.update(changes)
        keys = [*changes, *self._rng.choices(self._keys, k=20)]
        self.wrong += sum(reply != OK for reply in replies)
        self.wrong += len(mismatches(client, ((key, self._expected[key]) for key in keys)))
        self.writes += len(changes)
        self.reads += len(keys)


def compare(title: str, before: int, after: int) -> None:
    say(title)
    for label, size, colour, note in [("before", before, 33, ""),
                                      ("after", after, 32, f"  {after / before:.0%}")]:
        bar = "█" * round(BAR_WIDTH * size / max(before, after))
        say(f"  {label:7}{styled(colour, bar.ljust(BAR_WIDTH))} {size / 2**20:6.1f} MB{note}")


def show_memory(empty: Memory, before: Memory, after: Memory) -> None:
    compare("used_memory", before.used, after.used)
    compare("resident memory", before.resident, after.resident)
    say(f"{(before.used - empty.used) / KEYS:.0f} bytes a key before, "
        f"{(after.used - empty.used) / KEYS:.0f} after")


def play(redis: Redis, keyfold: Keyfold) -> bool:
    step("Start a private Redis")
    empty = settled_memory(redis)
    say(f"Redis {redis.info()['redis_version']} on {redis.address}")

    step(f"Load {KEYS:,} product keys")
    expected = dict(products(KEYS))
    load(redis.port, expected.items())
    key = next(iter(expected))
    say(f"such as {key.decode()} = {expected[key].decode()}")
    before = settled_memory(redis)

    step("Put keyfold in front")
    command(f"keyfold serve --redis {redis.url}")
    proxy = keyfold.serve(redis)
    say(f"listening on {proxy.address}")

    step("Pack, while a client reads and writes through the proxy")
    application = Application(expected)
    with Traffic((proxy, application)):
        command(f"keyfold pack '{PATTERN}' --redis {redis.url} --allow-direct {CLIENT_NAME}")
        start = time.monotonic()
        keyfold.pack(redis, PATTERN, stderr=sys.stderr.fileno())
        seconds = time.monotonic() - start
    say(f"packed in {seconds:.1f} s; Redis now holds {redis.must('DBSIZE'):,} keys")
    say(f"meanwhile {application.reads:,} reads and {application.writes:,} writes, "
        f"{application.wrong:,} of them wrong or failed")

    step("Read every value back through the proxy")
    with proxy.client() as client:
        say(f"GET {key.decode()} → {client.must('GET', key).decode()}")
        wrong = mismatches(client, expected.items())
    say(f"{KEYS - len(wrong):,} of {KEYS:,} are right")

    step("Memory")
    show_memory(empty, before, settled_memory(redis))
    return not wrong and not application.wrong
