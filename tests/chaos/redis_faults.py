"""Faults of Redis. They come one at a time, but for a slot that is left open."""

import random
import time
from typing import Callable, Optional

from harness import Redis, key_slot, wait_until
from harness.system import frozen

from .history import History, Loss
from .keys import HASH, TAGS
from .shards import PATIENCE, Shards


class RedisFaults:
    def __init__(self, shards: Shards, history: History, rng: random.Random) -> None:
        self._shards = shards
        self._history = history
        self._rng = rng
        self._open: Optional[tuple[int, Redis]] = None
        self.kinds: dict[str, Callable[[], None]] = {
            "kill -9 of a primary, and restart": self.restart,
            "SIGSTOP of a node": self.freeze,
            "failover in good order": self.hand_over,
            "failover after kill -9": self.crash,
            "failover to a lagging replica": lambda: self.crash(lag=rng.uniform(0.05, 1.5)),
            "reshard": self.reshard,
            "reshard left half done": self.open_slot,
            "SCRIPT FLUSH": self.flush_scripts,
            "maxmemory": self.fill_memory,
            "MISCONF": self.fail_snapshot,
        }

    def heal(self) -> None:
        if self._open:
            self._shards.settle()
            self._shards.finish_move(*self._open)
            self._open = None
        self._shards.settle()

    def restart(self) -> None:
        primary = self._primary()
        primary.kill()
        primary.start()
        self._shards.settle()

    def freeze(self) -> None:
        with frozen(self._rng.choice(self._shards.primaries * 2 + self._shards.nodes).process):
            self._linger(1.5)

    def hand_over(self) -> None:
        self._shards.hand_over(self._settled_primary())

    def crash(self, lag: float = 0) -> None:
        primary = self._settled_primary()
        slots = self._shards.slots_of(primary)
        synced = self._shards.sever(primary)
        severed = time.monotonic()
        time.sleep(lag)
        primary.kill()
        self._history.losses.append(Loss(slots, synced, severed, time.monotonic()))
        self._linger(0.3)
        self._shards.succeed(primary)

    def reshard(self) -> None:
        for _ in range(3):
            self.open_slot()
            self._linger(0.1)
        self.heal()

    def open_slot(self) -> None:
        """Moves about half of the keys of a slot that is in use."""
        self.heal()
        shards, rng = self._shards, self._rng
        own = rng.choice(["kf:catalog:*", "kf:q:*", "kf:[hy]:*"])
        slot = key_slot(rng.choice(rng.choice([TAGS, TAGS, [HASH], shards.keys(own) or TAGS])))
        source = shards.slot_owner(slot)
        target = rng.choice([node for node in shards.primaries if node is not source])
        shards.begin_move(slot, target)
        self._open = slot, target
        keys = sorted(shards.keys_in_slot(slot))
        shards.migrate(slot, target, rng.sample(keys, (len(keys) + rng.randrange(2)) // 2))

    def flush_scripts(self) -> None:
        for primary in self._shards.primaries:
            primary.must("SCRIPT", "FLUSH")

    def fill_memory(self) -> None:
        primary = self._primary()
        # Either far beyond the limit, or so near it that only some writes are refused.
        used = int(primary.info("memory")["used_memory"])
        primary.must("CONFIG", "SET", "maxmemory", self._rng.choice([used // 2, used]))
        self._linger(0.6)
        primary.must("CONFIG", "SET", "maxmemory", 0)

    def fail_snapshot(self) -> None:
        primary = self._primary()
        obstacle = primary.directory / "dump.rdb"
        obstacle.unlink(missing_ok=True)
        obstacle.mkdir()
        primary.must("CONFIG", "SET", "save", "3600 1")

        def failed() -> bool:
            primary.call("BGSAVE")  # Refused while another child runs.
            return primary.info("persistence")["rdb_last_bgsave_status"] == "err"

        wait_until(failed, "a snapshot to fail", PATIENCE)
        self._linger(0.6)
        wait_until(lambda: primary.info("persistence")["rdb_bgsave_in_progress"] == "0",
                   "the snapshot to end", PATIENCE)
        primary.must("CONFIG", "SET", "save", "")
        obstacle.rmdir()
        wait_until(lambda: primary.call("BGSAVE") and
                   primary.info("persistence")["rdb_last_bgsave_status"] == "ok",
                   "a snapshot to succeed", PATIENCE)

    def _linger(self, longest: float) -> None:
        time.sleep(self._rng.uniform(longest / 10, longest))

    def _primary(self) -> Redis:
        return self._rng.choice(self._shards.primaries)

    def _settled_primary(self) -> Redis:
        """Redis 7.0 does not tell a replica of an open slot, and would itself lose keys in one."""
        self.heal()
        return self._primary()
