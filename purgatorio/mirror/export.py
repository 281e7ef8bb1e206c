"""The served events of a data directory, in an order in which a relay would take them."""

import sqlite3
import sys
import time
from collections.abc import Iterator, Sequence

from purgatorio.admin.targets import Target
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.mirror.selection import Selection
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.nip34.git_event import admission_stage
from purgatorio.peers.topics import RawFilter, Topic, filters_for_storage
from purgatorio.store import queries
from purgatorio.store.database import reading
from purgatorio.store.inspection import ids_starting_with
from purgatorio.store.lookups import served_at
from purgatorio.store.reads import one_moment
from purgatorio.urls import Url

_HERE = Url("ws", "this-directory.invalid", None, "")
"""Stands for our own database, which is asked what `mirror` would ask a relay."""
_BYTES_PER_TURN = 1 << 20


def export(data: DataDirectory, target: Target | None) -> Iterator[bytes]:
    """Yield the JSON of each event: announcements, then states, then the rest, the oldest first."""
    if not data.database.exists():
        raise PurgatorioError(f"{data.root} is not a data directory; name one with --data")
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
    selection = Selection(is_private=False, is_listed=lambda _: True)
    for event in _roots(database, target):
        if event.kind == kinds.ANNOUNCEMENT:
            selection.want(event.pubkey, event.value("d"), [_HERE])
        else:
            selection.want_thread(event.id, _HERE)
    asked: set[Topic] = set()
    while topics := set(selection.questions.pop(_HERE, ())) - asked:
        asked |= topics
        for wanted in filters_for_storage(topics):
            selection.offer(_HERE, _events(database, wanted))
        selection.settle()  # The announcements are asked for first, and come all at once.
    return [event for _, event in selection.chosen]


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
