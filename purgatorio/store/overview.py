"""Questions that span families."""

import json
import sqlite3
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby

from msgspec import Struct

from purgatorio.errors import Refused
from purgatorio.git.fetch.contract import FetchResult
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import maintainers_by_owner
from purgatorio.store.changes import Attempt, SavedThrottle
from purgatorio.store.deadlines import Deadline, earliest_deadlines
from purgatorio.store.reads import address, select

Attempts = dict[tuple[str, str], Attempt]
"""By identifier and URL."""

_WANTS_OBJECTS = f"kind != {kinds.ANNOUNCEMENT}"


class HeldGroup(Struct, frozen=True):
    """Held events that are alike."""

    author: Pubkey
    kind: int
    dormant: bool
    events: int
    bytes: int


class Saved(Struct, frozen=True):
    """What a start needs. It grows with what is held or unfinished, not with what is served."""

    uptime: float
    held: list[HeldGroup]
    placeholders: int
    deadlines: list[Deadline]
    pending: list[str]
    """The identifiers of held states and pull requests."""
    lagging: list[RepoAddress]
    """Dirty or incomplete."""
    throttles: list[SavedThrottle]


class ServedRepository(Struct, frozen=True):
    announcement: Announcement
    maintainers: frozenset[Pubkey]
    hosting: str
    since: float
    changed_at: int
    """The date of its announcement or of its maintainers' last state, whichever is later."""


def load(database: sqlite3.Connection) -> Saved:
    (server,) = select(
        database,
        "SELECT uptime, (SELECT count(*) FROM pull_refs INDEXED BY placeholders"
        " WHERE expires IS NOT NULL) AS placeholders FROM server",
    )
    sound = "FROM stays CROSS JOIN events USING (seq) WHERE identifier IS NOT NULL"
    groups = (
        "SELECT lower(hex(pubkey)) AS author, kind, dormant, count(*) AS events,"
        f" sum(weight) AS bytes {sound} GROUP BY pubkey, kind, dormant"
    )
    pending = f"SELECT identifier {sound} AND {_WANTS_OBJECTS} GROUP BY 1 ORDER BY min(seq)"
    lagging = "SELECT * FROM dirty UNION SELECT *, FALSE FROM incomplete"
    return Saved(
        server["uptime"],
        [HeldGroup(**row) for row in select(database, groups)],
        server["placeholders"],
        earliest_deadlines(database),
        [row["identifier"] for row in select(database, pending)],
        list(map(address, select(database, lagging))),
        [
            SavedThrottle(row["domain"], tuple(json.loads(row["starts"])), row["paused_until"])
            for row in select(database, "SELECT * FROM throttles")
        ],
    )


def first_arrival(database: sqlite3.Connection) -> float | None:
    rows = select(database, "SELECT arrived FROM stays WHERE NOT dormant ORDER BY arrived LIMIT 1")
    return next((row["arrived"] for row in rows), None)


def has_pending(database: sqlite3.Connection, identifier: str) -> bool:
    rows = select(
        database,
        f"SELECT 1 FROM held WHERE identifier = :identifier AND {_WANTS_OBJECTS}"
        " UNION ALL SELECT 1 FROM stays, json_each(also_named)"
        " WHERE also_named IS NOT NULL AND value = :identifier LIMIT 1",
        identifier=identifier,
    )
    return any(rows)


def held_ids(
    database: sqlite3.Connection, target: str | None, limit: int | None
) -> dict[EventId, str]:
    """The held events with this id or identifier, the oldest first, each with its identifier."""
    if target is None:
        chosen = "stays CROSS JOIN events USING (seq) WHERE TRUE"
    else:
        chosen = "held WHERE (id = :id OR identifier = :target)"
    rows = select(
        database,
        f"SELECT id, identifier FROM {chosen} AND NOT dormant AND +identifier IS NOT NULL"
        " ORDER BY arrived, seq LIMIT :limit",
        target=target,
        id=bytes.fromhex(target) if target and is_hex32(target) else None,
        limit=-1 if limit is None else min(int(limit), sys.maxsize),
    )
    return {row["id"].hex(): row["identifier"] for row in rows}


