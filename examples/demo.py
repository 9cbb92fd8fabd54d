"""Packs a million keys on a private Redis while a client reads and writes them. Run `make demo`."""

import random
import sys
import time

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


def styled(code: int, text: str) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if sys.stdout.isatty() else text


def step(title: str) -> None:
    print(f"\n{styled(1, title)}", flush=True)


def say(text: str) -> None:
    print(f"  {text}", flush=True)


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


def demonstrate(redis: Redis, keyfold: Keyfold) -> bool:
    empty = settled_memory(redis)
    say(f"Redis {redis.info()['redis_version']} on {redis.address}")

    step(f"2. Load {KEYS:,} product keys")
    expected = dict(products(KEYS))
    load(redis.port, expected.items())
    key = next(iter(expected))
    say(f"such as {key.decode()} = {expected[key].decode()}")
    before = settled_memory(redis)

    step("3. Put keyfold in front")
    say(styled(36, f"$ keyfold serve --redis {redis.url}"))
    proxy = keyfold.serve(redis)
    say(f"listening on {proxy.address}")

    step("4. Pack, while a client reads and writes through the proxy")
    application = Application(expected)
    with Traffic((proxy, application)):
        say(styled(36, f"$ keyfold pack '{PATTERN}' --redis {redis.url} "
                       f"--allow-direct {CLIENT_NAME}"))
        start = time.monotonic()
        keyfold.pack(redis, PATTERN, stderr=sys.stderr.fileno())
        seconds = time.monotonic() - start
    say(f"packed in {seconds:.1f} s; Redis now holds {redis.must('DBSIZE'):,} keys")
    say(f"meanwhile {application.reads:,} reads and {application.writes:,} writes, "
        f"{application.wrong:,} of them wrong or failed")

    step("5. Read every value back through the proxy")
    with proxy.client() as client:
        say(f"GET {key.decode()} → {client.must('GET', key).decode()}")
        wrong = mismatches(client, expected.items())
    say(f"{KEYS - len(wrong):,} of {KEYS:,} are right")

    step("6. Memory")
    show_memory(empty, before, settled_memory(redis))
    return not wrong and not application.wrong


def main() -> int:
    step("1. Start a private Redis")
    with Redis() as redis, Keyfold() as keyfold:
        correct = demonstrate(redis, keyfold)
    print("\nThe proxy and Redis are stopped, and their files removed.")
    if not correct:
        print(styled(31, "Some replies were wrong."))
    return 0 if correct else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
