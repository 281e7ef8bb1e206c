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
from purgatorio.guard import Resolver, resolve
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
from purgatorio.peers.backoff import USUAL_WAITS, Waits, keeping_cancellation
from purgatorio.peers.catalogue import Catalogue
from purgatorio.peers.dial import Guard
from purgatorio.peers.follower import Follower
from purgatorio.peers.inbox import Inbox
from purgatorio.peers.lag import Lag
from purgatorio.peers.peer import Means
from purgatorio.peers.reader import Reader
from purgatorio.peers.status import PeerStatus
from purgatorio.urls import Url

log = logging.getLogger("purgatorio.sync")

_IDENTIFIERS_PER_TURN = 100
_RESTART_SECONDS = 5.0
_REST_PER_WORK = 9


class PeerSync:
    """Syncs for the length of an `async with` block. Entering it waits for nothing."""

    def __init__(
        self,
        system: System,
        operator: Signer,
        waits: Waits = USUAL_WAITS,
        resolver: Resolver = resolve,
    ) -> None:
        self._system = system
        self._operator, self._waits, self._resolver = operator, waits, resolver
        self._session: _Session | None = None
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
        return self._session.statuses() if self._session else []

    def reconsider(self) -> None:
        """Ask again for all that was refused."""
        if self._session:
            self._session.reconsider(None)

    async def _run(self, lookups: Reader, scans: Reader) -> None:
        while True:
            try:
                await keeping_cancellation(self._follow(lookups, scans))
            except* Stopped:
                pass
            except* Exception:
                log.exception("sync failed, and starts again from storage")
            self._session = None
            await asyncio.sleep(_RESTART_SECONDS)

    async def _follow(self, lookups: Reader, scans: Reader) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._session = _Session(
                self._system, self._operator, lookups, scans, tasks, self._waits, self._resolver
            )
            await self._session.run()


class _Session:
    """All that sync keeps in memory. After a failure a new one takes its place."""

    def __init__(
        self,
        system: System,
        operator: Signer,
        lookups: Reader,
        scans: Reader,
        tasks: asyncio.TaskGroup,
        waits: Waits,
        resolver: Resolver,
    ) -> None:
        settings = system.settings
        self._system = system
        self._scans = scans
        self._tasks = tasks
        self._terms = settings.domains, settings.members
        """The settings that decide which of an announcement's relays are followed."""
        self._catalogue = catalogue = Catalogue(settings)
        self._lag = Lag(system, catalogue, scans, self._is_away)
        self._inbox = Inbox(system, catalogue, self._lag, lookups, scans)
        means = Means(
            settings,
            Guard(settings, catalogue.named, resolver),
            operator,
            self._inbox,
            member_key=operator if settings.private else None,
            is_server=catalogue.is_server,
            on_return=self._inbox.welcome_back,
            waits=waits,
        )
        self._follower = Follower(means, tasks)
        self._peers = self._follower.peers

    def statuses(self) -> list[PeerStatus]:
        interests, behind = self._catalogue.interests, self._lag.behind()
        found = (
            peer.status(interests[url].repositories, tuple(sorted(map(str, behind.get(url, ())))))
            for url, peer in self._peers.items()
            if url in interests
        )
        return sorted(found, key=lambda status: status.url)

    def reconsider(self, cause: str | None) -> None:
        """Ask again for what was refused: all of it, or what awaited `cause`."""
        for url, ids in self._inbox.refusals.reconsider(cause).items():
            if peer := self._peers.get(url):
                peer.plan.missing.add(ids, time.monotonic(), rounds=0)
                peer.wake()

    def _is_away(self, url: Url) -> bool:
        return url in self._peers and self._peers[url].is_away

    async def run(self) -> None:
        wanted = (AnnouncementsChanged, PolicyChanged, Held, Released, Dropped)
        with self._system.subscribe(*wanted) as notices:
            families: defaultdict[str, list[RepositoryInfo]] = defaultdict(list)
            for info in await self._system.ask_async(GetRepositories(), None):
                families[info.address.identifier].append(info)
            await self._learn(families)
            families.clear()
            self._instruct_peers()
            # Before any notice is heard, so that none is overtaken by what storage said earlier.
            await self._lag.recall()
            self._tasks.create_task(self._lag.run())
            authors = None
            if self._system.settings.syncs_inboxes:
                authors = Authors(self._catalogue, self._scans, self._system.policy)
                await authors.load()
                self._instruct_peers()
            async for first in notices:
                await self._hear([first, *notices.drain()], authors)
                began = time.monotonic()
                self._instruct_peers()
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
                await authors.follow_policy()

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

    def _instruct_peers(self) -> None:
        catalogue = self._catalogue
        for url, gained, lost in catalogue.take_changes():
            if url in self._peers:
                self._follower.ask(url, gained, lost)
        if catalogue.needs_choosing:
            chosen = catalogue.choose(self._peers)
            for url in self._peers.keys() - chosen:
                self._follower.leave(url)
            for url in chosen - self._peers.keys():
                self._follower.ask(url, catalogue.interests[url].topics)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
