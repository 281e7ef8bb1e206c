"""The served events of a data directory, in an order in which a relay would take them."""

import sqlite3
import sys
import time
from collections.abc import Iterator, Sequence

from purgatorio.admin.targets import Target
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.mirror.choice import teams_of
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, is_hex32
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import Siblings
from purgatorio.nostr.nip34.git_event import admission_stage
from purgatorio.peers.agenda import Agenda
from purgatorio.peers.topics import RawFilter, filters_for_storage
from purgatorio.store import queries
from purgatorio.store.database import reading
from purgatorio.store.inspection import ids_starting_with
from purgatorio.store.lookups import served_at
from purgatorio.store.reads import one_moment

_BYTES_PER_TURN = 1 << 20


def export(data: DataDirectory, target: Target | None) -> Iterator[bytes]:
    """Yield the JSON of each event: announcements, then states, then the rest, the oldest first."""
    # A server may go on writing, and a state that it replaces meanwhile must not go missing.
    with reading(data.database) as database, one_moment(database):
        if target is None:
            stages: list[RawFilter] = [
                {"kinds": [kinds.ANNOUNCEMENT]},
                {"kinds": [kinds.STATE]},
                {},
            ]
            matches = (one for stage in stages for one in _find(database, Filter.parse(stage)))
            yield from _load(database, list(dict.fromkeys(matches)))
        else:
            events = _belonging_to(database, target)
            events.sort(key=lambda event: (admission_stage(event), event.created_at, event.id))
            yield from (event.to_json() for event in events)


def _belonging_to(database: sqlite3.Connection, target: Target) -> list[Event]:
    """Our own database is asked what `mirror` would ask a relay."""
    agenda, found = Agenda(), dict[EventId, Event]()
    for root in _roots(database, target):
        if root.kind == kinds.ANNOUNCEMENT:
            siblings = _siblings(database, root.value("d") or "")
            for team in teams_of(siblings.keys() & {root.pubkey}, siblings).values():
                for announcement in (siblings[key] for key in team & siblings.keys()):
                    agenda.follow_repository(announcement, team)
                    found[announcement.event.id] = announcement.event
        else:
            agenda.follow_cut_off([root.id])
    while topics := agenda.take_unread():
        for wanted in filters_for_storage(topics):
            for event in _events(database, wanted):
                # A request to vanish refers to nothing, but only known authors' are asked for.
                if agenda.add(event) or event.kind == kinds.VANISH:
                    found[event.id] = event
    return list(found.values())


def _siblings(database: sqlite3.Connection, identifier: str) -> Siblings:
    events = _events(database, Filter.parse({"kinds": [kinds.ANNOUNCEMENT], "#d": [identifier]}))
    return {one.pubkey: Announcement.parse(one) for one in events if one.value("d") == identifier}


def _roots(database: sqlite3.Connection, target: Target) -> list[Event]:
    """The announcements that a target stands for, or else the event."""
    announcements: RawFilter = {"kinds": [kinds.ANNOUNCEMENT]}
    if target.wider:
        _, key, *identifier = target.wider.split(":", 2)
        if identifier:
            return list(filter(None, [served_at(database, target.wider)]))
        return _events(database, Filter.parse(announcements | {"authors": [key]}))
    if target.owner:
        announcements["authors"] = [target.owner]
    for name in (target.name, target.name.removesuffix(".git")):
        if found := _events(database, Filter.parse(announcements | {"#d": [name]})):
            return found
    if target.owner or len(target.name) < 8 or not is_hex32(target.name.ljust(64, "0")):
        return []
    ids = ids_starting_with(database, target.name, limit=2)
    if len(ids) > 1:
        raise PurgatorioError(f"several events start with {target.name}; give more of the id")
    return _events(database, Filter.parse({"ids": ids})) if ids else []


def _events(database: sqlite3.Connection, wanted: Filter) -> list[Event]:
    return [Event.from_json(json) for json in _load(database, _find(database, wanted))]


def _find(database: sqlite3.Connection, wanted: Filter) -> list[queries.Match]:
    """The oldest first."""
    return queries.find(database, [wanted], time.time(), sys.maxsize)[::-1]


def _load(database: sqlite3.Connection, matches: Sequence[queries.Match]) -> Iterator[bytes]:
    for batch in queries.batches(matches, _BYTES_PER_TURN):
        yield from queries.load(database, batch)
