"""Fixtures. Everything is private to one test, and proxies end before their servers do."""

import contextlib
import signal

import pytest

from harness import Authority, Cluster, Keyfold, Redis, Sentinels
from harness.sql_fixtures import create_database, database, databases, site  # noqa: F401

# A shell has its background jobs ignore SIGINT, which the tools that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def servers():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_redis(servers):
    return lambda **config: servers.enter_context(Redis(**config))


@pytest.fixture
def start_cluster(servers):
    return lambda **config: servers.enter_context(Cluster(**config))


@pytest.fixture
def start_sentinels(servers):
    return lambda **config: servers.enter_context(Sentinels(**config))


@pytest.fixture
def redis(start_redis):
    return start_redis()


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()


@pytest.fixture(params=["redis", "cluster"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def keyfold(servers):
    with Keyfold() as runner:
        yield runner
        # pytest shows this for failed tests only.
        for process in runner.processes[-8:]:
            print(repr(process)[-4000:])


@pytest.fixture
def proxy(keyfold, redis):
    return keyfold.serve(redis)


@pytest.fixture
def client(proxy):
    with proxy.client() as connection:
        yield connection


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)
