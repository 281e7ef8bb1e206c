import asyncio
import threading
from contextlib import ExitStack

import pytest

from purgatorio.actors.system import System
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.requests import ServeStateless, SubmitEvent
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.peers.backoff import Waits
from purgatorio.peers.sync import PeerSync
from purgatorio.settings import Settings
from purgatorio.store.database import reading
from purgatorio.store.records import departures, is_served
from tests.peers.relay import OddRelay
from tests.support.events import Author
from tests.support.server import wait_for


class Follower:
    """An engine with sync, whose loop runs in a thread."""

    def __init__(self, stack, data):
        self.owner, self.operator = Author(), Author()
        self.options = {}
        """For `PeerSync`."""
        self._stack, self._data = stack, data

    def relay(self, *arguments, **options):
        return self._stack.enter_context(OddRelay(*arguments, **options))

    def wait_less(self, **seconds):
        self.options["waits"] = Waits(**seconds)

    def start(self, *relays, **settings):
        """Serve the repository `repo`, which names these relays."""
        settings = {"allow_private_hosts": True, **settings}
        self.system = self._stack.enter_context(System(Settings(data=self._data, **settings)))
        self.announce(*relays)
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        self._stack.callback(self._loop.close)
        self._stack.callback(thread.join)
        self._stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self._sync = self._call(PeerSync(self.system, self.operator, **self.options).__aenter__())
        self._stack.callback(lambda: self._call(self._sync.__aexit__()))

    def restart_sync(self):
        self._call(self._sync.__aexit__())
        self._sync = self._call(PeerSync(self.system, self.operator, **self.options).__aenter__())

    def announce(self, *relays, **more):
        urls = [getattr(relay, "ws", relay) for relay in relays]
        self.announcement = self.owner.announce("repo", relays=urls, **more)
        self.system.ask(SubmitEvent(self.announcement, Origin.FILE))
        self.system.ask(ServeStateless())

    def issues(self, count, **more):
        return [self.owner.issue(self.owner, "repo", str(n), **more) for n in range(count)]

    def served(self, events):
        with reading(DataDirectory(self._data).database) as database:
            return sum(is_served(database, event.id) for event in events)

    def has_refused(self, event):
        with reading(DataDirectory(self._data).database) as database:
            return bool(departures(database, event.id))

    def gets(self, events):
        wait_for(lambda: self.served(events) == len(events))

    def statuses(self):
        async def read():
            return self._sync.statuses()

        return self._call(read())

    def followed(self):
        return {one.url for one in self.statuses()}

    def status(self, relay, state):
        wanted = (getattr(relay, "ws", relay), state)
        return wait_for(lambda: [s for s in self.statuses() if (s.url, s.state) == wanted])[0]

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)


@pytest.fixture
def us(tmp_path, caplog):
    with ExitStack() as stack:
        yield Follower(stack, tmp_path / "data")
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
