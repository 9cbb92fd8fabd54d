"""Persisted keys answer random commands as plain Redis does, wherever they are at the time.

$KEYFOLD_TEST_SEED and $KEYFOLD_TEST_ROUNDS choose another run, or a longer one.
"""

import os
import random

import pytest

from harness.packed import fields
from harness.persisted import SOON
from harness.sql_fixtures import on
from harness.wire import is_error

SEED = os.environ.get("KEYFOLD_TEST_SEED", "1")
ROUNDS = max(900, int(os.environ.get("KEYFOLD_TEST_ROUNDS", 0)))

STRINGS = [f"item:{{t}}{number}" for number in range(4)]
HASHES = [f"stock:{{t}}{number}" for number in range(3)]
COLUMNS = ["a", "b", "c"]
CHOICES = {
    "$": [*STRINGS, "plain:{t}"], "#": HASHES, "?": [*STRINGS, *HASHES, "plain:{t}"],
    "f": COLUMNS, "n": [0, 1, 2, -1, 7, 30, "x"], "b": [0, 1],
    "i": [1, -3, 2**53 + 1, 2**63 - 1, "x"], "r": ["0.5", "-1e3", "nan"],
    "v": ["", "0", "7", "007", "-5", "1.5", "text", b"\0\xff", "한😀", 2**63 - 2, "v" * 100],
    "t": [4_000_000_000, 4_000_000_001, 4_100_000_000], "c": ["NX", "XX", "GT", "LT"],
}
TEMPLATES = [line.split() for line in """
    GET ?; SET $ v; SET $ v NX; SET $ v XX GET; SET $ v KEEPTTL; SET $ v EXAT t; SET $ v NX EXAT t;
    SET $ v v; SETNX $ v; GETSET $ v; GETDEL $; GETEX $ EXAT t; GETEX $ PERSIST; MGET ? ? ?;
    MSET $ v $ v; MSETNX $ v $ v; APPEND $ v; STRLEN ?; INCR $; DECR $; INCRBY $ i; DECRBY $ i;
    INCRBYFLOAT $ r; GETRANGE $ n n; SETRANGE $ n v; SETBIT $ n b; GETBIT $ n; BITCOUNT $;
    BITPOS $ b; BITOP XOR $ $ $; BITOP NOT $ $; BITFIELD $ INCRBY i16 n n GET u8 0; LCS $ $;
    RENAME $ $; RENAMENX $ $; COPY $ $; COPY $ $ REPLACE; DEL ?; DEL ? ?; UNLINK ?; EXISTS ? ?;
    TYPE ?; TOUCH ? ?; EXPIREAT ? t; EXPIREAT ? t c; PERSIST ?; EXPIRETIME ?; PEXPIRETIME ?;
    HSET # f v; HSET # f v f v; HSET # f; HMSET # f v; HSETNX # f v; HGET ? f; HMGET # f f;
    HDEL # f; HDEL # f f; HLEN #; HEXISTS # f; HSTRLEN # f; HINCRBY # f i; HINCRBYFLOAT # f r;
    HGETALL #""".split(";")]


def draw(rng):
    return [rng.choice(CHOICES.get(word, [word])) for word in rng.choice(TEMPLATES)]


def comparable(command, reply):
    """A loaded hash has its fields in the order of the columns."""
    return fields(reply) if command[0] == "HGETALL" and not is_error(reply) else reply


def run(client, commands):
    if len(commands) == 1:
        return [comparable(commands[0], client(*commands[0]))]
    replies = client.pipeline([["MULTI"], *commands, ["EXEC"]])[-1]
    return replies if is_error(replies) else list(map(comparable, commands, replies))


def assert_rows_match(site, plain):
    strings = {key[5:]: plain("GET", key) for key in STRINGS}
    assert site.saved() == {row: value for row, value in strings.items() if value is not None}
    hashes = {key[6:]: tuple(plain("HMGET", key, *COLUMNS)) for key in HASHES}
    assert site.rows("stock", *COLUMNS) == {
        row: cells for row, cells in hashes.items() if cells != (None,) * len(COLUMNS)}


def compare(site, start_redis, protocol):
    site.rule(delay=SOON).rule("stock", type="hash", columns=", ".join(COLUMNS), delay=SOON)
    client, reference = site.client(protocol=protocol), start_redis()
    plain = reference.client(protocol=protocol)
    rng = random.Random(f"{SEED} {protocol} {site.database.kind}")
    history, evictions = [], 0
    for number in range(1, ROUNDS + 1):
        commands = [draw(rng) for _ in range(rng.choice([1] * 8 + [2, 4]))]
        history.append(commands)
        assert run(client, commands) == run(plain, commands), (SEED, history[-12:])
        victims = [rng.choice(STRINGS + HASHES)]
        if number % 300 == 0:
            assert_rows_match(site, reference.admin)
            victims = STRINGS + HASHES
        for key in victims:
            if client.must("KF.EVICT", key) == 1:
                plain.must("PERSIST", key)
                history.append(("KF.EVICT", key))
                evictions += 1
    assert evictions > ROUNDS / 300


@on("postgresql/cluster")
def test_random_commands(site, start_redis):
    compare(site, start_redis, protocol=2)


@pytest.mark.storage
@on("sqlite/standalone")
def test_random_commands_in_resp3(site, start_redis):
    compare(site, start_redis, protocol=3)
