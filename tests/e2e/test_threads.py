"""All of a proxy's threads at work at once, through reloads, changes of rules and a shutdown."""

import contextlib
import itertools
import signal
import urllib.request

import pytest

from harness import wait_until
from harness.persisted import SOON
from harness.queues import Queue
from harness.servers import CLIENT_NAME
from harness.spread import store, tokens
from harness.sql_fixtures import on
from harness.storage import assert_serves, fill
from harness.system import HOST
from harness.traffic import Incrementer, Traffic, totals

pytestmark = pytest.mark.threads

THREADS = 3
PACKED = [b"p:%d" % number for number in range(40)]
ITEMS = [b"item:%d" % number for number in range(40)]
numbers = itertools.count()


def use_slow_paths(client):
    number = next(numbers)
    client.must("SET", f"p:brief{number}", "v", "PX", 5)
    client.must("APPEND", f"p:long{number % 9}", "x")
    digest = client.must("SCRIPT", "LOAD", f"redis.call('GET', KEYS[1]) return {number}")
    assert client.must("EVALSHA", digest, 1, PACKED[0]) == number
    assert client.must("GET", f"item:absent{number}") is None
    client.must("HINCRBY", "devices", "id1", 1)


def use_a_queue(client):
    queue = Queue(client)
    queue.fill([b"%d" % next(numbers)])
    for job in queue.claim("BLOCK", 20):
        assert queue.ack([job]) == 1


class Visitor:
    """A step with a new client, on whichever thread is next, which another client ends."""

    def __init__(self, proxy):
        self._proxy = proxy

    def __call__(self, client):
        name = b"visitor%d" % next(numbers)
        with self._proxy.client(name=name, protocol=3) as visitor:
            number = visitor.must("CLIENT", "ID")
            visitor.must("SUBSCRIBE", name)
            client.must("PUBLISH", name, "hello")
            assert visitor.read().items[2] == b"hello"
            visitor.send("BLPOP", name, 0)
            wait_until(lambda: client.must("CLIENT", "UNBLOCK", number), "the visitor to block")
            visitor.read()
            assert name in client.must("CLIENT", "LIST") and client.must("INFO")
            assert client.must("CLIENT", "KILL", "ID", number) == 1
            assert visitor.read_until_closed() == []


def scrape(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url + "/metrics") as response:
        assert b"keyfold_clients" in response.read()


@on("sqlite/standalone")
def test_every_thread_at_once(site, keyfold):
    backend = site.backend
    fill(backend, ((key, 0) for key in PACKED))
    proxy = site.rule(delay=SOON).serve(threads=THREADS, metrics=f"{HOST}:0", repack_idle="0s")
    url = proxy.wait_for_log(r"metrics at (http://[^/]+)")[1]
    with proxy.client() as client:
        store(client, tokens(100))
    counters = [Incrementer(PACKED + ITEMS, seed) for seed in range(2)]
    steps = [*counters, *[use_slow_paths, use_a_queue, Visitor(proxy)] * 2, lambda _: scrape(url)]

    with Traffic(*((proxy, step) for step in steps)) as traffic:
        for reloads, words in enumerate([("pack", "p:*"), ("spread", "devices")]):
            keyfold.run(backend, *words, allow_direct=CLIENT_NAME)
            proxy.process.send_signal(signal.SIGHUP)
            wait_until(lambda: proxy.stderr.count("reloaded") > reloads, "the reload")
            traffic.advance(5)
    expected = {key: count for key, count in totals(PACKED + ITEMS, *counters).items()
                if count != b"0"}
    assert_serves(proxy, expected)
    site.wait_for_rows({key[5:].decode(): expected[key] for key in ITEMS if key in expected})

    with contextlib.ExitStack() as stack:
        for number in range(2 * THREADS):
            client = stack.enter_context(proxy.client())
            client.must("INCR", ITEMS[number])
            client.send("GET", f"item:last{number}")
            client.send(*[("KF.CLAIM", "idle", "BLOCK", 0), ("SUBSCRIBE", "news")][number % 2])
        proxy.stop()
