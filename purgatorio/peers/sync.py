"""Keeps the set of followed relays in step with the engine's announcements."""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from typing import Self

from purgatorio.actors.system import System
from purgatorio.errors import Stopped
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.notices import (
    AnnouncementsChanged,
    Dropped,
    Held,
    Notice,
    PolicyChanged,
    Released,
)
from purgatorio.messages.reports import RepositoryInfo
from purgatorio.messages.requests import GetRepositories
from purgatorio.nostr import kinds
from purgatorio.nostr.keys import Signer
from purgatorio.peers.authors import Authors
from purgatorio.peers.backoff import keeping_cancellation
from purgatorio.peers.catalogue import Catalogue
from purgatorio.peers.dial import Guard
from purgatorio.peers.inbox import Inbox
from purgatorio.peers.lag import Lag
from purgatorio.peers.peer import Means, Peer
from purgatorio.peers.plan import Plan
from purgatorio.peers.reader import Reader
from purgatorio.peers.status import PeerStatus
from purgatorio.urls import Url

log = logging.getLogger("purgatorio.sync")

_IDENTIFIERS_PER_TURN = 100
_RESTART_SECONDS = 5.0
_REST_PER_WORK = 9


class PeerSync:
    """Syncs for the length of an `async with` block. Entering it waits for nothing."""

    def __init__(self, system: System, operator: Signer) -> None:
        self._system = system
        self._operator = operator
        self._follower: _Follower | None = None
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        settings = self._system.settings
        if settings.sync:
            path = DataDirectory(settings.data).database
            lookups, scans = Reader(path), Reader(path)
            self._resources.push_async_callback(lookups.close)
            self._resources.push_async_callback(scans.close)
            task = asyncio.create_task(self._run(lookups, scans))
            self._resources.push_async_callback(_end, task)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    def statuses(self) -> list[PeerStatus]:
        return self._follower.statuses() if self._follower else []

    def reconsider(self) -> None:
        """Ask again for all that was refused."""
        if self._follower:
            self._follower.reconsider(None)

    async def _run(self, lookups: Reader, scans: Reader) -> None:
        while True:
            try:
                self._follower = _Follower(self._system, self._operator, lookups, scans)
                await keeping_cancellation(self._follower.run())
            except* Stopped:
                pass
            except* Exception:
                log.exception("sync failed, and starts again from storage")
            self._follower = None
            await asyncio.sleep(_RESTART_SECONDS)


