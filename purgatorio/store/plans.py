"""Which index answers a filter, and the statement that walks it.

SQLite cannot know which condition is the selective one, and any estimate can be misled by how
events are dated. So the indexes race: each is read back from the newest event for the same
number of rows, and the one that gets furthest is walked. If that is not far enough, they race
again over more rows. A query thus costs a small multiple of its best index.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from purgatorio.nostr.filter import Filter
from purgatorio.store.events import SERVED

_FIRST_RACE_ROWS = 256
_GROWTH = 4
_INDEXES = {"pubkey": "events_by_author", "kind": "events_by_kind"}


class _Condition(Struct, frozen=True):
    """`column` has one of `size` values. The column `value` belongs to a tag."""

    column: str
    size: int
    test: str
    parameters: tuple[object, ...]

    @property
    def is_tag(self) -> bool:
        return self.column == "value"

    def sql(self, parameters: list[object]) -> str:
        """Return the text, and append what it binds to `parameters`."""
        parameters += self.parameters
        return self.test

    def rows(self, since: int, until: int, parameters: list[object]) -> str:
        """The FROM and WHERE of the rows that meet it, read from its own index."""
        index = f"INDEXED BY {_INDEXES[self.column]}" if self.column in _INDEXES else ""
        table = "tags" if self.is_tag else "events"
        # The plus keeps SQLite from preferring the index of times to that of ids.
        time = "+created_at" if self.column == "id" else "created_at"
        parameters += (since, until)
        rows = f"FROM {table} AS walk {index} WHERE {time} BETWEEN ? AND ?"
        rows += f" AND {self.sql(parameters)}"
        return rows if self.is_tag else f"{rows} AND {SERVED}"


class _Distance(NamedTuple):
    """How far back some of an index's newest rows go. The least is the best."""

    rows: int
    oldest: int


class QueryPlan(Struct, frozen=True):
    """A way to find every match from `since` to `until`."""

    since: int
    until: int
    walked: _Condition | None
    looked_up: Sequence[_Condition] = ()
    """Checked anew for each row of the walk."""
    listed: Sequence[_Condition] = ()
    """Checked against a list of their rows, which is made once."""

    def sql(self, wall: float, parameters: list[object]) -> str:
        """A statement for each match's time and row. Appends what it binds to `parameters`."""
        if self.walked:
            terms = [self.walked.rows(self.since, self.until, parameters)]
        else:
            by_time = "FROM events AS walk INDEXED BY events_by_time"
            terms = [f"{by_time} WHERE created_at BETWEEN ? AND ? AND {SERVED}"]
            parameters += (self.since, self.until)
        terms.append("+seq NOT IN (SELECT seq FROM events WHERE expiration <= ?)")
        parameters.append(wall)
        terms.append("NOT EXISTS (SELECT 1 FROM unjudged WHERE seq = walk.seq AND is_leaving)")
        for other in self.listed:
            terms.append(f"+seq IN (SELECT seq {other.rows(self.since, self.until, parameters)})")
        for other in self.looked_up:
            row = "tags WHERE created_at = walk.created_at AND" if other.is_tag else "events WHERE"
            terms.append(f"EXISTS (SELECT 1 FROM {row} seq = walk.seq AND {other.sql(parameters)})")
        if self.walked and self.walked.is_tag:  # An event keeps its tags while it is out of view.
            terms.append(f"EXISTS (SELECT 1 FROM events WHERE seq = walk.seq AND {SERVED})")
        may_repeat = self.walked and self.walked.is_tag and self.walked.size > 1
        return f"SELECT {'DISTINCT' if may_repeat else ''} created_at, seq {' AND '.join(terms)}"


def plans(database: sqlite3.Connection, filter: Filter, wanted: float) -> Iterator[QueryPlan]:
    """Plans that reach ever further back and may hold `wanted` matches. The last has them all."""
    conditions = _conditions(filter)
    whole = QueryPlan(filter.since, filter.until, conditions[0] if conditions else None)
    if len(conditions) < 2:
        yield whole
        return
    if filter.ids is not None:
        yield _with_checks(database, whole, len(filter.ids), conditions)
        return
    # Looking up the values is paid in every race, so a long list starts with a long one.
    length = _FIRST_RACE_ROWS + filter.size
    while True:
        distances = [_distance(database, filter, condition, length) for condition in conditions]
        best = min(distances)
        plan = replace(whole, walked=conditions[distances.index(best)])
        if best.rows < length:
            yield _with_checks(database, plan, best.rows, conditions)
            return
        if length > wanted and best.oldest < filter.until:
            # The race may have stopped in the middle of its last second.
            yield _with_checks(database, replace(plan, since=best.oldest + 1), length, conditions)
        length *= _GROWTH


def _distance(
    database: sqlite3.Connection, filter: Filter, condition: _Condition, most: int
) -> _Distance:
    parameters: list[object] = []
    rows = condition.rows(filter.since, filter.until, parameters)
    found = database.execute(
        "SELECT count(*), coalesce(min(created_at), 0)"
        f" FROM (SELECT created_at {rows} ORDER BY created_at DESC LIMIT ?)",
        (*parameters, most),
    )
    return _Distance(*found.fetchone())


def _with_checks(
    database: sqlite3.Connection, plan: QueryPlan, walked_rows: int, conditions: list[_Condition]
) -> QueryPlan:
    """Checking a row's tag takes a look-up for each value, so listing the tag can be cheaper."""

    def is_cheaper_listed(other: _Condition) -> bool:
        if not other.is_tag or other.size < 2:
            return False
        parameters: list[object] = []
        rows = other.rows(plan.since, plan.until, parameters)
        look_ups = walked_rows * other.size
        beyond = database.execute(f"SELECT 1 {rows} LIMIT 1 OFFSET ?", (*parameters, look_ups))
        return beyond.fetchone() is None

    others = [condition for condition in conditions if condition is not plan.walked]
    listed = list(filter(is_cheaper_listed, others))
    return replace(plan, looked_up=[c for c in others if c not in listed], listed=listed)


def _conditions(filter: Filter) -> list[_Condition]:
    """That on ids comes first."""
    found = []
    for column, keys in (("id", filter.ids), ("pubkey", filter.authors)):
        if keys is not None:
            found.append(_one_of(column, "BLOB", list(map(bytes.fromhex, keys))))
    if filter.kinds is not None:
        found.append(_one_of("kind", "INTEGER", [b"%d" % kind for kind in filter.kinds]))
    for name, values in filter.tags:
        tag = _one_of("value", "TEXT", [value.encode() for value in values])
        found.append(
            replace(tag, test=f"{tag.test} AND name = ?", parameters=(*tag.parameters, name))
        )
    return found


def _one_of(column: str, type: str, values: list[bytes]) -> _Condition:
    if len(values) == 1:  # Only then does the index give its rows in order of time.
        return _Condition(column, 1, f"{column} = CAST(? AS {type})", (values[0],))
    # SQLite caps a statement's variables, and its JSON holds neither bytes nor a NUL. So the
    # values travel joined, with the start and length of each. An empty blob would count as NULL.
    values.sort()
    edges = accumulate(map(len, values), initial=1)
    places = [start << 32 | end - start for start, end in pairwise(edges)]
    value = f"CAST(substr(?, place.value >> 32, place.value & 0xFFFFFFFF) AS {type})"
    test = f"{column} IN (SELECT {value} FROM json_each(?) AS place)"
    parameters = (b"".join([*values, b"."]), msgspec.json.encode(places).decode())
    return _Condition(column, len(values), test, parameters)
