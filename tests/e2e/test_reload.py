"""SIGHUP takes new settings and certificates, and drops no connection."""

import shutil
import signal

import pytest

from harness import wait_until
from harness.packed import serve_packed, store, wait_for_blocked
from harness.system import frozen
from harness.wire import PONG, is_error

pytestmark = pytest.mark.threads


@pytest.fixture
def config(tmp_path):
    return tmp_path / "keyfold.ini"


def write(config, *lines):
    config.write_text("\n".join(["[keyfold]", *lines, ""]))


def hang_up(proxy, outcome):
    before = proxy.stderr.count(outcome)
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(lambda: proxy.stderr.count(outcome) > before, f"the proxy to log {outcome!r}")


def is_full(proxy):
    with proxy.client() as client:
        return is_error(client("PING"), "max number of clients")


def test_new_settings_apply_and_every_connection_lives_on(keyfold, redis, config):
    write(config, "timeout = 1m")
    proxy = serve_packed(keyfold, redis, config=config, threads=2)
    client, waiter, subscriber, queuer = (proxy.client() for _ in range(4))
    store(client, redis, {"k": 1})
    waiter.send("BLPOP", "queue", 0)
    subscriber.must("SUBSCRIBE", "news")
    queuer.pipeline([("WATCH", "k"), ("MULTI",), ("INCR", "k")])
    wait_for_blocked(redis, 1)

    write(config, "timeout = 1s", "max_clients = 2")
    hang_up(proxy, "reloaded")
    assert is_full(proxy)
    assert client.pipeline([("RPUSH", "queue", "x"), ("PUBLISH", "news", "x")]) == [1, 1]
    assert waiter.read() == [b"queue", b"x"]
    assert subscriber.read() == [b"message", b"news", b"x"]
    assert queuer("EXEC") == [2]
    with frozen(redis.process):
        assert is_error(client("GET", "k"), "ERR keyfold: ")


@pytest.mark.parametrize("line", ["timeout = soon", "nonsense = 1", "no equals sign",
                                  "timeout = ${KEYFOLD_TEST_UNSET}"])
def test_a_bad_file_changes_nothing(keyfold, redis, config, line):
    write(config, "max_clients = 1")
    proxy = keyfold.serve(redis, config=config)
    client = proxy.client()
    assert client("PING") == PONG
    write(config, "max_clients = 100", line)
    hang_up(proxy, "keeping the old settings")
    assert is_full(proxy) and client("GET", "k") is None


def test_flags_still_override_the_file(keyfold, redis, config):
    write(config)
    proxy = keyfold.serve(redis, config=config, max_clients=1)
    client = proxy.client()
    assert client("PING") == PONG
    write(config, "max_clients = 100")
    hang_up(proxy, "reloaded")
    assert is_full(proxy)


def test_certificates_are_replaced_and_a_broken_one_is_not(keyfold, redis, authority):
    def presented():
        with proxy.client(tls=authority.context()) as client:
            return client.socket.getpeercert()["subject"][0][0][1]

    live = authority.issue("first")
    proxy = keyfold.serve(redis, tls_cert=live.cert, tls_key=live.key, threads=2)
    early = proxy.client(tls=authority.context())
    assert presented() == "first"
    for source, target in zip(authority.issue("second"), live):
        shutil.copy(source, target)
    hang_up(proxy, "reloaded")
    assert [presented() for _ in range(4)] == ["second"] * 4
    live.cert.write_text("not a certificate")
    hang_up(proxy, "keeping the old settings")
    assert presented() == "second"
    assert early("GET", "k") is None
