"""Hands peers' events to the engine, all but those that it has judged already."""

import asyncio
import sqlite3
import time
from collections import Counter, OrderedDict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby

from cachetools import TTLCache

from purgatorio.actors.system import System
from purgatorio.errors import Reason
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import SOON, EnqueueSync, HuntNow, SubmitEvent
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import Items
from purgatorio.nostr.nip34.git_event import admission_stage, identifier_of
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.peers.catalogue import Catalogue
from purgatorio.peers.lag import Lag, hold_again
from purgatorio.peers.reader import Reader
from purgatorio.store import lookups
from purgatorio.urls import Url

_IN_FLIGHT = 256
"""Over all peers, so that clients' events never queue behind many."""
_MAX_SIGHTINGS = 20_000
_BLOCKED = (Reason.BLOCKED, Reason.DELETED, Reason.UNRELATED)
_DAY = 86400.0
_JUST_BACK_SECONDS = 300.0
"""The engine may leave a host alone for this long after it was down."""

_Sighting = tuple[Url, int, EventId]
"""A peer has shown an event on its nth connection."""

MAX_REFUSALS = 50_000
REMEMBERED_SECONDS = 7 * 86400.0

_MAX_HOLDERS = 4


class Inbox:
    """`quick` answers small questions, which must not wait behind those for `scans`."""

    def __init__(
        self, system: System, catalogue: Catalogue, lag: Lag, quick: Reader, scans: Reader
    ) -> None:
        self.refusals = Refusals()
        self._system = system
        self._catalogue = catalogue
        self._lag = lag
        self._quick = quick
        self._scans = scans
        self._room = asyncio.Semaphore(_IN_FLIGHT)
        # By the whole event, since a forgery may share an id with the real one.
        self._judging: dict[SubmitEvent, asyncio.Future[Receipt]] = {}
        self._connections: Counter[Url] = Counter()
        self._just_back: TTLCache[Url, bool] = TTLCache(_MAX_SIGHTINGS, _JUST_BACK_SECONDS)
        self._seen_held: TTLCache[_Sighting, bool] = TTLCache(_MAX_SIGHTINGS, _DAY)
        self._seen_expired: TTLCache[_Sighting, bool] = TTLCache(_MAX_SIGHTINGS, _DAY)

    def welcome_back(self, peer: Url) -> None:
        """What we could not fetch while it was down deserves another try."""
        self._connections[peer] += 1
        self._just_back[peer] = True

    async def items(self, wanted: Filter) -> Items:
        return await self._scans.items(wanted)

    async def lacking(self, peer: Url, ids: Collection[EventId]) -> list[EventId]:
        if not ids:
            return []
        served, held = await self._quick.read(_known, ids)
        await self._hurry(peer, held.values())
        unknown = (event_id for event_id in ids if event_id not in served and event_id not in held)
        return [event_id for event_id in unknown if not self._was_refused(peer, event_id)]

    async def deliver(self, peer: Url, events: list[Event]) -> list[EventId]:
        # Nothing remembers an ephemeral event, so two servers would pass it to and fro for ever.
        lasting = {event.id for event in events if not kinds.is_ephemeral(event.kind)}
        fresh = set(await self.lacking(peer, lasting))
        wanted = [event for event in events if event.id in fresh and not event.is_protected]
        again = []
        # An announcement may take away the say of a state in the same batch, so stages take turns.
        for _, stage in groupby(sorted(wanted, key=admission_stage), admission_stage):
            again += await self._judge(peer, list(stage))
        return again

    async def _judge(self, peer: Url, wanted: list[Event]) -> list[EventId]:
        vouched = self._vouches(peer)
        answers = [await self._submit(SubmitEvent(one, Origin.PEER, vouched)) for one in wanted]
        again = []
        for event, answer in zip(wanted, answers, strict=True):
            receipt = await asyncio.shield(answer)
            if receipt.reason is Reason.EXPIRED_BEFORE:
                receipt = await self._judge_expired(peer, event, receipt)
            if receipt.is_worth_repeating:
                again.append(event.id)
            else:
                await self._remember(peer, event, receipt)
        return again

    def _vouches(self, peer: Url) -> bool:
        """A private server that is rebuilt takes what former members left, from this one relay."""
        return bool(self._system.settings.private) and peer == self._catalogue.bootstrap

    async def _judge_expired(self, peer: Url, event: Event, receipt: Receipt) -> Receipt:
        """Once a day, and once after each outage."""
        if self._deserves_more(peer, event):
            receipt = await hold_again(self._system, event)
        else:
            self._lag.seen_at(peer, event, has_expired=True)
        if not receipt.is_worth_repeating:
            self._seen_expired[self._sighting(peer, event.id)] = True
        return receipt

    def _deserves_more(self, peer: Url, event: Event) -> bool:
        """A plain relay serves events whose objects nobody has. A server does not."""
        return self._catalogue.is_server(peer) or self._lag.keeps_trying(event.id)

    def _was_refused(self, peer: Url, event_id: EventId) -> bool:
        if self._sighting(peer, event_id) in self._seen_expired:
            return True
        return self.refusals.recalls(event_id, peer, time.monotonic()) and not self._vouches(peer)

    async def _submit(self, request: SubmitEvent) -> "asyncio.Future[Receipt]":
        await self._room.acquire()
        if answer := self._judging.get(request):
            self._room.release()
            return answer

        def judged(answer: "asyncio.Future[Receipt]") -> None:
            del self._judging[request]
            self._room.release()
            answer.exception()  # Its peer may have gone, and nobody else would look.

        answer = asyncio.wrap_future(self._system.ask_later(request))
        answer.add_done_callback(judged)
        self._judging[request] = answer
        return answer

    async def _remember(self, peer: Url, event: Event, receipt: Receipt) -> None:
        """Only outcomes that come after the signature check say anything about the id."""
        now = time.monotonic()
        if receipt.standing is Standing.HELD and peer in self._just_back:
            await self._hurry(peer, [event])
        elif receipt.standing is Standing.HELD:
            self._is_first_sighting(peer, event)
        elif receipt.standing is Standing.PARKED and event.kind in kinds.REPOSITORY:
            self.refusals.add(event.id, peer, now, event.value("d"))
        elif receipt.standing is Standing.SUPERSEDED:
            # Its author may delete the newer version.
            self.refusals.add(event.id, peer, now, event.pubkey)
        elif receipt.standing is Standing.REFUSED and receipt.reason in _BLOCKED:
            # A full identifier may have room again once its announcements change.
            is_announcement = event.kind == kinds.ANNOUNCEMENT
            self.refusals.add(event.id, peer, now, event.value("d") if is_announcement else None)

    async def _hurry(self, peer: Url, held: Collection[Event]) -> None:
        """A server that serves what we hold has the objects: stop waiting for a push here."""
        for event in held:
            identifier = identifier_of(event) if event.kind != kinds.ANNOUNCEMENT else None
            if identifier and self._is_first_sighting(peer, event):
                is_back = peer in self._just_back and self._deserves_more(peer, event)
                hunt = HuntNow(identifier) if is_back else EnqueueSync(identifier, SOON)
                await self._system.ask_async(hunt, None)

    def _is_first_sighting(self, peer: Url, held: Event) -> bool:
        self._lag.seen_at(peer, held)
        sighting = self._sighting(peer, held.id)
        if sighting in self._seen_held:
            return False
        self._seen_held[sighting] = True
        return True

    def _sighting(self, peer: Url, event_id: EventId) -> _Sighting:
        return peer, self._connections[peer], event_id


