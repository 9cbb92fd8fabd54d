"""A paced client that moves to another proxy when its own fails it."""

import random
import threading
import time
from typing import Any, NamedTuple, Optional, Sequence

from harness import Client, Error
from harness.wire import Command, encode

from .history import NO_REPLY, History

TIMEOUT = 1.5


class Answer(NamedTuple):
    reply: Any
    start: float
    end: float


class Worker:
    PAUSE = 0.02

    def __init__(self, ports: Sequence[int], history: History, rng: random.Random) -> None:
        self.hangs_up = False  # Set it, and the next request is left without its replies.
        self.history = history
        self.rng = rng
        self._ports = ports
        self._client: Optional[Client] = None
        self._failed = False

    def step(self) -> None:
        raise NotImplementedError

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(self.rng.uniform(0, 2 * self.PAUSE) + 0.05 * self._failed):
            if self.rng.random() < 0.01:
                self.disconnect()
            try:
                self._client = self._client or Client(self.rng.choice(self._ports), timeout=TIMEOUT)
            except OSError:
                continue
            self.step()
        self.disconnect()

    def disconnect(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def exchange(self, commands: Sequence[Command]) -> list[Answer]:
        """A pipeline. Once a reply has failed to come, so do all others until the next step."""
        answers, start = [], time.monotonic()
        try:
            if self._client:
                self._client.send_raw(b"".join(encode(*command) for command in commands))
            if self.hangs_up:
                self.hangs_up = False
                self.disconnect()
            while self._client and len(answers) < len(commands):
                answers.append(Answer(self._client.read(), start, time.monotonic()))
        except OSError:
            self.disconnect()
        answers += [Answer(NO_REPLY, start, time.monotonic())] * (len(commands) - len(answers))
        self._failed = any(isinstance(answer.reply, Error) for answer in answers)
        return answers
