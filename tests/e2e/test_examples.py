"""The programs in examples/, and the one in the queues' manual, as people would copy them."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import redis as redis_py

from harness import wait_until
from harness.keyfold import ROOT

INTERPRETERS = {"py": sys.executable, "mjs": "node"}


@pytest.mark.parametrize("scheduler, worker", [("py", "mjs"), ("mjs", "py")])
def test_push_scheduler_and_worker(keyfold, redis, tmp_path, scheduler, worker):
    (tmp_path / "node_modules").symlink_to(ROOT / "tests" / "clients" / "node_modules")
    config, sent = tmp_path / "keyfold.ini", tmp_path / "sent"
    config.write_text("[queue push]\nbackoff = 1ms\nattempts = 2\n")
    proxy = keyfold.serve(redis, config=config)
    client = proxy.client()
    options = {"env": {**os.environ, "KEYFOLD_URL": proxy.url}, "text": True}

    def program(name, suffix):
        return INTERPRETERS[suffix], shutil.copy(ROOT / "examples" / f"{name}.{suffix}", tmp_path)

    def ask(*words):
        return subprocess.check_output([*program("push_scheduler", scheduler), *words], **options)

    assert ask("schedule", "order-1", "3600", "phone", "packed") == "scheduled\n"
    assert ask("schedule", "order-1", "0.05", "phone", "shipped") == "replaced\n"
    assert ask("schedule", "order-2", "0", "tablet", "unwanted") == "scheduled\n"
    assert ask("cancel", "order-2") == "cancelled\n"
    client.must("KF.SCHEDULE", "push", "broken", "IN", 0, "not JSON")

    with sent.open("w") as out, subprocess.Popen(program("push_worker", worker), stdout=out,
                                                 stderr=subprocess.PIPE, **options) as process:
        try:
            wait_until(lambda: client.must("KF.STATS", "push") == [
                b"waiting", 0, b"due", 0, b"claimed", 0, b"dead", 1], "the worker to finish")
        finally:
            process.kill()
        assert re.findall(r"broken failed on attempt (\d)", process.stderr.read()) == ["1", "2"]
    assert sent.read_text() == "order-1 to phone: shipped\n"
    assert b"delivered" in client.must("KF.PEEK", "push", "order-1")


def test_copying_a_sorted_set_keeps_changes_made_meanwhile(proxy, client):
    later = 4_000_000_000_000
    for job in ("kept", "cancelled", "moved"):
        client.must("ZADD", "push:due", later, job)
        client.must("HSET", "push:tokens", job, "token")
    changes = {b"cancelled": [("ZREM", "push:due", "cancelled"),
                              ("KF.CANCEL", "push", "cancelled")],
               b"moved": [("ZADD", "push:due", later + 1, "moved"),
                          ("KF.SCHEDULE", "push", "moved", "AT", later + 1, "token")]}

    class Overtaken(redis_py.Redis):
        """The application changes a job between the loop's read and its write."""

        def execute_command(self, *words, **options):
            if words[0] == "KF.SCHEDULE":
                for change in changes.pop(words[2], []):
                    client.must(*change)
            return super().execute_command(*words, **options)

    manual = (ROOT / "docs" / "queues.md").read_text()
    loop = re.search(r"## Moving from a sorted set.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    exec(loop, {"client": Overtaken.from_url(proxy.url)})
    assert not changes
    assert client.must("KF.PEEK", "push", "cancelled") == []
    assert later in client.must("KF.PEEK", "push", "kept")
    assert later + 1 in client.must("KF.PEEK", "push", "moved")
