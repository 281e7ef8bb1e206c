"""Reading what has left: former states, and events that expired or were refused."""

import logging
import sqlite3
from collections.abc import Iterator

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, is_hex32
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import Departure, Superseded
from purgatorio.store.reads import select

log = logging.getLogger("purgatorio.store")


def history(
    database: sqlite3.Connection, repo: RepoAddress, since: float = 0.0, banned_too: bool = False
) -> Iterator[Superseded]:
    """The repository's former states, the last replaced first.

    A ban of their author's key leaves them here, since they were on this repository's branches.
    """
    rows = select(
        database,
        "SELECT coalesce(json, stand_in) AS json, at FROM history LEFT JOIN stored USING (id)"
        " WHERE owner = :owner AND history.identifier = :identifier AND at >= :since"
        " AND (:banned_too OR NOT EXISTS (SELECT 1 FROM bans WHERE target IN"
        f"  (lower(hex(id)), '{kinds.STATE}:' || author || ':' || :identifier))) ORDER BY at DESC",
        owner=repo.owner,
        identifier=repo.identifier,
        since=since,
        banned_too=banned_too,
    )
    return (Superseded(repo, state, row["at"]) for row in rows for state in _readable(row["json"]))


def former_objects(
    database: sqlite3.Connection, repo: RepoAddress, since: float = 0.0, banned_too: bool = True
) -> frozenset[Oid]:
    states = (State.parse(old.state) for old in history(database, repo, since, banned_too))
    return frozenset(oid for state in states for oid in state.oids)


def departures(database: sqlite3.Connection, name: str, limit: int = 50) -> list[Departure]:
    """What expired or was refused under this event id or identifier, the latest first."""
    rows = select(
        database,
        "SELECT * FROM departed WHERE id = :name OR identifier = :name"
        " ORDER BY at DESC LIMIT :limit",
        name=name,
        limit=limit,
    )
    return [
        Departure(
            row["id"],
            bool(row["expired"]),
            row["kind"],
            row["author"],
            row["identifier"],
            Origin(row["origin"]),
            row["reason"],
            row["at"],
            _revivable(database, row["id"]) if row["expired"] else None,
        )
        for row in rows
    ]


def _revivable(database: sqlite3.Connection, event_id: EventId) -> Event | None:
    kept = "SELECT json FROM stored WHERE id = :id AND hidden IS NULL"
    rows = select(database, kept, id=bytes.fromhex(event_id))
    return next((event for row in rows for event in _readable(row["json"])), None)


def last_domain(database: sqlite3.Connection) -> str | None:
    domain: str | None = database.execute("SELECT domain FROM server").fetchone()[0]
    return domain


def is_served(database: sqlite3.Connection, event_id: EventId) -> bool:
    if not is_hex32(event_id):
        return False
    found = database.execute("SELECT 1 FROM served WHERE id = ?", (bytes.fromhex(event_id),))
    return found.fetchone() is not None


def _readable(text: bytes) -> Iterator[Event]:
    try:
        yield Event.from_json(text)
    except Refused as error:
        log.error("skipped a damaged row; `purgatorio verify` lists it: %s", error)
