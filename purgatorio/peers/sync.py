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
from purgatorio.messages.notices import AnnouncementsChanged, Notice, PolicyChanged, Released
from purgatorio.messages.reports import RepositoryInfo
from purgatorio.messages.requests import GetRepositories
from purgatorio.nostr import kinds
from purgatorio.nostr.keys import Signer
from purgatorio.peers.authors import Authors
from purgatorio.peers.catalogue import Catalogue
from purgatorio.peers.dial import Guard
from purgatorio.peers.inbox import Inbox
from purgatorio.peers.peer import Means, Peer
from purgatorio.peers.plan import Plan
from purgatorio.peers.reader import Reader
from purgatorio.peers.status import PeerStatus
from purgatorio.peers.tasks import keeping_cancellation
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
        self._catalogue = Catalogue(system.settings)
        self._peers: dict[Url, tuple[Peer, asyncio.Task[None]]] = {}
        self._domains = system.settings.domains
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        settings = self._system.settings
        if settings.sync:
            path = DataDirectory(settings.data).database
            lookups, self._scans = Reader(path), Reader(path)
            self._resources.push_async_callback(lookups.close)
            self._resources.push_async_callback(self._scans.close)
            self._inbox = Inbox(self._system, lookups, self._scans)
            guard, key = Guard(settings, self._catalogue.named), self._operator
            member_key = key if settings.private else None
            self._means = Means(settings, guard, key, self._inbox, member_key=member_key)
            self._resources.push_async_callback(_end, asyncio.create_task(self._run()))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    def statuses(self) -> list[PeerStatus]:
        interests = self._catalogue.interests
        found = (
            peer.status(interests[url].repositories)
            for url, (peer, _) in self._peers.items()
            if url in interests
        )
        return sorted(found, key=lambda status: status.url)

    def reconsider(self, cause: str | None = None) -> None:
        """Ask again for what was refused: all of it, or what awaited `cause`."""
        for url, ids in self._inbox.refusals.reconsider(cause).items() if self._peers else ():
            if url in self._peers:
                peer, _ = self._peers[url]
                peer.plan.missing.add(ids, time.monotonic(), rounds=0)
                peer.wake()

    async def _run(self) -> None:
        while True:
            try:
                await keeping_cancellation(self._run_once())
            except* Stopped:
                pass
            except* Exception:
                log.exception("sync failed, and starts again from storage")
            self._peers.clear()
            await asyncio.sleep(_RESTART_SECONDS)
            self._catalogue = Catalogue(self._system.settings)

    async def _run_once(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            await self._follow_engine(tasks)

    async def _follow_engine(self, tasks: asyncio.TaskGroup) -> None:
        with self._system.subscribe(AnnouncementsChanged, PolicyChanged, Released) as notices:
            families: defaultdict[str, list[RepositoryInfo]] = defaultdict(list)
            for info in await self._system.ask_async(GetRepositories(), None):
                families[info.address.identifier].append(info)
            await self._learn(families)
            families.clear()
            self._instruct_peers(tasks)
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
        if self._domains != self._system.settings.domains:  # An alias is never a peer.
            self._domains = self._system.settings.domains
            changed |= self._catalogue.identifiers()
        ask = self._system.ask_later
        answers = await asyncio.gather(
            *(asyncio.wrap_future(ask(GetRepositories(name))) for name in changed)
        )
        await self._learn(dict(zip(changed, map(list, answers), strict=True)))
        released = [notice.event for notice in notices if isinstance(notice, Released)]
        erasers = {event.pubkey for event in released if event.kind in kinds.ERASERS}
        for cause in changed | erasers:
            self.reconsider(cause)
        # What refers to an event may have been served before it.
        add = self._catalogue.add
        await self._scans.walk([topic for event in released for topic in add(event)], add)
        if authors:
            await authors.hear(released, bool(changed))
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
