"""Reads relays for `mirror`, in a thread of its own, and sends word of what it finds."""

import asyncio
import logging
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Self, assert_never

from purgatorio.actors.system import System
from purgatorio.errors import PurgatorioError
from purgatorio.logs import label
from purgatorio.messages.notices import Released
from purgatorio.messages.requests import GetRepositories
from purgatorio.mirror.choice import Choice
from purgatorio.mirror.event_files import SourceItem
from purgatorio.mirror.harvest import MAX_BYTES, Harvest
from purgatorio.mirror.ledger import Listing
from purgatorio.mirror.mirror_run import CaughtUp, MirrorRun
from purgatorio.mirror.nip05 import look_up
from purgatorio.mirror.selection import Selection
from purgatorio.mirror.sources import Sources
from purgatorio.nostr.event import Event, Pubkey
from purgatorio.nostr.keys import Signer
from purgatorio.peers.agenda import UNLIMITED
from purgatorio.peers.dial import Guard
from purgatorio.peers.follower import Follower
from purgatorio.peers.peer import Means
from purgatorio.peers.reader import reader_of
from purgatorio.store.lookups import cut_off
from purgatorio.text import size
from purgatorio.urls import Url

log = logging.getLogger("purgatorio.mirror")

_STOP_SECONDS = 3.0


@dataclass(frozen=True, slots=True)
class _Found:
    entries: tuple[SourceItem, ...]


@dataclass(frozen=True, slots=True)
class _Reading:
    relays: tuple[str, ...]


_News = _Found | _Reading | CaughtUp | Released | Exception
"""What the thread that reads relays tells the one that runs the mirror."""