def _known(
    database: sqlite3.Connection, ids: Collection[EventId]
) -> tuple[set[EventId], dict[EventId, Event]]:
    """Which of these are served, and the events among them that are held."""
    # Held first: an event that is released in between then shows up in both, not neither.
    held = lookups.held_events(database, ids)
    return lookups.served_among(database, ids), {one.id: one for one in held}


@dataclass(slots=True)
class _Refusal:
    at: float
    awaits: str | None
    holders: tuple[Url, ...]


class Refusals:
    """Genuine events that were turned away, so that they are not downloaded again and again.

    The oldest is forgotten first, which only costs a download.
    """

    def __init__(self) -> None:
        self._refusals: OrderedDict[EventId, _Refusal] = OrderedDict()
        self._early: dict[str, set[EventId]] = {}

    def add(self, event_id: EventId, peer: Url, now: float, awaits: str | None) -> None:
        """`awaits` is an identifier whose announcements, or a key whose deletions, may lift it."""
        if self.recalls(event_id, peer, now):
            return
        self._refusals[event_id] = _Refusal(now, awaits, (peer,))
        if awaits is not None:
            self._early.setdefault(awaits, set()).add(event_id)
        if len(self._refusals) > MAX_REFUSALS:
            self._forget(next(iter(self._refusals)))

    def recalls(self, event_id: EventId, peer: Url, now: float) -> bool:
        """Whether it was refused lately. Notes that `peer` has it."""
        refusal = self._refusals.get(event_id)
        if refusal is None:
            return False
        if now - refusal.at >= REMEMBERED_SECONDS:
            self._forget(event_id)
            return False
        if peer not in refusal.holders:
            refusal.holders = (*refusal.holders[1 - _MAX_HOLDERS :], peer)
        return True

    def reconsider(self, changed: str | None) -> dict[Url, list[EventId]]:
        """Forget what may only have been early, or with None all. Return where to get it again."""
        wanted: dict[Url, list[EventId]] = {}
        for event_id in list(self._refusals if changed is None else self._early.get(changed, ())):
            for peer in self._forget(event_id).holders:
                wanted.setdefault(peer, []).append(event_id)
        return wanted

    def _forget(self, event_id: EventId) -> _Refusal:
        refusal = self._refusals.pop(event_id)
        if refusal.awaits is not None:
            self._early[refusal.awaits].remove(event_id)
            if not self._early[refusal.awaits]:
                del self._early[refusal.awaits]
        return refusal
