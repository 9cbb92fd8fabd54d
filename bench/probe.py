"""The latency that a bystander sees: one GET a millisecond, from a process of its own."""

import array
import gc
import math
import multiprocessing
import socket
import time
from multiprocessing.connection import Connection
from typing import Iterable

from harness import Client
from harness.wire import encode

INTERVAL = 0.001
KEY = "bystander"
VALUE = b"0123456789"


def p99(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(0.99 * len(ordered)) - 1]


def _run(port: int, parent: Connection) -> None:
    gc.disable()
    request, reply = encode("GET", KEY), b"$%d\r\n%b\r\n" % (len(VALUE), VALUE)
    sent, answered = array.array("d"), array.array("d")
    with Client(port) as client:
        client.must("SET", KEY, VALUE)
        connection = client.socket
        connection.setblocking(True)
        while not parent.poll():
            sent.append(time.time())
            connection.send(request)
            received = connection.recv(len(reply), socket.MSG_WAITALL)
            answered.append(time.time())
            assert received == reply, received
            time.sleep(max(0.0, sent[-1] + INTERVAL - time.time()))
    parent.send((sent, answered))


class Probe:
    """Probes for the length of a `with` block. Afterwards `p99` describes any part of that time."""

    def __init__(self, port: int) -> None:
        self._port = port

    def __enter__(self) -> "Probe":
        self._child, parent = multiprocessing.Pipe()
        self._process = multiprocessing.Process(target=_run, args=(self._port, parent), daemon=True)
        with parent:
            self._process.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._child:
            self._child.send("stop")
            self._samples = list(zip(*self._child.recv()))
        self._process.join()

    def p99(self, start: float = 0, end: float = math.inf) -> float:
        """A slow reply also counts for each request that it kept from being sent."""
        return p99(answered - sent - missed * INTERVAL
                   for sent, answered in self._samples if start <= answered and sent <= end
                   for missed in range(max(1, int((answered - sent) / INTERVAL))))
