"""For tests that must know their keys are packed when a command meets them."""

import select
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Iterable, Mapping

from .keyfold import Keyfold, Proxy
from .system import HOST, free_port, wait_until
from .wire import OK, Argument, Client, Map, to_bytes


def serve_packed(keyfold: Keyfold, backend: Any, pattern: str = "*", **flags: Any) -> Proxy:
    keyfold.pack(backend, pattern)
    return keyfold.serve(backend, **flags)


def announced(keyfold: Keyfold, backend: Any, count: int) -> list[Proxy]:
    """Proxies for cluster-mode clients, once each knows the others."""
    addresses = [f"{HOST}:{free_port()}" for _ in range(count)]
    proxies = [keyfold.serve(backend, listen=address, announce=address) for address in addresses]
    wait_until(lambda: all(len(slot_ports(proxy)) == count for proxy in proxies),
               "the proxies to find each other")
    return proxies


def slot_ports(proxy: Proxy) -> list[int]:
    """The primary's port and then the replicas', from CLUSTER SLOTS."""
    with proxy.client() as client:
        (_, _, *nodes), = client.must("CLUSTER", "SLOTS")
    return [node[1] for node in nodes]


def assert_packed(backend: Any, keys: Iterable[Argument]) -> None:
    native = set(backend.keys()).intersection(map(to_bytes, keys))
    assert not native, f"not packed: {sorted(native)[:10]}"


def store(client: Client, backend: Any, values: Mapping[Any, Argument], *options: Argument) -> None:
    """Writes new keys through a proxy, and checks that they were packed."""
    replies = client.pipeline(("SET", key, value, *options) for key, value in values.items())
    assert replies == [OK] * len(values)
    assert_packed(backend, values)


def numbered(count: int, prefix: bytes = b"key:") -> dict[bytes, bytes]:
    return {b"%b%d" % (prefix, number): b"%d" % number for number in range(count)}


def scan(client: Client, *options: Argument,
         between_pages: Callable[[], Any] = lambda: None) -> set[bytes]:
    """A whole SCAN, holding cursors to the signed 64-bit decimals that clients parse."""
    keys, cursor = set(), 0
    while True:
        text, page = client.must("SCAN", cursor, *options)
        keys.update(page)
        cursor = int(text)
        assert 0 <= cursor < 2**63 and text == b"%d" % cursor
        if cursor == 0:
            return keys
        between_pages()


def fields(reply: Any) -> dict:
    """A map reply in either protocol."""
    return dict(reply.items if isinstance(reply, Map) else zip(reply[::2], reply[1::2]))


def total(backend: Any, section: str, name: str) -> int:
    """The sum of one INFO field over the primaries."""
    return sum(int(node.info(section)[name]) for node in backend.primaries)


def wait_for_blocked(backend: Any, count: int) -> None:
    wait_until(lambda: total(backend, "clients", "blocked_clients") == count,
               f"{count} blocked clients")


def has_input(client: Client, seconds: float) -> bool:
    return bool(select.select([client.socket], [], [], seconds)[0])


def in_parallel(*jobs: Callable[[], Any]) -> list:
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]