class _Follower:
    """All that sync keeps in memory. After a failure a new one takes its place."""

    def __init__(self, system: System, operator: Signer, lookups: Reader, scans: Reader) -> None:
        settings = system.settings
        self._system = system
        self._scans = scans
        self._peers: dict[Url, tuple[Peer, asyncio.Task[None]]] = {}
        self._terms = settings.domains, settings.members
        """The settings that decide which of an announcement's relays are followed."""
        self._catalogue = catalogue = Catalogue(settings)
        self._lag = Lag(system, catalogue, scans, self._is_away)
        self._inbox = Inbox(system, catalogue, self._lag, lookups, scans)
        self._means = Means(
            settings,
            Guard(settings, catalogue.named),
            operator,
            self._inbox,
            member_key=operator if settings.private else None,
            is_server=catalogue.is_server,
            on_return=self._inbox.welcome_back,
        )

    def statuses(self) -> list[PeerStatus]:
        interests, behind = self._catalogue.interests, self._lag.behind()
        found = (
            peer.status(interests[url].repositories, tuple(sorted(map(str, behind.get(url, ())))))
            for url, (peer, _) in self._peers.items()
            if url in interests
        )
        return sorted(found, key=lambda status: status.url)

    def reconsider(self, cause: str | None) -> None:
        """Ask again for what was refused: all of it, or what awaited `cause`."""
        for url, ids in self._inbox.refusals.reconsider(cause).items():
            if url in self._peers:
                peer, _ = self._peers[url]
                peer.plan.missing.add(ids, time.monotonic(), rounds=0)
                peer.wake()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            await self._follow_engine(tasks)

    def _is_away(self, url: Url) -> bool:
        return url in self._peers and self._peers[url][0].is_away

    async def _follow_engine(self, tasks: asyncio.TaskGroup) -> None:
        wanted = (AnnouncementsChanged, PolicyChanged, Held, Released, Dropped)
        with self._system.subscribe(*wanted) as notices:
            families: defaultdict[str, list[RepositoryInfo]] = defaultdict(list)
            for info in await self._system.ask_async(GetRepositories(), None):
                families[info.address.identifier].append(info)
            await self._learn(families)
            families.clear()
            self._instruct_peers(tasks)
            # Before any notice is heard, so that none is overtaken by what storage said earlier.
            await self._lag.recall()
            tasks.create_task(self._lag.run())
            authors = None
            if self._system.settings.syncs_inboxes:
                authors = Authors(self._catalogue, self._scans, self._system.policy)
                await authors.load()
                self._instruct_peers(tasks)
            async for first in notices:
                await self._hear([first, *notices.drain()], authors)
                began = time.monotonic()
                self._instruct_peers(tasks)
                # Strangers can name thousands of relays; ranking those must leave clients time.
                await asyncio.sleep(_REST_PER_WORK * (time.monotonic() - began))
        raise Stopped("the system has stopped")

    async def _hear(self, notices: list[Notice], authors: Authors | None) -> None:
        changed = {n.identifier for n in notices if isinstance(n, AnnouncementsChanged)}
        terms = self._system.settings.domains, self._system.settings.members
        if terms != self._terms:
            self._terms = terms
            changed |= self._catalogue.identifiers()
        ask = self._system.ask_later
        answers = await asyncio.gather(
            *(asyncio.wrap_future(ask(GetRepositories(name))) for name in changed)
        )
        await self._learn(dict(zip(changed, map(list, answers), strict=True)))
        self._lag.hear(notices)
        released = [notice.event for notice in notices if isinstance(notice, Released)]
        erasers = {event.pubkey for event in released if event.kind in kinds.ERASERS}
        for cause in changed | erasers:
            self.reconsider(cause)
        # What refers to an event may have been served before it.
        add = self._catalogue.add
        await self._scans.walk([topic for event in released for topic in add(event)], add)
        if authors:
            await authors.hear(notices, changed)
            if any(isinstance(notice, PolicyChanged) for notice in notices):
                await authors.load()

    async def _learn(self, families: dict[str, list[RepositoryInfo]]) -> None:
        catalogue, topics = self._catalogue, []
        for count, (identifier, infos) in enumerate(families.items(), 1):
            topics += catalogue.update(identifier, infos)
            if count % _IDENTIFIERS_PER_TURN == 0:
                await asyncio.sleep(0)
        # Every relay would be asked about those, so a private server does without them.
        if topics and not (catalogue.knows_cut_off or self._system.settings.private):
            # Half of the branch that they share is left for their replies.
            most = self._system.settings.max_branch_events // 2
            topics += catalogue.follow_cut_off(await self._scans.cut_off(most))
        await self._scans.walk(topics, catalogue.add)

    def _instruct_peers(self, tasks: asyncio.TaskGroup) -> None:
        now, catalogue = time.monotonic(), self._catalogue
        for url, gained, lost in catalogue.take_changes():
            if url in self._peers:
                peer, _ = self._peers[url]
                peer.plan.unwant(lost, now)
                peer.plan.want(gained, now)
                peer.wake()
        if not catalogue.needs_choosing:
            return
        chosen = catalogue.choose(self._peers)
        for url in self._peers.keys() - chosen:
            self._peers.pop(url)[1].cancel()
        for url in chosen - self._peers.keys():
            peer = Peer(url, Plan(now), self._means)
            peer.plan.want(catalogue.interests[url].topics, now)
            self._peers[url] = peer, tasks.create_task(peer.run())


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
