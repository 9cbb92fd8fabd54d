"""Sells a shop's stock from Redis, with SQLite behind it and a proxy that gets killed."""

import contextlib
import random
import sqlite3
from typing import Callable

from demo_output import claim, command, say, step
from harness import OK, Keyfold, Redis, wait_until

PRODUCTS = 100
UNITS = 1000
SALES = 20_000

# The triggers count row writes, so that the figure is SQLite's and not keyfold's.
SCHEMA = """
    CREATE TABLE stock (id INTEGER PRIMARY KEY, units INTEGER NOT NULL);
    CREATE TABLE writes (id INTEGER);
    CREATE TRIGGER inserted AFTER INSERT ON stock BEGIN INSERT INTO writes VALUES (new.id); END;
    CREATE TRIGGER updated AFTER UPDATE ON stock BEGIN INSERT INTO writes VALUES (new.id); END;
"""
RULE = """\
[persist stock]
match        = stock:*
database     = sqlite:{path}
table        = stock
value_column = units
on_delete    = delete
"""


def eventually(condition: Callable[[], bool]) -> bool:
    with contextlib.suppress(AssertionError):
        return wait_until(condition)
    return False


class Shop(contextlib.ExitStack):
    """A table, a proxy in front of it, and its own record of what the stock should be."""

    def __init__(self, redis: Redis, keyfold: Keyfold) -> None:
        super().__init__()
        self.redis = redis
        self.stock = dict.fromkeys(range(1, PRODUCTS + 1), UNITS)
        self._keyfold = keyfold
        self._rng = random.Random(0)
        path = redis.directory / "shop.db"
        self.config = redis.directory / "keyfold.ini"
        self.config.write_text(RULE.format(path=path))
        self.sql = sqlite3.connect(path, timeout=30, isolation_level=None)
        self.callback(self.sql.close)
        self.sql.executescript(SCHEMA)
        self.sql.executemany("INSERT INTO stock VALUES (?, ?)", self.stock.items())

    def serve(self) -> None:
        command(f"keyfold serve --config {self.config.name} --redis {self.redis.url}")
        self.proxy = self._keyfold.serve(self.redis, config=self.config)
        self.client = self.enter_context(self.proxy.client())

    def sell(self, count: int) -> bool:
        """Returns whether every reply was the stock that is left."""
        products, left = self._rng.choices(list(self.stock), k=count), []
        for product in products:
            self.stock[product] -= 1
            left.append(self.stock[product])
        return self.client.pipeline(("DECR", f"stock:{product}") for product in products) == left

    def stale_rows(self) -> int:
        return len(self.stock.items() - self.sql.execute("SELECT id, units FROM stock").fetchall())

    def row_writes(self) -> int:
        return self.sql.execute("SELECT count(*) FROM writes").fetchall()[0][0]


def open_shop(shop: Shop) -> list[bool]:
    step("Write-behind: tie keys to an SQLite table")
    for line in shop.config.read_text().splitlines():
        say(line)
    shop.serve()
    return [claim(not shop.redis.keys("stock:*") and not shop.stale_rows(),
                  f"{PRODUCTS} products have {UNITS:,} units each in SQLite, and no key in Redis")]


def sell_fast(shop: Shop) -> list[bool]:
    step(f"Sell {SALES:,} units with DECR")
    before = shop.row_writes()
    right = all([shop.sell(1000) for _ in range(SALES // 1000)])
    saved = eventually(lambda: not shop.stale_rows())
    writes = shop.row_writes() - before
    return [claim(right, "each key was loaded from its row, and every reply was right"),
            claim(saved, "the table has caught up"),
            claim(writes <= SALES // 10, f"{SALES:,} writes became {writes:,} row writes")]


def crash(shop: Shop) -> list[bool]:
    step("Sell 500 more, and kill the proxy before it saves them")
    right = shop.sell(500)
    command(f"kill -9 {shop.proxy.process.pid}")
    shop.proxy.kill()
    stale = shop.stale_rows()
    behind = claim(right and stale > 0, f"all were acknowledged, and {stale} rows are out of date")
    shop.serve()
    return [behind, claim(eventually(lambda: not shop.stale_rows()),
                          "the new proxy has saved them: no sale is lost")]


def read_through(shop: Shop) -> list[bool]:
    step("Read keys that have left Redis")
    call = shop.client.call
    gone = (call("SET", "stock:1", 7, "PX", 100) == OK
            and eventually(lambda: not shop.redis.must("EXISTS", "stock:1")))
    expired = [claim(gone, "SET stock:1 7 PX 100, and the key expires"),
               claim(call("GET", "stock:1") == b"7", "GET stock:1 → 7, from its row")]
    shop.sql.execute("UPDATE stock SET units = 5000 WHERE id = 2")
    say("UPDATE stock SET units = 5000 WHERE id = 2")
    return [*expired,
            claim(eventually(lambda: call("KF.EVICT", "stock:2") == 1), "KF.EVICT stock:2 → 1"),
            claim(call("DECR", "stock:2") == 4999, "DECR stock:2 → 4999")]


def play(redis: Redis, keyfold: Keyfold) -> bool:
    with Shop(redis, keyfold) as shop:
        return all(all(act(shop)) for act in (open_shop, sell_fast, crash, read_through))
