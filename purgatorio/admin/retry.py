"""Reviving what has expired, and hunting at once."""

import sqlite3

from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.admin.targets import Target
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import AwaitIdle, HuntNow, SubmitEvent
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, newest_first
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.git_event import admission_stage
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.store.changes import Departure
from purgatorio.store.records import is_served


class Revival(Struct, frozen=True):
    kind: int
    receipt: Receipt


class Retried(Struct, frozen=True):
    revivals: list[Revival]
    hunted: list[str]
    """Identifiers."""
    released: list[EventId] | None
    """None if the hunts go on, in a running server."""
    held: list[EventId]

    @property
    def went_well(self) -> bool:
        if self.released is not None and self.held:
            return False
        return bool(self.hunted) or any(revival.receipt.accepted for revival in self.revivals)


def retry(system: System, running: bool, target: Target) -> Retried:
    with system.reading() as database:
        expired = _expired(system, database, target)
    revivals = [Revival(event.kind, _revive(system, event, origin)) for event, origin in expired]
    held = target.held(system)
    # A served repository may lack objects too.
    hosted = (info.address for info in target.repositories(system) if info.hosted)
    hunted = sorted({*(one.identifier for one in held), *(repo.identifier for repo in hosted)})
    for identifier in hunted:
        system.ask(HuntNow(identifier))
    waiting = [one.id for one in held]
    if running or not hunted:
        return Retried(revivals, hunted, None, waiting)
    system.ask(AwaitIdle(), timeout=None)
    revived = (one.receipt.id for one in revivals if one.receipt.standing is Standing.HELD)
    with system.reading() as database:
        released = [one for one in dict.fromkeys([*revived, *waiting]) if is_served(database, one)]
    return Retried(revivals, hunted, released, [one.id for one in target.held(system)])


def _expired(
    system: System, database: sqlite3.Connection, target: Target
) -> list[tuple[Event, Origin]]:
    """The target's expired events and those that they cannot do without, in a workable order."""
    chosen = {gone.id: gone for gone in target.departed(system, database)}
    for identifier in {gone.identifier for gone in chosen.values() if gone.identifier}:
        events = [gone.event for gone in chosen.values() if gone.event]
        for other in Target(identifier).departed(system, database):
            if _is_needed(other, events):
                chosen[other.id] = other
    found = [(gone.event, gone.origin) for gone in chosen.values() if gone.event]
    return sorted(found, key=lambda pair: (admission_stage(pair[0]), newest_first(pair[0])))


def _is_needed(gone: Departure, events: list[Event]) -> bool:
    other = gone.event
    return other is not None and any(_belong(other, one) or _belong(one, other) for one in events)


def _belong(announcement: Event, state: Event) -> bool:
    if (announcement.kind, state.kind) != (kinds.ANNOUNCEMENT, kinds.STATE):
        return False
    return state.pubkey in (announcement.pubkey, *Announcement.parse(announcement).named)


def _revive(system: System, event: Event, origin: Origin) -> Receipt:
    # It was let in once before, so it counts as vouched for.
    return system.ask(SubmitEvent(event, origin, authenticated=True))
