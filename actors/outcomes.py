"""Waiting for the end of one event's holding."""

import sqlite3

from purgatorio.actors.flows import Flows, Promise
from purgatorio.nostr.event import EventId
from purgatorio.store.feed import Dropped, Released, entries_about
from purgatorio.store.inspection import find_event
from purgatorio.store.overview import held_ids
from purgatorio.store.records import is_served


class Outcomes:
    def __init__(self, flows: Flows) -> None:
        self._flows = flows
        self._awaited: dict[EventId, Promise[Released | Dropped]] = {}

    async def wait_for(self, event_id: EventId) -> Released | Dropped:
        # We listen before we read, so an outcome that falls in between is not missed.
        outcome = self._awaited.setdefault(event_id, self._flows.promise())
        if past := await self._flows.read(_past_outcome, event_id):
            self.hear(past)
        return await outcome

    def hear(self, notice: object) -> None:
        if isinstance(notice, Released | Dropped) and notice.event.id in self._awaited:
            self._awaited.pop(notice.event.id).keep(notice)


def _past_outcome(database: sqlite3.Connection, event_id: EventId) -> Released | Dropped | None:
    """What ended its last holding; None if it is held, or unknown."""
    if event_id in held_ids(database, event_id, 1):
        return None
    match entries_about(database, event_id):
        case [*_, Released() as released, Dropped()]:  # It was served first, and left later.
            return released
        case [*_, Released() | Dropped() as outcome]:
            return outcome
    # The feed forgets its old entries.
    event = find_event(database, event_id) if is_served(database, event_id) else None
    return Released(event) if event else None
