"""Clients' queries over the served events.

Each statement folds its rows into one value. Python takes the interpreter lock back for every
row, and beside a busy thread that costs far more than the row does.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from purgatorio.nostr.event import EventId
from purgatorio.nostr.filter import Filter

Match = tuple[int, EventId, int, int]
"""Negated time, id, row and size in bytes. Sorted, the newest comes first."""

_PIECE_BYTES = 112 << 10
"""SQLite's buffer grows by doubling, and a block of 256 KiB is slow to get."""
_PROBE_ROWS = 500
_ITEMS_PER_STATEMENT = 10_000
_INDEXES = {"pubkey": "events_by_author", "kind": "events_by_kind"}
_ROWS = "FROM json_each(?) AS wanted CROSS JOIN events ON seq = wanted.value"
_decode_matches = msgspec.json.Decoder(list[Match]).decode


@dataclass(frozen=True, slots=True)
class _Condition:
    """`column` has one of `values`. The column `value` belongs to the tag named `tag`."""

    column: str
    values: Sequence[object]
    tag: str | None = None

    def sql(self, table: str, parameters: list[object]) -> str:
        """Return the text, and append what it binds to `parameters`."""
        among = f"{table}.{self.column} IN ({', '.join('?' * len(self.values))})"
        parameters += self.values
        if self.tag is None:
            return among
        parameters.append(self.tag)
        return f"{among} AND {table}.name = ?"

    @property
    def source(self) -> str:
        if self.tag is not None:
            return "tags AS walk"
        index = _INDEXES.get(self.column)
        return f"events AS walk INDEXED BY {index}" if index else "events AS walk"


def find(
    database: sqlite3.Connection, filters: Sequence[Filter], wall: float, limit: int
) -> list[Match]:
    """What any of `filters` matches, the newest first; at most `limit` for each."""
    found: set[Match] = set()
    with _snapshot(database):
        for one in filters:
            most = _capped(one, limit)
            found.update(_describe(database, _newest_rows(database, one, wall, most))[:most])
    return sorted(found)


def load(database: sqlite3.Connection, matches: Sequence[Match]) -> list[bytes]:
    """The JSON of those `matches` that are still served, in order."""
    pieces = batches(matches, _PIECE_BYTES)
    return [json for piece in pieces for json in _load_at_once(database, piece)]


def batches(matches: Sequence[Match], about_bytes: int) -> Iterator[Sequence[Match]]:
    start = total = 0
    for end, (_, _, _, size) in enumerate(matches, 1):
        total += size
        if total >= about_bytes or end == len(matches):
            yield matches[start:end]
            start, total = end, 0


def _load_at_once(database: sqlite3.Connection, matches: Sequence[Match]) -> list[bytes]:
    rows = _as_json({event_id: row for _, event_id, row, _ in matches})
    # The row of a deleted event can be given to a new one. Compact JSON has no line breaks.
    (joined,) = database.execute(
        f"SELECT CAST(group_concat(events.json, char(10)) AS BLOB) {_ROWS}"
        " WHERE hex(events.id) = upper(wanted.key)",
        (rows,),
    ).fetchone()
    return joined.split(b"\n") if joined else []


def count(database: sqlite3.Connection, filters: Sequence[Filter], wall: float) -> int:
    """How many events any of `filters` matches, whatever their limits."""
    parameters: list[object] = []
    walks = [_walk(one, _conditions(database, one), wall, parameters) for one in filters]
    (total,) = database.execute(
        f"SELECT count(*) FROM ({' UNION '.join(walks)})", parameters
    ).fetchone()
    return int(total)


def items(
    database: sqlite3.Connection, filter: Filter, wall: float, limit: int
) -> list[tuple[int, bytes]]:
    """The time and id of the newest `limit` matches, in ascending order."""
    most = _capped(filter, limit)
    found: list[tuple[int, bytes]] = []
    with _snapshot(database):
        rows = _newest_rows(database, filter, wall, most)
        for start in range(0, len(rows), _ITEMS_PER_STATEMENT):
            matches = _describe(database, rows[start : start + _ITEMS_PER_STATEMENT])
            found += [(-age, bytes.fromhex(event_id)) for age, event_id, _, _ in matches]
    if len(found) > most:
        found = sorted(found, key=lambda item: (-item[0], item[1]))[:most]
    return sorted(found)


def _capped(filter: Filter, limit: int) -> int:
    return limit if filter.limit is None else min(limit, filter.limit)


