"""Keeps the set of followed relays in step with the engine's announcements."""

import asyncio
import logging
import time
from collections import defaultdict
from itertools import islice
from typing import Self

from purgatorio.actors.system import System
from purgatorio.errors import Stopped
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
from purgatorio.peers.peer_status import PeerStatus
from purgatorio.peers.reader import Reader, reader_of
from purgatorio.store import lookups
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
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self._system.settings.sync:
            self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def statuses(self) -> list[PeerStatus]:
        return self._session.statuses() if self._session else []

    def reconsider(self) -> None:
        """Ask again for all that was refused."""
        if self._session:
            self._session.reconsider(None)

    async def _run(self) -> None:
        while True:
            try:
                await keeping_cancellation(self._follow())
            except* Stopped:
                pass
            except* Exception:
                log.exception("sync failed, and starts again from storage")
            self._session = None
            await asyncio.sleep(_RESTART_SECONDS)

    async def _follow(self) -> None:
        system = self._system
        async with (
            reader_of(system) as quick,
            reader_of(system) as scans,
            asyncio.TaskGroup() as tasks,
        ):
            self._session = _Session(
                system, self._operator, quick, scans, tasks, self._waits, self._resolver
            )
            await self._session.run()


class _Session:
    """All that sync keeps in memory. After a failure a new one takes its place."""

    def __init__(
        self,
        system: System,
        operator: Signer,
        quick: Reader,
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
        self._knows_cut_off = False
        self._lag = Lag(system, catalogue, scans, self._is_away)
        self._inbox = Inbox(system, catalogue, self._lag, quick, scans)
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
        self._follower = Follower(catalogue.agenda, catalogue.choose, means, tasks, goes_on=True)
        self._peers = self._follower.peers

    def statuses(self) -> list[PeerStatus]:
        statuses, behind = [], self._lag.behind()
        for url, peer in self._peers.items():
            late = tuple(sorted(map(str, behind.get(url, ()))))
            statuses.append(peer.status(self._catalogue.interest_in(url).repositories, late))
        return sorted(statuses, key=lambda status: status.url)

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
            self._follower.steer()
            # Before any notice is heard, so that none is overtaken by what storage said earlier.
            await self._lag.recall()
            self._tasks.create_task(self._lag.run())
            authors = None
            if self._system.settings.syncs_inboxes:
                authors = Authors(self._catalogue, self._scans, self._system.policy)
                await authors.load()
                await self._scans.fill(self._catalogue.agenda)
                self._follower.steer()
            async for first in notices:
                if isinstance(first, Held) and first.event.kind != kinds.STATE:
                    continue  # Only a state can leave this copy behind.
                await self._hear([first, *notices.drain()], authors)
                began = time.monotonic()
                self._follower.steer()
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
        coordinates = await self._learn(dict(zip(changed, map(list, answers), strict=True)))
        self._lag.hear(notices)
        agenda, erasers = self._catalogue.agenda, set()
        for notice in notices:
            if isinstance(notice, Released):
                agenda.add(notice.event)
                if notice.event.kind in kinds.ERASERS:
                    erasers.add(notice.event.pubkey)
            elif isinstance(notice, Dropped):
                agenda.remove(notice.event)
        for cause in changed | erasers:
            self.reconsider(cause)
        if authors:
            await authors.hear(notices, coordinates)
            if any(isinstance(notice, PolicyChanged) for notice in notices):
                await authors.follow_policy()
        # What refers to an event may have been served before it.
        await self._scans.fill(agenda)

    async def _learn(self, families: dict[str, list[RepositoryInfo]]) -> list[str]:
        """Return the coordinates of the repositories that have changed."""
        catalogue, settings, changed = self._catalogue, self._system.settings, []
        waiting = iter(families.items())
        while some := dict(islice(waiting, _IDENTIFIERS_PER_TURN)):
            changed += catalogue.update(some)
            await asyncio.sleep(0)
        # Every relay is asked about cut-off events, so a private server does without them.
        if catalogue.has_discussions and not (self._knows_cut_off or settings.private):
            self._knows_cut_off = True
            # Half of the branch that they share is left for their replies.
            most = settings.max_branch_events // 2
            catalogue.agenda.follow_cut_off(await self._scans.read(lookups.cut_off, most))
        await self._scans.fill(catalogue.agenda)
        return changed
