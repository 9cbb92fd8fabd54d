"""Runs the binary that $KEYFOLD_BIN names.

Every run fails on a sanitizer report or an unexpected exit status. A `backend` is a URL, anything
with a `url`, or None for no `--redis` flag.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Optional, Union

from .servers import CLIENT_NAME
from .system import HOST, free_port, wait_until
from .wire import Client

ROOT = Path(__file__).resolve().parents[2]

# The exit status expected, or a choice of them. None is short for (0, 1).
Status = Union[int, tuple[int, ...], None]

_SANITIZER_REPORT = re.compile(r"\w+Sanitizer|: runtime error: ")


def binary() -> str:
    return os.path.abspath(os.environ.get("KEYFOLD_BIN", ROOT / "build" / "keyfold"))


class Tool:
    """One keyfold process. Its output goes to files, and can be read while it runs."""

    def __init__(self, directory: Path, arguments: list[str], env: dict[str, str],
                 stderr: Optional[int] = None) -> None:
        self.arguments = arguments
        self.started = time.monotonic()
        self.judged = False
        self._directory = Path(tempfile.mkdtemp(dir=directory))
        with open(self._directory / "out", "wb") as out, open(self._directory / "err", "wb") as err:
            self.process = subprocess.Popen(
                [binary(), *arguments], stdin=subprocess.DEVNULL, stdout=out, stderr=stderr or err,
                env={"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ, **env})

    def __repr__(self) -> str:
        return f"keyfold {' '.join(self.arguments)}\n{self.stdout}{self.stderr}"

    @property
    def stdout(self) -> str:
        return (self._directory / "out").read_bytes().decode(errors="replace")

    @property
    def stderr(self) -> str:
        return (self._directory / "err").read_bytes().decode(errors="replace")

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def wait(self, status: Status = 0, timeout: Optional[float] = None) -> "Tool":
        """Waits for the end and judges it."""
        try:
            actual = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"still running after {timeout} s: {self}") from None
        self.judged = True
        assert not _SANITIZER_REPORT.search(self.stderr), f"sanitizer report from {self}"
        expected = (status,) if isinstance(status, int) else status or (0, 1)
        assert actual in expected, f"status {actual} from {self}"
        return self

    def kill(self) -> None:
        """SIGKILL. Fails if the process had already ended badly."""
        self.process.kill()
        self.wait((0, -signal.SIGKILL, -signal.SIGINT))

    def stop(self) -> None:
        self.kill()


class Proxy(Tool):
    port: int

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def url(self) -> str:
        return f"redis://{self.address}"

    def client(self, **options: Any) -> Client:
        return Client(self.port, **options)

    def wait_for_log(self, pattern: str) -> re.Match:
        def search() -> Optional[re.Match]:
            running = self.running
            match = re.search(pattern, self.stderr)
            assert match or running, f"ended without logging {pattern!r}: {self}"
            return match

        return wait_until(search, f"the proxy to log {pattern!r}")

    def stop(self) -> None:
        """SIGTERM, so that the proxy drains and LeakSanitizer runs."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.wait(timeout=20)


class Keyfold(contextlib.ExitStack):
    """Starts keyfold processes, and on exit ends and judges those that nobody waited for.

    Keyword arguments become flags: `repack_idle="0s"` is `--repack-idle 0s`, True is a bare flag.
    """

    def __init__(self) -> None:
        super().__init__()
        self._directory = Path(tempfile.mkdtemp(prefix="keyfold-run-"))
        self.callback(shutil.rmtree, self._directory, ignore_errors=True)
        self.processes: list[Tool] = []
        # A run that is given no server must not fall back to somebody's real Redis.
        self._env = {"KEYFOLD_REDIS": f"redis://{HOST}:{free_port()}"}

    def start(self, backend: Any, *arguments: Any, env: Optional[dict[str, str]] = None,
              stderr: Optional[int] = None, kind: type = Tool, **flags: Any) -> Any:
        """Starts a subcommand in the background."""
        words = [str(argument) for argument in arguments]
        if backend is not None:
            flags["redis"] = getattr(backend, "url", backend)
        for name, value in flags.items():
            words += ["--" + name.replace("_", "-")] + ([] if value is True else [str(value)])
        tool = kind(self._directory, words, {**self._env, **(env or {})}, stderr)
        self.processes.append(tool)
        self.callback(lambda: tool.judged or tool.stop())
        return tool

    def run(self, backend: Any, *arguments: Any, status: Status = 0, **flags: Any) -> Tool:
        return self.start(backend, *arguments, **flags).wait(status)

    def report(self, backend: Any, *arguments: Any, **flags: Any) -> Any:
        """Runs a subcommand with --json and returns its document."""
        return self.run(backend, *arguments, json=True, **flags).json

    def serve(self, backend: Any, *arguments: Any, listen: Optional[str] = f"{HOST}:0",
              **flags: Any) -> Proxy:
        if listen:
            flags["listen"] = listen
        proxy = self.start(backend, "serve", *arguments, kind=Proxy, **flags)
        proxy.port = int(proxy.wait_for_log(r"listening on \S+:(\d+)\s")[1])
        return proxy

    def pack(self, backend: Any, pattern: str = "*", *arguments: Any, **flags: Any) -> Any:
        """Packs in spite of the harness's own direct connections, and returns the report."""
        return self.report(backend, "pack", pattern, *arguments, allow_direct=CLIENT_NAME, **flags)

    def start_pack(self, backend: Any, pattern: str = "*", *arguments: Any, **flags: Any) -> Tool:
        return self.start(backend, "pack", pattern, *arguments, allow_direct=CLIENT_NAME,
                          json=True, **flags)

    def unpack(self, backend: Any, pattern: str = "*", *arguments: Any, **flags: Any) -> Any:
        return self.report(backend, "unpack", pattern, *arguments, **flags)
