import uuid

import pytest
import quantd
from harness import Daemon
from postgres import Postgres


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """One daemon with default settings, shared by the tests that do not need their own."""
    with Daemon(tmp_path_factory.mktemp("data")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    """A server that tests may stop, if they start it again."""
    with Postgres() as server:
        yield server


@pytest.fixture
def url(postgres):
    """Of an empty database."""
    with postgres.database() as created:
        yield created


def empty_store(request, engine):
    """Yields the flags that a daemon on a new directory needs for it."""
    if engine == "sqlite":
        yield []
    else:
        with request.getfixturevalue("postgres").database() as created:
            yield ["--database", created]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def engine(request):
    return request.param


store = pytest.fixture(empty_store, name="store")
module_store = pytest.fixture(empty_store, name="module_store", scope="module")


@pytest.fixture(scope="module")
def daemon_on_each_store(tmp_path_factory, module_store):
    with Daemon(tmp_path_factory.mktemp("data"), *module_store) as running:
        yield running


@pytest.fixture
def name():
    """A model name that no other test uses."""
    return f"model-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def client(daemon):
    """The Python client, for that daemon."""
    with quantd.Client(daemon.url) as connected:
        yield connected
