"""Ports, waiting and child processes."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from typing import Callable, Iterator, TypeVar

HOST = "127.0.0.1"

T = TypeVar("T")

_reservations: list[socket.socket] = []


def free_port() -> int:
    """A loopback TCP port that stays this process's own, also while its server restarts.

    It lies below the ephemeral range, so no outgoing connection takes it. Holding the UDP port
    of the same number keeps other test workers away from it.
    """
    while True:
        address = (HOST, random.SystemRandom().randrange(12000, 32000))
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        if len(_reservations) > 256:
            _reservations.pop(0).close()
        return address[1]


def wait_until(condition: Callable[[], T], what: str = "", timeout: float = 20.0) -> T:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


@contextlib.contextmanager
def frozen(process: subprocess.Popen) -> Iterator[None]:
    """Stops a child for the duration of the block. Its sockets stay open and silent."""
    process.send_signal(signal.SIGSTOP)
    try:
        # Its threads run on until the signal has been delivered.
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        yield
    finally:
        process.send_signal(signal.SIGCONT)
