"""Which repositories are behind a peer, and trying again for as long as they are.

A state expires if its objects do not come, and peers cannot usually bring it back. That must not
leave a repository stale for good, so a state that would move a served repository is held again.
"""

import asyncio
import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from purgatorio.actors.system import System
from purgatorio.messages.notices import AnnouncementsChanged, Dropped, Held, Notice, Released
from purgatorio.messages.reports import Receipt, RepositoryInfo, RepoStatus, Standing
from purgatorio.messages.requests import GetRepositories, HuntNow, SubmitEvent
from purgatorio.nostr import kinds
from purgatorio.nostr.erasure import erasure_of
from purgatorio.nostr.event import Event, EventId, coordinate_of, newest_first
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.peers.backoff import doubled, wait_for
from purgatorio.peers.catalogue import Catalogue, servers_of
from purgatorio.peers.reader import Reader
from purgatorio.store import lookups, overview
from purgatorio.store.feed import DropReason
from purgatorio.store.records import departures
from purgatorio.urls import Url

MAX_STATES = 4
"""Of one key under one identifier."""

_FIRST_WAIT_SECONDS = 5.0
_LONGEST_WAIT_SECONDS = 3600.0
_IDS_PER_TURN = 20


@dataclass(slots=True)
class _Awaited:
    """A maintainer's state that is held, or has expired."""

    state: Event
    """Without its tags, which may take megabytes."""
    identifier: str
    served_by: set[Url] = field(default_factory=set)
    would_move: dict[RepoAddress, tuple[Url, ...]] = field(default_factory=dict)
    """Each repository, with the other servers that it lists."""
    moves_served: bool = False
    """Announcements cost nothing, so one that never had a state earns no further tries."""
    expiries: int = 0


