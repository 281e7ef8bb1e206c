"""The connection that writes. It gathers rows, so that a batch takes few statements a table."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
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
        self._deferred: defaultdict[str, list[tuple[object, ...]]] = defaultdict(list)
        self._last_seqs: dict[str, int] = {}

    def defer(self, statement: str, *rows: tuple[object, ...]) -> None:
        """`statement` has `VALUES {}`. Rows of different statements must not depend on each other.

        It should say `OR FAIL`: a failure ends the whole transaction anyway, and SQLite then need
        not copy every page that it touches in order to undo the one statement.
        """
        self._deferred[statement] += rows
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
        deferred, self._deferred = self._deferred, defaultdict(list)
        for statement, rows in deferred.items():
            for length in _ROWS_PER_STATEMENT:
                while len(rows) >= length:
                    values = list(chain.from_iterable(rows[:length]))
                    super().execute(_with_rows(statement, len(rows[0]), length), values)
                    del rows[:length]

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


@lru_cache
def _with_rows(statement: str, width: int, length: int) -> str:
    row = f"({', '.join('?' * width)})"
    return statement.format(", ".join([row] * length))
