"""`keyfold queue`."""

import json
import os
import threading

import pytest

from harness.queues import HOUR, PAST, Queue, as_dict

JOBS = [{"id": f"작업-{n}", "payload": "p" * n, "at": f"2040-01-31T09:30:0{n}.000Z"}
        for n in range(3)]
CLEAN = "".join(json.dumps(job, ensure_ascii=False) + "\n" for job in JOBS)


def exported(keyfold, backend, name="q"):
    lines = keyfold.run(backend, "queue", "export", name).stdout.splitlines()
    return sorted(map(json.loads, lines), key=str)


def test_reading_makes_no_queue(keyfold, redis):
    assert keyfold.report(redis, "queue", "list") == {"queues": []}
    assert keyfold.report(redis, "queue", "stats", "q")["waiting"] == 0
    assert keyfold.report(redis, "queue", "cancel", "q", "a", status=1)["cancelled"] == 0
    assert exported(keyfold, redis) == [] and redis.keys() == []


def test_add_list_stats_and_cancel(keyfold, backend):
    def run(*arguments, **flags):
        return keyfold.report(backend, "queue", *arguments, **flags)

    assert run("add", "q", "c", "third", "--at", "2040-01-31T09:30+09:00")["result"] == 1
    assert run("add", "q", "b", "\x1b[2J", "--in", "1h30m")["outcome"] == "scheduled"
    assert run("add", "q", "a", "first", "--at", PAST)["outcome"] == "scheduled"
    assert run("add", "q", "a", "other", "--in", "1d", "--nx")["outcome"] == "kept"
    jobs = run("list", "q")["jobs"]
    assert [job["id"] for job in jobs] == ["a", "b", "c"]
    assert jobs[2]["at"] == "2040-01-31T00:30:00.000Z"
    assert run("list", "q", limit=2) == {"name": "q", "matched": 3, "jobs": jobs[:2]}
    assert run("list", "q", state="due")["jobs"] == jobs[:1]
    assert "\x1b" not in keyfold.run(backend, "queue", "list", "q").stdout
    [stats] = run("stats")["queues"]
    assert (stats["waiting"], stats["due"], sum(n["jobs"] for n in stats["nodes"])) == (3, 1, 3)

    with keyfold.serve(backend).client() as client:
        assert [job.payload for job in Queue(client).claim("COUNT", 9)] == [b"first"]
    assert "claimed" in run("add", "q", "a", "again", "--in", "0", status=1)["error"]
    outcomes = [job["outcome"] for job in run("cancel", "q", "a", "b", "z", status=1)["jobs"]]
    assert outcomes == ["claimed", "cancelled", "unknown"]
    assert run("cancel", "q", "c")["cancelled"] == 1


@pytest.mark.parametrize("time, cause", [
    ("2040-01-31T09:30:00", "no time zone"), ("2040-02-30T09:30:00Z", "no date"),
    ("2000000000", "not seconds"), ("soon", "neither a duration"),
])
def test_a_wrong_time_is_named(keyfold, time, cause):
    assert cause in keyfold.run(None, "queue", "add", "q", "a", "p", at=time, status=2).stderr


def test_export_and_import_keep_every_job_and_the_dead_revive(keyfold, cluster, redis, tmp_path):
    (tmp_path / "once.ini").write_text("[queue q]\nattempts = 1\n")
    with keyfold.serve(cluster, config=tmp_path / "once.ini").client() as client:
        queue = Queue(client)
        queue.fill([b"dead-1", b"dead-2"])
        for job in queue.take(2):
            assert queue("RETRY", job.receipt) == 1
        queue.fill([b"\xff\x00id", *(b"job-%d" % n for n in range(3000))], "IN", HOUR)
    path = tmp_path / "jobs.jsonl"
    assert keyfold.report(cluster, "queue", "export", "q", path) == {"exported": 3003}
    assert keyfold.report(redis, "queue", "import", "q", path)["scheduled"] == 3003
    assert exported(keyfold, redis) == sorted(map(json.loads, path.open()), key=str)

    with keyfold.serve(redis).client() as client:
        queue = Queue(client)
        assert as_dict(queue("PEEK", b"\xff\x00id"))["payload"] == b"\xff\x00id"
        assert as_dict(queue("STATS")) == {"waiting": 3001, "due": 0, "claimed": 0, "dead": 2}
        assert keyfold.report(redis, "queue", "revive", "q", "dead-1")["revived"] == 1
        assert keyfold.report(redis, "queue", "revive", "q", "--all") == {"revived": 1}
        assert {(job.id, job.attempt) for job in queue.take(2)} == {(b"dead-1", 1), (b"dead-2", 1)}


def test_a_file_reads_the_same_however_it_was_saved(keyfold, redis, tmp_path):
    variants = [CLEAN, CLEAN.replace("\n", "\r\n"), "\ufeff" + CLEAN, CLEAN.rstrip(),
                "\n \t" + CLEAN.replace("\n", " \n\n\t"), CLEAN.replace(", ", "," + " " * 100_000)]
    for number, text in enumerate(variants):
        (tmp_path / "jobs").write_bytes(text.encode())
        keyfold.run(redis, "queue", "import", f"q{number}", tmp_path / "jobs")
        assert exported(keyfold, redis, f"q{number}") == [
            {**job, "state": "waiting", "attempt": 0} for job in JOBS]


@pytest.mark.parametrize("line, cause", [
    (b'{"id": "a", "payload": "p"', "not valid JSON"),
    (b'{"id": "a", "payload": "p"}', 'needs "at" or "in"'),
    (b'{"id": "a", "payload": "p", "at": 2000000000}', "not seconds"),
    (b'{"id": "a", "paylaod": "p", "in": "1s"}', 'unknown member "paylaod"'),
    ('{"id": "a"}'.encode("utf-16"), "UTF-16"),
])
def test_a_file_with_a_bad_line_changes_nothing(keyfold, redis, tmp_path, line, cause):
    path = tmp_path / "jobs"
    path.write_bytes(CLEAN.encode() + b"\n" + line + b"\n" + CLEAN.encode())
    error = keyfold.run(redis, "queue", "import", "q", path, status=1).stderr
    assert f"{path}, line 5: " in error and cause in error and "nothing was imported" in error
    assert redis.keys() == []


def test_a_pipe_says_how_far_it_was_applied(keyfold, redis, tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    text = CLEAN + 'nonsense\n{"id": "late", "payload": "p", "in": "1s"}\n'
    threading.Thread(target=path.write_bytes, args=[text.encode()], daemon=True).start()
    report = keyfold.report(redis, "queue", "import", "q", path, status=1)
    assert "line 4: not a JSON object" in report["error"]
    assert "lines 1 to 3 were applied" in report["error"]
    assert [job["id"] for job in exported(keyfold, redis)] == [job["id"] for job in JOBS]


def test_a_failed_export_leaves_the_earlier_one(keyfold, redis, tmp_path):
    path = tmp_path / "jobs"
    keyfold.run(redis, "queue", "add", "q", "a", "p", "--in", "1h")
    keyfold.run(redis, "queue", "export", "q", path)
    earlier = path.read_text()
    redis.must("SET", *redis.keys("kf:q:*:j:q"), "not a hash")
    assert "not written" in keyfold.run(redis, "queue", "export", "q", path, status=1).stderr
    assert earlier and path.read_text() == earlier and list(tmp_path.iterdir()) == [path]
