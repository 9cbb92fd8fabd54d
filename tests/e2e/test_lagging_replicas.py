"""A failover that takes back one node's part of a tool's work loses nothing older than that."""

import contextlib

import pytest

from chaos.shards import Shards
from harness import wait_until
from harness.packed import numbered
from harness.spread import KEY, Mover, store, tokens
from harness.wire import is_error


@pytest.fixture
def shards(servers):
    return servers.enter_context(Shards())


@contextlib.contextmanager
def lost_by(shards, primary):
    """What this primary does in the block is taken back at its end."""
    shards.sever(primary)
    yield
    primary.kill()
    shards.succeed(primary)


def run(keyfold, shards, verb, subject, **flags):
    if verb in ("pack", "spread"):
        flags["allow_direct"] = "*"
    return keyfold.run(shards, verb, subject, **flags)


def test_no_key_is_hidden(keyfold, shards):
    data = numbered(100, b"p:")
    with keyfold.serve(shards).client() as client:
        client.must("MSET", *(word for pair in data.items() for word in pair))
        for verb in ("pack", "unpack"):
            with lost_by(shards, shards.primaries[1]):
                tool = run(keyfold, shards, verb, "p:*", timeout="1s", status=None)
            wait_until(lambda: not is_error(client.call("MGET", *data)), "the proxy to follow")
            assert client.pipeline(("GET", key) for key in data) == list(data.values())
            assert tool.process.returncode == 1
            run(keyfold, shards, verb, "p:*")
    assert sorted(shards.keys()) == sorted(data)


def test_no_write_is_lost_with_the_mark_that_freezes_a_hash(keyfold, shards):
    mover = Mover(keyfold, shards, tokens(100))
    first = shards.slot_owner(0)

    def write(value):
        wait_until(lambda: not is_error(mover.client.call("HLEN", KEY)), "the proxy to follow")
        store(mover.client, dict.fromkeys(tokens(100), value))

    mover.step("spread", "spreading")
    with lost_by(shards, shards.owner(KEY)):
        first.must("CONFIG", "SET", "min-replicas-to-write", 9)
        assert "write the catalog" in mover.refusal("spread")
        first.must("CONFIG", "SET", "min-replicas-to-write", 0)
        write(b"during")
    write(b"after")
    mover.run("spread")
    mover.assert_spread(dict.fromkeys(tokens(100), b"after"))


def test_a_move_leaves_nothing_behind(keyfold, shards):
    data = tokens(100)
    mover = Mover(keyfold, shards, data)
    with lost_by(shards, shards.owner(KEY)):
        assert "is behind" in mover.refusal("spread", timeout="1s")
    mover.run("spread")
    assert shards.keys(KEY) == []
    mover.freeze("gather")
    mover.step("gather", "retired")
    with lost_by(shards, shards.primaries[0]):
        assert "is behind" in mover.refusal("gather", timeout="1s")
    mover.run("gather")
    mover.assert_gathered(data)
