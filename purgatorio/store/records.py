"""Reading back what purgatory wrote."""

import json
import logging
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from purgatorio.errors import Refused
from purgatorio.fetch.contract import FetchResult
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.nip34.announcement import Hosting
from purgatorio.nip34.git_event import compacted
from purgatorio.nip34.policy import Origin
from purgatorio.nip34.state import State
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, is_hex32
from purgatorio.store.changes import Attempt, Departure, Hold, Host, Pin, SavedThrottle, Superseded
from purgatorio.store.served import is_erased

log = logging.getLogger("purgatorio.store")


@dataclass(frozen=True, slots=True)
class Saved:
    """All that purgatory needs to carry on where it stopped."""

    uptime: float = 0.0
    served: tuple[Event, ...] = ()
    held: tuple[Hold, ...] = ()
    erased: frozenset[EventId] = frozenset()
    """Git events whose deletion was stored but not yet carried out."""
    hosts: tuple[Host, ...] = ()
    pins: tuple[Pin, ...] = ()
    dirty: tuple[RepoAddress, ...] = ()
    incomplete: tuple[RepoAddress, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    throttles: tuple[SavedThrottle, ...] = ()


def load(database: sqlite3.Connection) -> Saved:
    rows = database.execute
    served = tuple(
        compacted(event)
        for (text,) in rows(f"SELECT json FROM events WHERE kind IN {tuple(kinds.GIT)}")
        for event in _readable(text)
    )
    held = tuple(
        Hold(compacted(event), Origin(origin), arrived, expires, bool(dormant))
        for _, origin, arrived, expires, dormant, text in rows("SELECT * FROM held")
        for event in _readable(text)
    )
    erasers = {author for (author,) in rows("SELECT DISTINCT author FROM tombstones")}
    events = (*served, *(hold.event for hold in held))
    return Saved(
        uptime=rows("SELECT uptime FROM server").fetchone()[0],
        served=served,
        held=held,
        erased=frozenset(e.id for e in events if e.pubkey in erasers and is_erased(database, e)),
        hosts=tuple(
            Host(RepoAddress(owner, identifier), Hosting(hosting), bool(was_served))
            for owner, identifier, hosting, was_served in rows("SELECT * FROM repositories")
        ),
        pins=tuple(
            Pin(RepoAddress(owner, identifier, bool(contributor)), *rest)
            for owner, identifier, contributor, *rest in rows("SELECT * FROM pins")
        ),
        dirty=tuple(
            RepoAddress(owner, identifier, bool(contributor))
            for owner, identifier, contributor in rows("SELECT * FROM dirty")
        ),
        incomplete=tuple(RepoAddress(*row) for row in rows("SELECT * FROM incomplete")),
        attempts=tuple(
            Attempt(identifier, url, FetchResult(result), detail, at)
            for identifier, url, result, detail, at in rows("SELECT * FROM attempts")
        ),
        throttles=tuple(
            SavedThrottle(domain, tuple(json.loads(starts)), paused_until)
            for domain, starts, paused_until in rows("SELECT * FROM throttles")
        ),
    )


def history(database: sqlite3.Connection, repo: RepoAddress) -> Iterator[Superseded]:
    """The repository's former states, the last replaced first."""
    rows = database.execute(
        "SELECT json, at FROM history WHERE owner = ? AND identifier = ? ORDER BY at DESC",
        (repo.owner, repo.identifier),
    )
    return (Superseded(repo, state, at) for text, at in rows for state in _readable(text))


def former_objects(database: sqlite3.Connection, repo: RepoAddress) -> frozenset[Oid]:
    return frozenset(oid for old in history(database, repo) for oid in State.parse(old.state).oids)


def departures(database: sqlite3.Connection, name: str, limit: int = 50) -> list[Departure]:
    """What expired or was refused under this event id or identifier, the latest first."""
    rows = database.execute(
        "SELECT * FROM departed WHERE id = ?1 OR identifier = ?1 ORDER BY at DESC LIMIT ?2",
        (name, limit),
    )
    return [
        Departure(
            event_id,
            bool(expired),
            kind,
            author,
            identifier,
            Origin(origin),
            reason,
            at,
            next(_readable(text), None) if text else None,
        )
        for event_id, expired, kind, author, identifier, origin, reason, at, text in rows
    ]


def orphans(database: sqlite3.Connection) -> set[EventId]:
    return {event_id.hex() for (event_id,) in database.execute("SELECT id FROM orphans")}


def last_domain(database: sqlite3.Connection) -> str | None:
    domain: str | None = database.execute("SELECT domain FROM server").fetchone()[0]
    return domain


def is_served(database: sqlite3.Connection, event_id: EventId) -> bool:
    if not is_hex32(event_id):
        return False
    found = database.execute("SELECT 1 FROM events WHERE id = ?", (bytes.fromhex(event_id),))
    return found.fetchone() is not None


def _readable(text: bytes) -> Iterator[Event]:
    try:
        yield Event.from_json(text)
    except Refused as error:
        log.error("skipped a damaged row; `purgatorio verify` lists it: %s", error)
