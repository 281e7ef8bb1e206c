"""The connection that writes. It gathers rows, so that a batch takes few statements a table."""

import sqlite3
from collections.abc import Iterable
from functools import cache
from itertools import chain
from typing import Any

# Each length is a statement of its own for SQLite to prepare and keep, so there are only a few.
_ROWS_PER_STATEMENT = (256, 128, 64, 32, 16, 8, 4, 2, 1)


class WriteConnection(sqlite3.Connection):
    """Deferred rows are written before any other statement runs, so nobody can miss them.

    Every statement hands Python's lock to another thread, and that costs more than a row does.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.absent: set[str] = set()
        """Ids that were looked up in a batch, and of which no event has been added since."""
        self._deferred: dict[str, tuple[str, list[tuple[object, ...]]]] = {}
        """A statement and its rows, by table."""
        self._last_seqs: dict[str, int] = {}

    def defer(self, table: str, statement: str, *rows: tuple[object, ...]) -> None:
        """`statement` has `VALUES {}`, and touches no other table.

        It should say `OR FAIL`: a failure ends the whole transaction anyway, and SQLite then need
        not copy every page that it touches in order to undo the one statement.
        """
        earlier = self._deferred.get(table)
        if earlier and earlier[0] == statement:
            earlier[1].extend(rows)
            return
        self._deferred[table] = (statement, list(rows))
        if earlier:
            self._write(*earlier)
        if not self.in_transaction:
            self.flush()

    def next_seq(self, table: str) -> int:
        """The number for a new row, which a deferred insert could not tell in time."""
        if table not in self._last_seqs:
            last = self.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = ?", (table,))
            self._last_seqs[table] = last.fetchone()[0] or 0
        self._last_seqs[table] += 1
        return self._last_seqs[table]

    def flush(self) -> None:
        while self._deferred:
            self._write(*self._deferred.popitem()[1])

    def _write(self, statement: str, rows: list[tuple[object, ...]]) -> None:
        start = 0
        for length in _ROWS_PER_STATEMENT:
            while len(rows) - start >= length:
                values = list(chain.from_iterable(rows[start : start + length]))
                super().execute(_with_rows(statement, len(rows[0]), length), values)
                start += length

    def execute(self, statement: str, values: Any = (), /) -> sqlite3.Cursor:
        if self._deferred:
            self.flush()
        return super().execute(statement, values)

    def executemany(self, statement: str, rows: Iterable[Any], /) -> sqlite3.Cursor:
        self.flush()
        return super().executemany(statement, rows)

    def rollback(self) -> None:
        self._deferred.clear()
        self._last_seqs.clear()
        super().rollback()


@cache
def _with_rows(statement: str, width: int, length: int) -> str:
    row = f"({', '.join('?' * width)})"
    return statement.format(", ".join([row] * length))
