"""Clients' queries over the served events.

Each statement folds its rows into one value. Python takes the interpreter lock back for every
row, and beside a busy thread that costs far more than the row does.
"""

import math
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from purgatorio.nostr.event import EventId
from purgatorio.nostr.filter import Filter
from purgatorio.store.plans import QueryPlan, plans
from purgatorio.store.reads import one_moment

Match = tuple[int, EventId, int, int]
"""Negated time, id, row and size in bytes. Sorted, the newest comes first."""

_PIECE_BYTES = 112 << 10
"""SQLite's buffer grows by doubling, and a block of 256 KiB is slow to get."""
_ITEMS_PER_STATEMENT = 10_000
_ROWS = "FROM json_each(?) AS wanted CROSS JOIN served ON seq = wanted.value"
_decode_matches = msgspec.json.Decoder(list[Match]).decode


def find(
    database: sqlite3.Connection,
    filters: Sequence[Filter],
    wall: float,
    limit: int,
    total: int = sys.maxsize,
) -> list[Match]:
    """What any of `filters` matches, the newest first; at most `limit` for each.

    The filters that match the most share evenly what the others leave of `total`.
    """
    found: set[Match] = set()
    with one_moment(database):
        answers = [(_newest_rows(database, one, wall, _capped(one, limit)), one) for one in filters]
        answers.sort(key=lambda answer: min(len(answer[0]), _capped(answer[1], limit)))
        for done, (rows, one) in enumerate(answers):
            share = (total - len(found)) // (len(answers) - done)
            found.update(_describe(database, rows)[: _capped(one, min(limit, share))])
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
    rows = _as_json([row for _, _, row, _ in matches])
    # Compact JSON has no line breaks.
    (joined,) = database.execute(
        f"SELECT CAST(group_concat(served.json, char(10)) AS BLOB) {_ROWS}",
        (rows,),
    ).fetchone()
    return joined.split(b"\n") if joined else []


def count(database: sqlite3.Connection, filters: Sequence[Filter], wall: float) -> int:
    """How many events any of `filters` matches, whatever their limits."""
    parameters: list[object] = []
    walks = [next(plans(database, one, math.inf)).sql(wall, parameters) for one in filters]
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
    with one_moment(database):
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

    def newest(plan: QueryPlan, limit: int) -> tuple[list[int], int]:
        parameters: list[object] = []
        rows, oldest = database.execute(
            "SELECT json_group_array(seq), min(created_at) FROM"
            f" ({plan.sql(wall, parameters)} ORDER BY created_at DESC LIMIT ?)",
            (*parameters, limit),
        ).fetchone()
        return msgspec.json.decode(rows), oldest

    if limit == 0:
        return []
    for plan in plans(database, filter, limit):
        rows, oldest = newest(plan, limit)
        if len(rows) == limit:
            ties, _ = newest(replace(plan, since=oldest, until=oldest), -1)
            return list({*rows, *ties})
    return rows


def _describe(database: sqlite3.Connection, rows: list[int]) -> list[Match]:
    (described,) = database.execute(
        "SELECT json_group_array(json_array("
        f"-created_at, lower(hex(served.id)), seq, bytes)) {_ROWS}",
        (_as_json(rows),),
    ).fetchone()
    return sorted(_decode_matches(described))


def _as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
