"""The wire in front of one node, on which replies can be cut short and replication lost."""

import contextlib
import random
import socket
import threading
from dataclasses import dataclass
from typing import Optional

from harness.system import HOST, free_port


@dataclass
class _Link:
    client: socket.socket
    server: socket.socket
    replicates: bool = False


class Relay(contextlib.AbstractContextManager):
    def __init__(self, target_port: int) -> None:
        self.port = free_port()
        self.severed = False  # While set, nothing reaches a replica.
        self.cutter: Optional[random.Random] = None  # While set, it picks replies to cut.
        self.cuts = 0
        self._target = (HOST, target_port)
        self._listener = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(client, server)
            requests = threading.Thread(target=self._pass_requests, args=(link,), daemon=True)
            requests.start()
            self._pass_replies(link)
            requests.join()

    def _pass_requests(self, link: _Link) -> None:
        with contextlib.suppress(OSError):
            while data := link.client.recv(1 << 16):
                link.replicates = link.replicates or b"\r\nREPLCONF\r\n" in data
                link.server.sendall(data)
        with contextlib.suppress(OSError):
            link.server.shutdown(socket.SHUT_WR)

    def _pass_replies(self, link: _Link) -> None:
        with contextlib.suppress(OSError):
            while data := link.server.recv(1 << 16):
                cutter = self.cutter
                if cutter and not link.replicates and cutter.random() < 0.2:
                    self.cuts += 1
                    link.client.sendall(data[:cutter.randrange(len(data))])
                    break
                if not (link.replicates and self.severed):
                    link.client.sendall(data)
        for end in (link.client, link.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
