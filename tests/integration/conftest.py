import uuid

import pytest
import quantd
from harness import Daemon


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """One daemon with default settings, shared by the tests that do not need their own."""
    with Daemon(tmp_path_factory.mktemp("data")) as running:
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