def _newest_rows(
    database: sqlite3.Connection, filter: Filter, wall: float, limit: int
) -> list[int]:
    """The newest `limit` matches, and all that share a second with the last of them.

    Indexes are ordered by time but not by id, so this is as early as a walk can stop.
    """
    conditions = _conditions(database, filter)

    def newest(filter: Filter, limit: int) -> tuple[list[int], int]:
        parameters: list[object] = []
        rows, oldest = database.execute(
            "SELECT json_group_array(seq), min(created_at) FROM"
            f" ({_walk(filter, conditions, wall, parameters)} ORDER BY created_at DESC LIMIT ?)",
            (*parameters, limit),
        ).fetchone()
        return msgspec.json.decode(rows), oldest

    rows, oldest = newest(filter, limit)
    if not rows or len(rows) < limit:
        return rows
    ties, _ = newest(replace(filter, since=oldest, until=oldest), -1)
    return list({*rows, *ties})


def _describe(database: sqlite3.Connection, rows: list[int]) -> list[Match]:
    (described,) = database.execute(
        "SELECT json_group_array(json_array("
        f"-created_at, lower(hex(events.id)), seq, length(events.json))) {_ROWS}",
        (_as_json(rows),),
    ).fetchone()
    return sorted(_decode_matches(described))


def _conditions(database: sqlite3.Connection, filter: Filter) -> list[_Condition]:
    """The filter's conditions, starting with the one whose index is the cheapest to walk."""
    found = [_Condition("value", list(values), name) for name, values in filter.tags]
    if filter.authors is not None:
        found.append(_Condition("pubkey", [bytes.fromhex(key) for key in filter.authors]))
    if filter.kinds is not None:
        found.append(_Condition("kind", list(filter.kinds)))
    if filter.ids is not None:
        return [_Condition("id", [bytes.fromhex(key) for key in filter.ids]), *found]
    if len(found) < 2:
        return found
    costs = [
        _rows_of(database, filter, walked)
        * (1 + sum(len(other.values) for other in found if other.tag and other is not walked))
        for walked in found
    ]
    found.insert(0, found.pop(costs.index(min(costs))))
    return found


def _rows_of(database: sqlite3.Connection, filter: Filter, condition: _Condition) -> float:
    """How many rows meet the condition, guessed from how fast the newest of them came."""
    if not condition.values:
        return 0
    parameters: list[object] = [filter.since, filter.until]
    rows, span, first = database.execute(
        "SELECT count(*), max(created_at) - min(created_at), min(created_at) FROM"
        f" (SELECT created_at FROM {condition.source} WHERE created_at BETWEEN ? AND ?"
        f" AND {condition.sql('walk', parameters)} ORDER BY created_at DESC LIMIT {_PROBE_ROWS})",
        parameters,
    ).fetchone()
    if rows < _PROBE_ROWS:
        return float(rows)
    (dawn,) = database.execute("SELECT min(created_at) FROM events").fetchone()
    return float(rows * (1 + (first - max(dawn, filter.since)) / (span + 1)))


def _walk(
    filter: Filter, conditions: list[_Condition], wall: float, parameters: list[object]
) -> str:
    """A statement for the time and row of each match. Appends what it binds to `parameters`."""
    if not all(condition.values for condition in conditions):
        return "SELECT 0 AS created_at, 0 AS seq WHERE FALSE"
    first = conditions[0] if conditions else None
    # The plus keeps SQLite from preferring the index of times to that of ids.
    time = "+walk.created_at" if first and first.column == "id" else "walk.created_at"
    terms = [
        f"{time} BETWEEN ? AND ?",
        "+walk.seq NOT IN (SELECT seq FROM events WHERE expiration <= ?)",
    ]
    parameters += (filter.since, filter.until, wall)
    terms += [first.sql("walk", parameters)] if first else []
    for other in conditions[1:]:
        table, same = ("tags", "created_at = walk.created_at AND ") if other.tag else ("events", "")
        terms.append(
            f"EXISTS (SELECT 1 FROM {table} AS other"
            f" WHERE {same}seq = walk.seq AND {other.sql('other', parameters)})"
        )
    source = first.source if first else "events AS walk INDEXED BY events_by_time"
    distinct = "DISTINCT" if first and first.tag and len(first.values) > 1 else ""
    return f"SELECT {distinct} created_at, seq FROM {source} WHERE {' AND '.join(terms)}"


def _as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


@contextmanager
def _snapshot(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN")
    try:
        yield
    finally:
        database.rollback()
