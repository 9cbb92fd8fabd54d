"""What is looked at once the faults are over and the clients have stopped."""

import json
import time
from typing import Any

from harness import Client, Proxy, wait_until
from harness.wire import to_bytes

from .fleet import QUEUE, TABLE
from .history import History, Operation
from .key_client import read, result_of
from .keys import FAMILIES, PERSISTED
from .shards import PATIENCE, Shards
from .verdict import SQL


def await_empty_queue(proxy: Proxy) -> None:
    with proxy.client() as client:
        def empty() -> bool:
            reply = client.call("KF.STATS", QUEUE)
            return isinstance(reply, list) and not any(reply[1::2])

        wait_until(empty, "the queue to empty", PATIENCE)


def await_saving(shards: Shards) -> None:
    """By the proxies themselves, with no `keyfold flush`."""
    wait_until(lambda: not shards.keys("kf:w:*"), "every key to be saved", PATIENCE)


def read_every_key(client: Client, history: History) -> None:
    for family in FAMILIES:
        unread = set(history.operations[family.name])

        def read_the_rest() -> bool:
            keys, start = list(unread), time.monotonic()
            for key, reply in zip(keys, client.pipeline(read(family, key).command for key in keys)):
                if reply is None or isinstance(reply, bytes):
                    unread.remove(key)
                    history.add(family.name, key, Operation(
                        "get", None, result_of("get", reply), start, time.monotonic(), via="last"))
            return not unread

        wait_until(read_the_rest, f"every {family.name} key to be readable", PATIENCE)


def read_every_row(database: Any, history: History) -> None:
    """A row counts as one more read of its key."""
    rows = {f"{PERSISTED.name}:{to_bytes(name).decode()}": result_of("get", to_bytes(value))
            for name, value in database.query(f'SELECT id, value FROM "{TABLE}"')}
    now = time.monotonic()
    for key in {*rows, *history.operations[PERSISTED.name]}:
        history.add(PERSISTED.name, key, Operation("get", None, rows.get(key), now, now, via=SQL))


def queue_partitions(shards: Shards) -> list[int]:
    key = shards.keys("kf:catalog:*")[0]
    rules = json.loads(shards.owner(key).must("GET", key))["rules"]
    return next(rule["slots"] for rule in rules if rule["kind"] == "queues")
