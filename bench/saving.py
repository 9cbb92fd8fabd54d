"""What write-behind is measured by. Each function takes a Saver that has not been entered."""

import contextlib
import itertools
import math
import signal
import time
from typing import NamedTuple

from harness import OK, Client, wait_until
from harness.datasets import pipe
from harness.memory import settled_memory
from harness.wire import encode
from listener import PREFIX
from probe import Probe, p99
from savers import TABLE, Persist, Saver, value_of

DAY = 86400
QUIET = 4  # seconds of probing with nothing going on
EARLY = 0.5  # seconds before the first TTL, at which no row may have been saved


def sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.time()))


def write_expiring(saver: Saver, count: int, over: float) -> float:
    """Stores objects whose TTLs fall evenly `over` some seconds, and returns when the first does.

    That is at least a second away. A trial with some of them tells how long writing takes.
    """
    trial, start = count // 10, time.time()
    saver.write(itertools.repeat(start + DAY, trial))
    first = time.time() + 1.5 * (time.time() - start) * count / trial + 2
    saver.write(first + over * number / count for number in range(count))
    assert time.time() < first - 1, "writing took far longer than its trial: is the host busy?"
    return first


def wait_unsaved(saver: Saver, first: float) -> None:
    sleep_until(first - EARLY)
    assert not saver.rows(), "objects were saved before their TTLs fell"


def lost(saver: Saver, count: int) -> int:
    """Objects expire over 4 s, and for one of those seconds the worker is dead."""
    with saver:
        saver.start()
        first = write_expiring(saver, count, over=4)
        wait_unsaved(saver, first)
        sleep_until(first + 1.5)
        saver.kill()
        time.sleep(1)
        saver.start()
        sleep_until(first + 4)
        saver.wait_for_rows(count)
        return count - saver.right_rows(count)


def takeover_seconds(saver: Persist, count: int, fault: signal.Signals) -> float:
    """From a fault of the proxy that wrote some objects, and that patrols, to their last row."""
    with saver:
        saver.start()
        victim, port = saver.process, saver.port
        saver.start()
        saver.port = port
        time.sleep(2)
        saver.write(itertools.repeat(time.time() + DAY, count))
        victim.send_signal(fault)
        start = time.time()
        assert saver.rows() < count, "the objects were saved before the fault"
        wait_until(lambda: time.sleep(0.1) or saver.rows() == count, "the takeover", timeout=60)
        return time.time() - start


def dirty_bytes(saver: Saver, count: int, size: int) -> float:
    with saver:
        saver.start()
        empty = settled_memory(saver.redis)
        saver.write(itertools.repeat(time.time() + DAY, count), size)
        full = settled_memory(saver.redis)
        assert not saver.rows(), "objects were saved before they were weighed"
        return (full.used - empty.used) / count


class Rates(NamedTuple):
    drained: float
    one_by_one: float


def upserts_a_second(saver: Saver, seconds: float) -> float:
    """One prepared statement, and so one commit, for each row."""
    with contextlib.closing(saver.database.connect()) as connection, connection.cursor() as cursor:
        cursor.execute(TABLE.format("singles"))
        cursor.execute("PREPARE upsert AS INSERT INTO singles VALUES ($1, $2)"
                       " ON CONFLICT (id) DO UPDATE SET value = excluded.value")
        count, start = 0, time.time()
        while (elapsed := time.time() - start) < seconds:
            cursor.execute("EXECUTE upsert (%s, %s)", (str(count), value_of(count)))
            count += 1
        return count / elapsed


def rates(saver: Saver, count: int) -> Rates:
    """The backlog grows while PostgreSQL is stopped, and the clock runs from when it is back."""
    with saver:
        one_by_one = upserts_a_second(saver, seconds=2)
        saver.start()
        saver.database.stop()
        saver.write(itertools.repeat(time.time() + DAY, count))
        saver.database.start()
        start, head_start = time.time(), saver.rows()
        seconds = saver.wait_for_rows(count) - start
        assert saver.right_rows(count) == count, "the backlog was not saved"
        return Rates((count - head_start) / seconds, one_by_one)


class Expiry(NamedTuple):
    saved: int
    seconds: float  # from the first TTL to the last row
    quiet_p99: float
    busy_p99: float  # from just before the first TTL to the last row


def mass_expiry(saver: Saver, count: int) -> Expiry:
    """Quiet is before the objects are written: merely watching over them must not flatter it."""
    with saver:
        saver.start()
        with Probe(saver.port) as quiet:
            time.sleep(QUIET)
        first = write_expiring(saver, count, over=1)
        with Probe(saver.port) as busy:
            wait_unsaved(saver, first)
            sleep_until(first + 1)
            end = saver.wait_for_rows(count)
        return Expiry(saver.right_rows(count), end - first,
                      quiet.p99(), busy.p99(first - EARLY, end))


class Lag(NamedTuple):
    p99: float  # infinite if more than 1% never came
    saved: int


def lag(saver: Saver, count: int, residents: int, ttl: float, patience: float) -> Lag:
    """From sending a write until a query sees its row. There are five writes every 20 ms."""
    with saver:
        pipe(saver.redis.port, (encode("SET", b"%bold%d" % (PREFIX, number), number, "EX", DAY)
                                for number in range(residents)))
        saver.start()
        sent: list[float] = []
        seen: dict[int, float] = {}
        with Client(saver.port) as client:
            while len(seen) < count and (len(sent) < count or time.time() < sent[-1] + patience):
                now = time.time()
                for number in range(len(sent), min(len(sent) + 5, count)):
                    sent.append(time.time())
                    replies = client.pipeline(saver.commands(number, value_of(number), now + ttl))
                    assert set(replies) == {OK}, replies
                (ids,), = saver.database.query("SELECT array_agg(id::int) FROM objects")
                seen.update(dict.fromkeys(set(ids or ()) - seen.keys(), time.time()))
                sleep_until(now + 0.02)
        return Lag(p99(seen.get(number, math.inf) - sent[number] for number in range(count)),
                   saver.right_rows(count))