class Network:
    """Runs for the length of a `with` block, and carries what the relays yield into the run."""

    def __init__(
        self,
        system: System,
        run: MirrorRun,
        sources: Sources,
        follow: bool,
        key: Signer | None,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self._mirror = run
        self._is_complete = False
        """No state is known to be on its way from a relay."""
        self._news: SimpleQueue[_News] = SimpleQueue()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(
            _Gatherer(system, sources, follow, key, self._news).run(max_bytes)
        )
        self._thread = threading.Thread(target=self._run, name="relays", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(RuntimeError):  # It has failed, and closed its loop.
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(_STOP_SECONDS)

    def catch_up(self) -> CaughtUp:
        """Submit events as they come, so that fetching overlaps with reading."""
        while self._mirror.caught_up is None:
            self._hear()
        return self._mirror.caught_up

    def follow(self) -> None:
        """Ends only by an exception, such as `OutOfTime`."""
        if self._is_complete:
            self._mirror.serve_stateless()
        log.info("caught up; following")
        while True:
            self._hear()

    def _hear(self) -> None:
        run = self._mirror
        batch: list[_News] = []
        with suppress(Empty):
            batch.append(self._news.get(timeout=run.patience()))
            batch += (self._news.get() for _ in range(self._news.qsize()))
        following, caught_up, made_room = run.caught_up is not None, False, False
        for item in batch:
            match item:
                case _Found(entries):
                    run.add(entries)
                    self._is_complete = False
                case _Reading(relays):
                    run.reading = relays
                case CaughtUp():
                    run.caught_up, self._is_complete, caught_up = item, item.is_whole, True
                case Released(event, waited):
                    made_room |= waited is not None
                    if following:
                        log.info("released %s", label(event))
                case Exception():
                    raise item
                case _:
                    assert_never(item)
        run.submit()
        rescued = (made_room or caught_up) and run.rescue_dropped()
        if following and self._is_complete and (caught_up or rescued):
            run.serve_stateless()

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._task)
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self._news.put(error.exceptions[0] if isinstance(error, ExceptionGroup) else error)
        finally:
            self._loop.close()


class _Gatherer:
    def __init__(
        self,
        system: System,
        sources: Sources,
        follow: bool,
        member_key: Signer | None,
        news: "SimpleQueue[_News]",
    ) -> None:
        self._system, self._sources, self._follow, self._news = system, sources, follow, news
        self._settings = settings = system.settings
        self._selection = Selection(bool(settings.private), Choice(settings).lists)
        self._owners: list[Pubkey] = []
        self._member_key = member_key
        self._has_news = True

    async def run(self, max_bytes: int) -> None:
        await self._look_up_sources()
        system, settings, agenda = self._system, self._settings, self._selection.agenda
        async with reader_of(system) as reader:
            self._selection.recall(await system.ask_async(GetRepositories(), None))
            if not settings.private:  # Every relay would hear of our cut-off events.
                agenda.follow_cut_off(await reader.read(cut_off, UNLIMITED))
            await reader.fill(agenda)
            self._harvest = Harvest(system.policy, reader, self._offer, max_bytes)
            guard = Guard(settings, self._sources.named_relays)
            means = Means(settings, guard, Signer(), self._harvest, member_key=self._member_key)
            async with asyncio.TaskGroup() as tasks:
                if self._follow:
                    tasks.create_task(self._pass_on_releases())
                    await asyncio.sleep(0)  # It subscribes before anyone hears that we caught up.
                self._follower = Follower(agenda, self._choose, means, tasks, self._follow)
                await self._steer()
                raise PurgatorioError(
                    f"the relays sent over {size(max_bytes)} of events; mirror less"
                )

    async def _look_up_sources(self) -> None:
        for url in self._sources.whole_relays:
            self._selection.want_relay(url)
        for target in self._sources.targets:
            owner, identifier, relays = await look_up(target, self._settings)
            if not relays:
                raise PurgatorioError(f"{target.owner} suggests no relay; add --relay URL")
            self._owners.append(owner)
            self._selection.want(owner, identifier, relays)

    def _choose(self, _: Collection[Url]) -> set[Url]:
        """The first `max-peers` relays that were heard of, and all that the user has named."""
        relays = list(self._selection.agenda.topics)
        named = self._sources.named_relays.intersection(relays)
        return named.union(relays[: self._settings.max_peers])

    def _offer(self, peer: Url, genuine: list[Event], forgeries: list[SourceItem]) -> None:
        self._selection.offer(peer, genuine)
        self._pass_on(forgeries)

    def _pass_on(self, forgeries: list[SourceItem]) -> None:
        chosen, self._selection.chosen = self._selection.chosen, []
        if entries := (*forgeries, *(self._harvest.genuine[one] for one in chosen)):
            self._news.put(_Found(entries))
            self._has_news = True
        self._follower.changed.set()

    async def _steer(self) -> None:
        """Until the harvest is full."""
        reading: tuple[str, ...] = ()
        told: CaughtUp | None = None
        while not self._harvest.is_full:
            self._follower.steer()
            busy = self._follower.busy()
            if not busy:
                self._selection.settle()
                if self._selection.chosen:  # These raise new questions.
                    self._pass_on([])
                    continue
            if busy != reading:
                self._news.put(_Reading(reading := busy))
            verdict = None if busy else self._verdict()
            if verdict and (self._has_news or verdict != told):
                self._has_news, told = False, verdict
                self._news.put(verdict)
            await self._follower.changed.wait()

    def _verdict(self) -> CaughtUp:
        peers = self._follower.peers
        statuses = {url: peer.status() for url, peer in peers.items()}
        failed = {url: status.problem for url, status in statuses.items() if status.problem}
        skipped = self._selection.agenda.topics.keys() - peers.keys()
        failed |= dict.fromkeys(skipped, "it was not dialled (max-peers)")
        vital = failed.keys() & self._sources.named_relays
        for announcement in self._selection.stateless():
            # Its state may well be on its own relays, so it must not pass for empty.
            if all(url in failed for url in announcement.relay_urls):
                vital.update(announcement.relay_urls)
        targets = [
            Listing(target.text, self._selection.found(owner, target.identifier))
            for target, owner in zip(self._sources.targets, self._owners, strict=True)
        ]
        absent = [listing.source for listing in targets if not listing.repos]
        unreadable = sorted(failed if absent else vital, key=str)
        errors = [f"cannot read {url}: {failed[url]}" for url in unreadable]
        if absent and not errors and not self._follow:
            asked = ", ".join(sorted(map(str, statuses)))
            errors = [f"found no repository for {text} on {asked}" for text in absent]
        gaps = tuple(f"{one.url}: {gap}" for one in statuses.values() for gap in one.gaps)
        owed = any(peer.plan.missing or peer.plan.missing.abandoned for peer in peers.values())
        # A relay that could not be read to the end may well have more.
        doubtful = {*unreadable, *(url for url, status in statuses.items() if status.gaps)}
        listings = [self._listing(url) for url in self._sources.whole_relays if url not in doubtful]
        if not doubtful:
            listings += targets
        return CaughtUp(tuple(errors), gaps, not (errors or owed), tuple(listings))

    def _listing(self, url: Url) -> Listing:
        gone = self._selection.gone_from(url)
        moved = {repo: str(announcement.relay_urls[0]) for repo, announcement in gone.items()}
        return Listing(str(url), self._selection.announced[url] - gone.keys(), moved=moved)

    async def _pass_on_releases(self) -> None:
        with self._system.subscribe(Released, backlog=1 << 30) as notices:
            async for notice in notices:
                self._news.put(notice)