class Lag:
    """`is_away` says whether a relay is followed, and cannot be read now."""

    def __init__(
        self,
        system: System,
        catalogue: Catalogue,
        reader: Reader,
        is_away: Callable[[Url], bool],
    ) -> None:
        self._system = system
        self._catalogue = catalogue
        self._reader = reader
        self._is_away = is_away
        self._awaited: dict[EventId, _Awaited] = {}
        self._under: dict[str, set[EventId]] = {}
        """By identifier."""
        self._retry_at: dict[EventId, float] = {}
        self._to_review: set[str] = set()
        self._changed = asyncio.Event()

    def behind(self) -> dict[Url, set[RepoAddress]]:
        """By peer, the repositories that are behind it."""
        found: defaultdict[Url, set[RepoAddress]] = defaultdict(set)
        for awaited in self._awaited.values():
            for repo in awaited.would_move:
                for url in self._ahead(awaited, repo):
                    found[url].add(repo)
        return found

    def keeps_trying(self, event_id: EventId) -> bool:
        return event_id in self._awaited and self._awaited[event_id].moves_served

    def seen_at(self, peer: Url, event: Event, has_expired: bool = False) -> None:
        """A peer serves this genuine event, and we do not."""
        if awaited := self._note(event):
            awaited.served_by.add(peer)
            if has_expired:
                self._retry_later(awaited)

    def hear(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            match notice:
                case Held(event):
                    self._note(event)
                    self._retry_at.pop(event.id, None)
                case Dropped(event, DropReason.EXPIRED):
                    if awaited := self._note(event):
                        self._retry_later(awaited)
                case Dropped(event):
                    self._forget(event.id)
                case Released(event) if event.kind == kinds.STATE:
                    self._review_soon(event.value("d") or "")
                case Released(event) if event.kind in kinds.ERASERS:
                    self._forget_erased(event)
                case AnnouncementsChanged(identifier):
                    self._review_soon(identifier)

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            self._changed.clear()
            while self._to_review:
                await self._review(self._to_review.pop())
            now = time.monotonic()
            for event_id in [one for one, due in self._retry_at.items() if due <= now]:
                if self._retry_at.pop(event_id, None) is not None:
                    await self._retry(self._awaited[event_id])
            due = min(self._retry_at.values(), default=math.inf)
            await wait_for(self._changed, due - time.monotonic())

    async def recall(self) -> None:
        """Read what was awaited before a restart."""
        held = list(await self._reader.read(overview.held_ids, None, None))
        for start in range(0, len(held), _IDS_PER_TURN):
            some = held[start : start + _IDS_PER_TURN]
            for event in await self._reader.read(lookups.held_events, some):
                self._note(event)
        for identifier in self._catalogue.identifiers_with_servers():
            for event in await self._reader.read(_expired, identifier):
                if awaited := self._note(event):
                    self._retry_later(awaited)

    def _ahead(self, awaited: _Awaited, repo: RepoAddress) -> set[Url]:
        """Clients send a state to every server, so one that is down may have taken its push."""
        down = (url for url in awaited.would_move[repo] if self._is_away(url))
        return awaited.served_by.union(down)

    def _note(self, event: Event) -> _Awaited | None:
        if event.kind == kinds.STATE and event.id not in self._awaited:
            identifier = event.value("d") or ""
            if self._catalogue.has_relays(identifier, event.pubkey):
                self._awaited[event.id] = _Awaited(replace(event, tags=(), content=""), identifier)
                self._under.setdefault(identifier, set()).add(event.id)
                self._review_soon(identifier)
        return self._awaited.get(event.id)

    def _forget(self, event_id: EventId) -> None:
        self._retry_at.pop(event_id, None)
        if awaited := self._awaited.pop(event_id, None):
            self._under[awaited.identifier].remove(event_id)
            if not self._under[awaited.identifier]:
                del self._under[awaited.identifier]

    def _forget_erased(self, request: Event) -> None:
        """No other notice tells of the deletion of what has expired."""
        erasure = erasure_of(request, *self._system.settings.domains)
        for awaited in [self._awaited[event_id] for event_id in self._retry_at]:
            state = awaited.state
            if erasure and erasure.author == state.pubkey:
                coordinate = coordinate_of(kinds.STATE, state.pubkey, awaited.identifier)
                if erasure.covers(state.id, state.created_at, coordinate):
                    self._forget(state.id)

    def _review_soon(self, identifier: str) -> None:
        if identifier in self._under:
            self._to_review.add(identifier)
            self._changed.set()

    async def _review(self, identifier: str) -> None:
        """Forget the states that would no longer move anything."""
        waiting = [self._awaited[event_id] for event_id in self._under.get(identifier, ())]
        if not waiting:
            return
        family = await self._system.ask_async(GetRepositories(identifier), None)
        domains = self._system.settings.domains
        kept: defaultdict[str, int] = defaultdict(int)
        waiting.sort(key=lambda one: (not one.served_by, newest_first(one.state)))
        for awaited in waiting:
            state = awaited.state
            moved = [info for info in family if _would_move(state, info)]
            awaited.would_move = {i.address: servers_of(i.announcement, domains) for i in moved}
            awaited.moves_served = any(info.status is RepoStatus.SERVED for info in moved)
            kept[state.pubkey] += bool(moved)
            if not moved or kept[state.pubkey] > MAX_STATES:
                self._forget(state.id)

    def _retry_later(self, awaited: _Awaited) -> None:
        if awaited.state.id in self._awaited and awaited.state.id not in self._retry_at:
            wait = doubled(_FIRST_WAIT_SECONDS, awaited.expiries, _LONGEST_WAIT_SECONDS)
            awaited.expiries += 1
            self._retry_at[awaited.state.id] = time.monotonic() + wait
            self._changed.set()

    async def _retry(self, awaited: _Awaited) -> None:
        event_id = awaited.state.id
        is_owed = any(self._ahead(awaited, repo) for repo in awaited.would_move)
        records = await self._reader.read(departures, event_id) if is_owed else []
        if not records:
            self._forget(event_id)
            return
        body = records[0].event
        if not (body and awaited.moves_served):  # A peer may yet send it again.
            self._retry_later(awaited)
            return
        receipt = await hold_again(self._system, body)
        if receipt.is_worth_repeating:
            self._retry_later(awaited)
        elif receipt.standing is not Standing.HELD:
            self._forget(event_id)


async def hold_again(system: System, expired: Event) -> Receipt:
    """Submit it as its author would, since a peer's word is not enough, and hunt at once."""
    receipt = await system.ask_async(SubmitEvent(expired, Origin.CLIENT), None)
    if receipt.standing is Standing.HELD:
        await system.ask_async(HuntNow(identifier_of(expired) or ""), None)
    return receipt


def _would_move(state: Event, info: RepositoryInfo) -> bool:
    is_newer = info.state is None or state.outranks(info.state.event)
    return info.hosting is not None and state.pubkey in info.maintainers and is_newer


def _expired(database: sqlite3.Connection, identifier: str) -> list[Event]:
    found = departures(database, identifier)
    return [gone.event for gone in found if gone.expired and gone.event]