def attempts(database: sqlite3.Connection, identifiers: Collection[str]) -> Attempts:
    own = "SELECT * FROM attempts WHERE identifier = :identifier"
    rows = (row for one in identifiers for row in select(database, own, identifier=one))
    found = (Attempt(**{**row, "result": FetchResult(row["result"])}) for row in rows)
    return {(attempt.identifier, attempt.url): attempt for attempt in found}


def identifiers(database: sqlite3.Connection) -> list[str]:
    """All under which anything is stored."""
    named = "SELECT identifier FROM {} WHERE identifier IS NOT NULL"
    tables = " UNION ".join(map(named.format, ("served", "held", "pull_refs")))
    return [row["identifier"] for row in select(database, tables)]


def announced(database: sqlite3.Connection) -> list[str]:
    """The identifiers of the known announcements."""
    named = f"SELECT identifier FROM {{}} WHERE kind = {kinds.ANNOUNCEMENT} AND +identifier NOTNULL"
    both = " UNION ".join(map(named.format, ("served", "stays CROSS JOIN events USING (seq)")))
    return [row["identifier"] for row in select(database, both)]


def repositories(database: sqlite3.Connection) -> list[RepoAddress]:
    """The hosted ones, dormant or not, and those of contributors."""
    rows = select(
        database,
        "SELECT owner, identifier, FALSE AS contributor FROM repositories"
        " UNION SELECT owner, identifier, TRUE FROM pull_refs WHERE contributor",
    )
    return list(map(address, rows))


def served_repositories(database: sqlite3.Connection) -> Iterator[ServedRepository]:
    """All that are hosted and served. No body is read but those of announcements."""
    in_view = "identifier IS NOT NULL AND stage IN ('served', 'held') AND hidden IS NULL"
    rows = select(
        database,
        "SELECT identifier, lower(hex(pubkey)) AS author, kind, stage, created_at,"
        f" iif(kind = {kinds.ANNOUNCEMENT}, json, NULL) AS json FROM stored"
        f" WHERE {in_view} AND kind IN {tuple(kinds.REPOSITORY)} ORDER BY identifier",
    )
    for identifier, family in groupby(rows, key=lambda row: row["identifier"]):
        yield from _served_in(database, identifier, list(family))


def _served_in(
    database: sqlite3.Connection, identifier: str, rows: list[sqlite3.Row]
) -> Iterator[ServedRepository]:
    announcements = {}
    for row in rows:
        if row["kind"] == kinds.ANNOUNCEMENT:
            with suppress(Refused, ValueError):  # It is damaged, and `verify` lists it.
                announcements[row["author"]] = Announcement.parse(Event.from_json(row["json"]))
    served = [row for row in rows if row["stage"] == "served"]
    owners = {row["author"] for row in served if row["kind"] == kinds.ANNOUNCEMENT}
    signed_at = {row["author"]: row["created_at"] for row in served if row["kind"] == kinds.STATE}

    stances = "SELECT owner FROM stances WHERE identifier = :identifier AND declines"
    declining = {row["owner"] for row in select(database, stances, identifier=identifier)}
    teams = maintainers_by_owner(announcements, declining)
    hosts = "SELECT owner, hosting, since FROM repositories WHERE identifier = :identifier"
    for owner, hosting, since in select(database, hosts, identifier=identifier):
        if owner in owners and owner in announcements:
            announcement, team = announcements[owner], teams[owner]
            dates = [announcement.event.created_at, *(signed_at.get(key, 0) for key in team)]
            yield ServedRepository(announcement, team, hosting, since, max(dates))


def incomplete(database: sqlite3.Connection, limit: int) -> list[RepoAddress]:
    statement = "SELECT *, FALSE AS contributor FROM incomplete LIMIT :limit"
    return list(map(address, select(database, statement, limit=limit)))


def count_repositories(database: sqlite3.Connection) -> dict[str, int]:
    """How many hosted ones are served, and how many held."""
    (row,) = select(
        database,
        "SELECT (SELECT count(*) FROM repositories) - count(*) AS served,"
        " total(NOT dormant) AS held FROM stays CROSS JOIN events USING (seq)"
        " CROSS JOIN repositories USING (identifier)"
        f" WHERE kind = {kinds.ANNOUNCEMENT} AND owner = lower(hex(pubkey))",
    )
    return {"served": row["served"], "held": int(row["held"])}
