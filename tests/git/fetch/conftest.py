from contextlib import ExitStack, closing

import pytest

from purgatorio import Cancel, FetchRequest, RepoAddress, Settings
from purgatorio.cli.demo.host import GitHost
from purgatorio.git.directory import DataDirectory
from purgatorio.git.fetch.fetcher import HttpFetcher
from purgatorio.git.quarantine import Quarantine
from purgatorio.guard import resolve
from tests.support.git import Work

REPO = RepoAddress("a" * 64, "odd: name")


class Transfer:
    def __init__(self, quarantine, haves):
        self.quarantine = quarantine
        self.cancel = Cancel()
        self.received = 0
        self.haves = lambda: list(haves)
        self.present = quarantine.present

    def progress(self, received):
        self.received += received

    def receive_pack(self, pack):
        self.quarantine.receive(pack, self.cancel)


class Client:
    """The real fetcher and quarantine, without actors."""

    def __init__(self, settings, resolver):
        self.settings = settings
        self.fetcher = HttpFetcher(settings, resolver)
        self.data = DataDirectory(settings.data)
        self.data.root.mkdir(exist_ok=True)
        self.data.reset_scratch()
        self.repository = self.data.ensure(REPO)

    def close(self):
        self.fetcher.close()

    def turn(self, url, *wants, memo=None, haves=()):
        self.transfer = Transfer(Quarantine(self.settings, REPO), haves)
        outcome = self.fetcher.fetch(FetchRequest(url, REPO, wants, memo), self.transfer)
        self.transfer.quarantine.publish()
        return outcome

    def has(self, *oids):
        return self.repository.present(oids) == set(oids)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(tmp_path, stack):
    def connect(resolver=resolve, **settings):
        defaults = {"data": tmp_path / "data", "allow_private_hosts": True}
        return stack.enter_context(closing(Client(Settings(**defaults | settings), resolver)))

    return connect


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path / "work")


@pytest.fixture
def serve(stack, work):
    """Starts a host for `work`. Its `requests` lists what it was asked, its `clone` is the URL."""

    def serve(quirk=None, address="127.0.0.2"):
        def observe(exchange):
            host.requests.append(exchange)
            host.log.append(f"{exchange.command} {exchange.path}")
            return quirk and quirk(exchange)

        host = GitHost(address, observe)
        host.requests, host.log = [], []
        host.clone = host.add("repo.git", work.git_dir)
        return stack.enter_context(host)

    return serve
