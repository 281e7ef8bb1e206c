"""Collects the SQL that the product runs, with the function that runs it.

python -m tests.owners.statements FILE ARGUMENT... runs our command, and saves its statements.
"""

import json
import re
import sqlite3
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from purgatorio.cli import main

_LITERAL = re.compile(r"x?'[^']*'|\b\d[\d.e+]*|NULL")
_PLANNED = ("SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE", "WITH")


@contextmanager
def collecting():
    """Yield a dictionary that gets, for each shape of statement, its origin and an example."""
    found, real_connect = {}, sqlite3.connect

    def trace(statement):
        if statement.lstrip().startswith(_PLANNED) and (origin := _origin(sys._getframe(1))):
            found.setdefault(origin + _LITERAL.sub("?", statement), (origin, statement))

    def connect(*arguments, **options):
        database = real_connect(*arguments, **options)
        database.set_trace_callback(trace)
        return database

    with patch.object(sqlite3, "connect", connect):
        yield found


def _origin(frame):
    """Such as `feed.last_seq`. None if a test runs the statement."""
    while frame.f_globals["__name__"] in ("purgatorio.store.reads", "purgatorio.store.connection"):
        frame = frame.f_back
    package, _, module = frame.f_globals["__name__"].rpartition(".")
    function = frame.f_code.co_qualname.split(".<locals>")[0].rpartition(".")[2]
    return f"{module}.{function}" if package.startswith("purgatorio") else None


if __name__ == "__main__":
    output = Path(sys.argv.pop(1))
    with collecting() as statements:
        try:
            main()
        finally:
            output.write_text(json.dumps(statements))
