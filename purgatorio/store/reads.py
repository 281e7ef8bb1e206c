"""How the store reads: columns by name, and several statements as of one moment."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from purgatorio.nostr.nip34.address import RepoAddress


def select(database: sqlite3.Connection, statement: str, **values: object) -> sqlite3.Cursor:
    cursor = database.execute(statement, values)
    cursor.row_factory = sqlite3.Row
    return cursor


def address(row: sqlite3.Row) -> RepoAddress:
    return RepoAddress(row["owner"], row["identifier"], bool(row["contributor"]))


@contextmanager
def one_moment(database: sqlite3.Connection) -> Iterator[None]:
    """Nothing that is written during the block is seen in it. Blocks may be nested."""
    if database.in_transaction:
        yield
        return
    database.execute("BEGIN")
    try:
        yield
    finally:
        database.rollback()
