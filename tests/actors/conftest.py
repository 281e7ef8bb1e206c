import logging
from contextlib import ExitStack, contextmanager

import pytest

from purgatorio import (
    Cancel,
    Explain,
    GetQueue,
    HuntEnded,
    Origin,
    RepoAddress,
    Settings,
    SubmitEvent,
)
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import Quarantine
from purgatorio.messages.requests import BeginPush, FinishPush
from purgatorio.nostr.nip34.push import RefUpdate
from purgatorio.store.database import reading
from purgatorio.store.records import is_served
from purgatorio.testing import FrozenSystem

HERE = "here.example"


class Engine(FrozenSystem):
    """The public test kit, with shorthand."""

    @property
    def data(self):
        return DataDirectory(self.settings.data)

    @property
    def core(self):
        """For tests that something is forgotten, which no message can show."""
        return self.system._wiring.purgatory.actor._actor_weakref()

    def submit(self, *events, origin=Origin.FILE):
        return [self.ask(SubmitEvent(event, origin)) for event in events][-1]

    def publish(self, *events):
        return self.submit(*events, origin=Origin.CLIENT)

    def want(self, owner, identifier, *urls, offered=False):
        """Announce a repository and hold a state for it. Returns the state and its commit."""
        commit = self.fetcher.commit(identifier)
        for url in urls if offered else ():
            self.fetcher.offer(url, commit)
        state = owner.state(identifier, commit)
        self.submit(owner.announce(identifier, *urls), state)
        return state, commit

    def host(self, owner, identifier, **announcement):
        """Serve a repository that lists us, with one commit, which is returned."""
        commit = self.fetcher.commit(identifier)
        self.publish(listing_us(owner, identifier, **announcement), owner.state(identifier, commit))
        self.push(owner, identifier, {"refs/heads/main": commit})
        return commit

    def begin_push(self, repo, refs):
        updates = tuple(RefUpdate(*item) for item in refs.items())
        on_disk = self.data.repository(repo)
        return self.ask(
            BeginPush(repo, updates, tuple(on_disk.refs().items()) if on_disk.exists() else ())
        )

    def finish_push(self, repo, permit):
        quarantine = Quarantine(self.system.settings, repo, permit.limit_setting)
        commits = [change.new for change in permit.changes if not change.deletes]
        quarantine.receive([self.fetcher.pack(*commits)], Cancel())
        self.ask(FinishPush(permit.id, quarantine))

    def push(self, owner, identifier, refs, contributor=False):
        repo = RepoAddress(owner.pubkey, identifier, contributor)
        self.finish_push(repo, self.begin_push(repo, refs))

    def repository(self, owner, identifier):
        return self.data.repository(RepoAddress(owner.pubkey, identifier))

    def refs(self, owner, identifier):
        return self.repository(owner, identifier).refs()

    def is_served(self, event):
        with reading(self.data.database) as database:
            return is_served(database, event.id)

    def is_held(self, event):
        return bool(self.ask(Explain(event.id)))

    def entry(self, identifier):
        return next((e for e in self.ask(GetQueue()) if e.identifier == identifier), None)

    def told(self, kind):
        return [notice for notice in self.notices if isinstance(notice, kind)]

    def hunts(self, identifier):
        return [ended.complete for ended in self.told(HuntEnded) if ended.identifier == identifier]

    def urls(self):
        return [call.url for call in self.fetcher.calls]

    def times(self, url=None):
        """When fetches began, in seconds since the start."""
        calls = [call for call in self.fetcher.calls if url in (None, call.url)]
        return [round(call.at - 1893456000, 3) for call in calls]


def listing_us(owner, identifier, *clone, **more):
    return owner.announce(
        identifier, f"https://{HERE}/x.git", *clone, relays=[f"wss://{HERE}"], **more
    )


@contextmanager
def unwritable(file):
    """A file of a repository is replaced by way of its lock, so a folder there stops even root."""
    (lock := file.with_suffix(".lock")).mkdir()
    yield
    lock.rmdir()


@pytest.fixture
def start(tmp_path, caplog, request):
    """Starts an engine under frozen time. A logged traceback fails the test."""
    with ExitStack() as stack:

        def start(**settings):
            defaults = {"data": tmp_path / "data", "domain": HERE, "fetch_workers": 8}
            return stack.enter_context(Engine(Settings(**defaults | settings)))

        yield start
    if "expect_traceback" not in request.fixturenames:
        records = caplog.get_records("call")
        assert not [r for r in records if r.exc_info and r.levelno >= logging.ERROR], caplog.text


@pytest.fixture
def expect_traceback():
    """Ask for this in a test that makes a handler fail on purpose."""


@pytest.fixture
def engine(start):
    return start()
