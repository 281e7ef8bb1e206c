"""The change feed: its entries, and reading them."""

import json
import sqlite3
from dataclasses import dataclass, field
from enum import StrEnum
from typing import get_args

import msgspec

from purgatorio.errors import PurgatorioError
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.store.reads import one_moment, select

_PAGE_BYTES = 4 << 20
# A version that has been replaced is shown for as long as its successor is.
# An event that is leaving is shown until it is judged: it may stay, and a reader passes only once.
_ENTRIES = """SELECT *, (
    SELECT json FROM stored WHERE id = feed.id AND hidden IS NULL AND (
        stage IN ('served', 'held') OR EXISTS (
            SELECT 1 FROM events WHERE coordinate = stored.coordinate
            AND stage IN ('served', 'held') AND hidden IS NULL))
) AS json FROM feed"""


class FeedGap(PurgatorioError):
    """The feed cannot go on from that `seq` without leaving something out."""


class DropReason(StrEnum):
    """Later releases may add reasons."""

    EXPIRED = "expired"
    DELETED = "deleted"
    SUPERSEDED = "superseded"
    UNAUTHORISED = "unauthorised"
    BANNED = "banned"
    WITHDRAWN = "withdrawn"
    CLEARED = "cleared"


@dataclass(frozen=True, slots=True)
class Released:
    """An event of any kind is now served, and the refs that it names are in place."""

    event: Event
    waited: float | None = None
    """Seconds in purgatory; None if it never had to wait."""
    seq: int = field(default=0, compare=False)
    """0 for an ephemeral event, which the feed does not keep."""


@dataclass(frozen=True, slots=True)
class Dropped:
    """An event has left purgatory unserved, or is served no more."""

    event: Event
    """When read back from the feed, it has only its id, author, date and kind."""
    reason: DropReason
    seq: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class RefChange:
    """The values are object ids, or None where there is no ref. Those of `HEAD` are branches."""

    ref: str
    old: str | None
    new: str | None


@dataclass(frozen=True, slots=True)
class RefsChanged:
    repo: RepoAddress
    updates: tuple[RefChange, ...]
    seq: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Gone:
    """Stands for a release whose event has since been taken out of view."""

    id: EventId
    seq: int


Entry = Released | Dropped | RefsChanged


def last_seq(database: sqlite3.Connection) -> int:
    rows = select(database, "SELECT seq FROM sqlite_sequence WHERE name = 'feed'")
    return next((row["seq"] for row in rows), 0)


def entries_after(database: sqlite3.Connection, after: int, limit: int = 500) -> list[Entry | Gone]:
    """The next ones; after 0, the oldest that are kept. Raises `FeedGap`."""
    found: list[Entry | Gone] = []
    with one_moment(database):
        last, room = last_seq(database), _PAGE_BYTES
        if after > last:
            raise FeedGap(
                f"the feed ends at {last}, so {after} is from another data directory,"
                " or from after the backup that this one was restored from"
            )
        following = f"{_ENTRIES} WHERE seq > :after ORDER BY seq LIMIT :limit"
        rows = select(database, following, after=after, limit=limit)
        while room > 0 and (row := next(rows, None)):
            room -= len(row["json"] or row["updates"] or "")
            found.append(_entry(row))
    first = found[0].seq if found else last + 1
    if after and first != after + 1:
        raise FeedGap(
            f"entries {after + 1} to {first - 1} are no longer kept (feed-days);"
            " start again from 0, which gives all that are"
        )
    return found


def entries_about(database: sqlite3.Connection, event_id: EventId) -> list[Entry | Gone]:
    """Those that are kept of one git event, the oldest first."""
    own = f"{_ENTRIES} WHERE id = :id AND kind IN (1618, 1619, 30617, 30618) ORDER BY seq"
    return list(map(_entry, select(database, own, id=bytes.fromhex(event_id))))


def ref_changes_after(database: sqlite3.Connection, after: int) -> list[RefsChanged]:
    rows = select(database, "SELECT * FROM feed WHERE seq > :after AND type = 'refs'", after=after)
    return [entry for entry in map(_entry, rows) if isinstance(entry, RefsChanged)]


def _entry(row: sqlite3.Row) -> Entry | Gone:
    seq = row["seq"]
    if repo := RepoAddress.from_url_path(row["repo"] or ""):
        return RefsChanged(repo, tuple(RefChange(*one) for one in json.loads(row["updates"])), seq)
    if row["type"] == "dropped":
        event = Event(row["id"].hex(), row["pubkey"], row["created_at"], row["kind"], (), "", "")
        return Dropped(event, DropReason(row["reason"]), seq)
    if row["json"]:
        return Released(Event.from_json(row["json"]), row["waited"], seq)
    return Gone(row["id"].hex(), seq)


def as_json(entry: Entry | Gone) -> bytes:
    """For the `changes` command and for webhooks."""
    fields: dict[str, object]
    match entry:
        case RefsChanged(repo, updates):
            fields = {"type": "refs", "repo": str(repo), "updates": updates}
        case Released(event):
            fields = {"type": "released", "id": event.id, "event": event}
        case Gone(event_id):
            fields = {"type": "released", "id": event_id, "event": None}
        case Dropped(event, reason):
            fields = {"type": "dropped", "id": event.id, "reason": reason}
    return msgspec.json.encode({"seq": entry.seq, **fields})


EVERY_ENTRY: tuple[type[Entry | Gone], ...] = (*get_args(Entry), Gone)
