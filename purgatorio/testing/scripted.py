"""A fetcher that plays the part of git hosts, with real git objects."""

import io
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from queue import SimpleQueue

from dulwich.object_format import SHA1
from dulwich.objects import Blob, Commit, ObjectID, ShaFile, Tree
from dulwich.pack import write_pack_objects

from purgatorio.actors.tap import this_thread
from purgatorio.cancel import Cancel
from purgatorio.git.fetch.contract import FetchOutcome, FetchRequest, Transfer
from purgatorio.messages.checks import BadArgument, check_type
from purgatorio.nostr.nip34.address import Oid


@dataclass(frozen=True, slots=True)
class FetchCall:
    url: str
    wants: tuple[Oid, ...]
    at: float
    """Unix time, which is frozen inside a `FrozenSystem`."""


@dataclass(slots=True, eq=False)
class _Blocked:
    """A fetch that waits for bytes to report, or for None to go on."""

    url: str
    cancel: Cancel
    worker: object
    signals: SimpleQueue[int | None] = field(default_factory=SimpleQueue)
    sent: int = 0
    handled: int = 0


class ScriptedFetcher:
    """By default every URL answers at once that it has nothing."""

    def __init__(self) -> None:
        self.calls: list[FetchCall] = []
        self._histories: dict[Oid, list[ShaFile]] = {}
        self._offers: defaultdict[str, set[Oid]] = defaultdict(set)
        self._scripts: defaultdict[str, deque[FetchOutcome | Exception]] = defaultdict(deque)
        self._blocked: set[str] = set()
        self._hanging: set[str] = set()
        self._waiting: list[_Blocked] = []

    def commit(self, text: str, parent: Oid | None = None) -> Oid:
        """Make a commit that hosts can be told to offer. The same arguments give the same id."""
        blob = Blob.from_string(text.encode())
        tree = Tree()
        tree.add(b"README", 0o100644, blob.id)
        commit = Commit()
        commit.tree, commit.message = tree.id, text.encode()
        commit.parents = [ObjectID(parent.encode())] if parent else []
        commit.author = commit.committer = b"Test <test@example.invalid>"
        commit.author_time = commit.commit_time = 0
        commit.author_timezone = commit.commit_timezone = 0
        oid = commit.id.decode()
        self._histories[oid] = [commit, tree, blob, *(self._histories[parent] if parent else ())]
        return oid

    def offer(self, url: str, *commits: Oid) -> None:
        """From now on `url` has these commits."""
        for commit in commits:
            if commit not in self._histories:
                raise BadArgument(f"expected an id that commit() has returned, not {commit!r}")
        self._offers[url].update(commits)

    def script(self, url: str, *outcomes: FetchOutcome | Exception) -> None:
        """The next fetches from `url` end in these ways, in turn; an exception is raised."""
        for outcome in outcomes:
            if not isinstance(outcome, Exception):
                check_type("an outcome", outcome, FetchOutcome)
        self._scripts[url].extend(outcomes)

    def block(self, url: str) -> None:
        """Fetches from `url` wait in silence until `unblock`, or until they are cancelled."""
        self._blocked.add(url)

    def hang(self, url: str) -> None:
        """Like `block`, but the fetches ignore being cancelled."""
        self._hanging.add(url)
        self._blocked.add(url)

    def trickle(self, url: str, received: int) -> None:
        """The fetches blocked at `url` report this many more bytes."""
        self._nudge(url, received)

    def unblock(self, url: str) -> None:
        self._blocked.discard(url)
        self._hanging.discard(url)
        self._nudge(url, None)

    def pack(self, *commits: Oid) -> bytes:
        """A pack with these commits and their history."""
        objects = {item.id: item for oid in commits for item in self._histories[oid]}
        pack = io.BytesIO()
        write_pack_objects(pack, list(objects.values()), SHA1)
        return pack.getvalue()

    def fetch(self, request: FetchRequest, transfer: Transfer) -> FetchOutcome:
        url = request.url
        self.calls.append(FetchCall(url, request.wants, time.time()))
        if url in self._blocked:
            self._wait(url, transfer)
        if self._scripts[url]:
            outcome = self._scripts[url].popleft()
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        if found := self._offers[url].intersection(request.wants):
            transfer.receive_pack([self.pack(*found)])
        return FetchOutcome()

    def _wait(self, url: str, transfer: Transfer) -> None:
        cancel = Cancel() if url in self._hanging else transfer.cancel
        blocked = _Blocked(url, cancel, getattr(this_thread, "actor", None))
        self._waiting.append(blocked)
        try:
            with blocked.cancel.interrupting(lambda: blocked.signals.put(None)):
                while url in self._blocked and (received := blocked.signals.get()) is not None:
                    transfer.progress(received)
                    blocked.handled += 1
        finally:
            self._waiting.remove(blocked)
        transfer.cancel.check()

    def _nudge(self, url: str, signal: int | None) -> None:
        for blocked in self._waiting.copy():
            if blocked.url == url:
                blocked.sent += 1
                blocked.signals.put(signal)

    def _blocked_workers(self) -> set[object]:
        """Of any system. One that has yet to act on a signal is not blocked."""
        waiting = self._waiting.copy()
        return {b.worker for b in waiting if b.sent == b.handled and not b.cancel.cancelled}
