"""Hands peers' events to the engine, all but those that it has judged already."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Collection

from purgatorio.actors.system import System
from purgatorio.errors import Reason
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import SOON, EnqueueSync, SubmitEvent
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import Items
from purgatorio.nostr.nip34.git_event import admission_stage, parse_git_event
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.peers.reader import Reader
from purgatorio.peers.refusals import Refusals
from purgatorio.urls import Url

_IN_FLIGHT = 256
"""Over all peers, so that clients' events never queue behind many."""
_MAX_SIGHTINGS = 20_000
_BLOCKED = (Reason.BLOCKED, Reason.DELETED, Reason.UNRELATED, Reason.EXPIRED_BEFORE)


class Inbox:
    """`lookups` answers quick questions, which must not wait behind those for `scans`."""

    def __init__(self, system: System, lookups: Reader, scans: Reader) -> None:
        self.refusals = Refusals()
        self._system = system
        self._lookups = lookups
        self._scans = scans
        self._room = asyncio.Semaphore(_IN_FLIGHT)
        # By the whole event, since a forgery may share an id with the real one.
        self._judging: dict[Event, asyncio.Future[Receipt]] = {}
        self._sightings: OrderedDict[tuple[Url, EventId], None] = OrderedDict()

    async def items(self, wanted: Filter) -> Items:
        return await self._scans.items(wanted)

    async def lacking(self, peer: Url, ids: Collection[EventId]) -> list[EventId]:
        if not ids:
            return []
        served, held = await self._lookups.known(ids)
        await self._hurry(peer, held.values())
        now = time.monotonic()
        unknown = (event_id for event_id in ids if event_id not in served and event_id not in held)
        return [event_id for event_id in unknown if not self.refusals.recalls(event_id, peer, now)]

    async def deliver(self, peer: Url, events: list[Event]) -> list[EventId]:
        # Nothing remembers an ephemeral event, so two servers would pass it to and fro for ever.
        lasting = {event.id for event in events if not kinds.is_ephemeral(event.kind)}
        fresh = set(await self.lacking(peer, lasting))
        wanted = [event for event in events if event.id in fresh and not event.is_protected]
        wanted.sort(key=admission_stage)
        answers = [await self._submit(event) for event in wanted]
        again = []
        for event, answer in zip(wanted, answers, strict=True):
            receipt = await asyncio.shield(answer)
            if receipt.is_worth_repeating:
                again.append(event.id)
            else:
                self._remember(peer, event, receipt)
        return again

    async def _submit(self, event: Event) -> "asyncio.Future[Receipt]":
        await self._room.acquire()
        if answer := self._judging.get(event):
            self._room.release()
            return answer

        def judged(answer: "asyncio.Future[Receipt]") -> None:
            del self._judging[event]
            self._room.release()
            answer.exception()  # Its peer may have gone, and nobody else would look.

        answer = asyncio.wrap_future(self._system.ask_later(SubmitEvent(event, Origin.PEER)))
        answer.add_done_callback(judged)
        self._judging[event] = answer
        return answer

    def _remember(self, peer: Url, event: Event, receipt: Receipt) -> None:
        """Only outcomes that come after the signature check say anything about the id."""
        now = time.monotonic()
        if receipt.standing is Standing.HELD:
            self._is_first_sighting(peer, event.id)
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
            parsed = parse_git_event(event) if event.kind != kinds.ANNOUNCEMENT else None
            if parsed and self._is_first_sighting(peer, event.id):
                await self._system.ask_async(EnqueueSync(parsed.identifier, SOON), None)

    def _is_first_sighting(self, peer: Url, event_id: EventId) -> bool:
        if (peer, event_id) in self._sightings:
            return False
        self._sightings[peer, event_id] = None
        if len(self._sightings) > _MAX_SIGHTINGS:
            self._sightings.popitem(last=False)
        return True
