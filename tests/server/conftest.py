import pytest

from tests.support.git import Work
from tests.support.server import UNHURRIED, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared: a test keeps to its own keys, and filters by them."""
    data = tmp_path_factory.mktemp("shared") / "data"
    with Server(data, "--contributor-repos", "--no-sync", **UNHURRIED) as running:
        yield running


@pytest.fixture
def client(server):
    with server.connect() as connected:
        yield connected


@pytest.fixture
def work(tmp_path):
    """A working copy with one commit."""
    copy = Work(tmp_path / "work")
    copy.commit("first")
    return copy


@pytest.fixture
def url(server, alice, work):
    """Alice's repository `demo`, pushed from `work`."""
    server.host_repository(alice, "demo", work)
    return server.clone_url(alice, "demo")
