"""Waiting for the end of one event's holding."""

import sqlite3
from collections.abc import Iterable

from purgatorio.actors.flows import Flows, Promise
from purgatorio.messages.purgatory import Asked
from purgatorio.messages.requests import AwaitOutcome
from purgatorio.nostr.event import EventId
from purgatorio.store.feed import Dropped, Released, entries_about
from purgatorio.store.inspection import find_event
from purgatorio.store.overview import held_ids
from purgatorio.store.records import is_served


class Outcomes:
    def __init__(self, flows: Flows) -> None:
        self._flows = flows
        self._awaited: dict[EventId, dict[Asked, Promise[Released | Dropped | None]]] = {}

    async def wait_for(self, event_id: EventId, caller: Asked) -> Released | Dropped | None:
        """None if the caller gives up."""
        if not caller.is_awaited():
            return None
        # We listen before we read, so an outcome that falls in between is not missed.
        outcome: Promise[Released | Dropped | None] = self._flows.promise()
        self._awaited.setdefault(event_id, {})[caller] = outcome
        try:
            if past := await self._flows.read(_past_outcome, event_id):
                outcome.keep(past)
            return await outcome
        finally:
            del self._awaited[event_id][caller]
            if not self._awaited[event_id]:
                del self._awaited[event_id]

    def hear(self, notices: Iterable[object]) -> None:
        if not self._awaited:
            return
        for notice in notices:
            if isinstance(notice, Released | Dropped):
                for outcome in self._awaited.get(notice.event.id, {}).values():
                    outcome.keep(notice)

    def forget(self, caller: Asked) -> None:
        if isinstance(caller.request, AwaitOutcome):
            callers = self._awaited.get(caller.request.event_id, {})
            if caller in callers:
                callers[caller].keep(None)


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
