"""Reading what has left: former states, and events that expired or were refused."""

import logging
import sqlite3
from collections.abc import Iterator

from purgatorio.errors import Refused
from purgatorio.nostr.event import Event, EventId, is_hex32
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import Departure, Superseded
from purgatorio.store.reads import select

DAY = 86400
HISTORY_DAYS = 30
DEPARTED_DAYS = 7

log = logging.getLogger("purgatorio.store")


def history(
    database: sqlite3.Connection, repo: RepoAddress, since: float = 0.0
) -> Iterator[Superseded]:
    """The repository's former states, the last replaced first."""
    rows = select(
        database,
        "SELECT json, at FROM history WHERE owner = :owner AND identifier = :identifier"
        " AND at >= :since ORDER BY at DESC",
        owner=repo.owner,
        identifier=repo.identifier,
        since=since,
    )
    return (Superseded(repo, state, row["at"]) for row in rows for state in _readable(row["json"]))


def former_objects(
    database: sqlite3.Connection, repo: RepoAddress, since: float = 0.0
) -> frozenset[Oid]:
    states = (State.parse(old.state) for old in history(database, repo, since))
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
            next(_readable(row["json"]), None) if row["json"] else None,
        )
        for row in rows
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
