"""pytest fixtures for SQL. A worker has at most one server of each kind; a test, new databases."""

import pytest

from .databases import KINDS, Databases


@pytest.fixture(scope="session")
def databases():
    with Databases() as each:
        yield each


@pytest.fixture
def create_database(databases, servers):
    return lambda kind: servers.enter_context(databases.create(kind))


@pytest.fixture(params=KINDS)
def database(request, create_database):
    return create_database(request.param)
