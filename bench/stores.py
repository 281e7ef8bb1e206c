"""Large data directories, written straight to disk in a fraction of the time a server takes.

They are in the first released format, which every release opens. The first start migrates them.
"""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from bench.events import Project
from bench.git import MAIN, tip
from bench.processes import ROOT
from purgatorio.nostr.event import Event

_FORMAT = ROOT / "tests/actors/format-1.sql"
_HOLD_SECONDS = 86_400


class Store:
    def __init__(self, data: Path, domain: str, database: sqlite3.Connection) -> None:
        self._data = data
        self._domain = domain
        self._database = database

    def host(self, project: Project, original: Path, requests: Sequence[Event] = ()) -> None:
        """Serve a copy of `original`, and pull requests for commits of it as if pushed."""
        owner, identifier = project.owner.pubkey, project.address.identifier
        refs = {MAIN: tip(original)}
        self.serve([project.announcement_listing(self._domain), project.state(refs[MAIN])])
        self._insert("repositories", owner, identifier, "listed", False)
        self.serve(requests)
        for request in requests:
            refs[f"refs/nostr/{request.id}"] = commit = request.values("c")[0]
            self._insert("pins", owner, identifier, False, request.id, commit, 0, None)

        path = self._data / f"git/{project.owner.npub}/{identifier}.git"
        shutil.copytree(original, path)
        (path / MAIN).unlink()
        lines = (f"{oid} {name}\n" for name, oid in sorted(refs.items()))
        (path / "packed-refs").write_text("# pack-refs with: sorted \n" + "".join(lines))
        (path / "git-daemon-export-ok").touch()

    def serve(self, events: Iterable[Event]) -> None:
        for event in events:
            keys = (bytes.fromhex(event.id), bytes.fromhex(event.pubkey))
            about = (event.kind, event.created_at, event.coordinate, event.expiration)
            seq = self._insert("events", None, *keys, *about, event.to_json())
            for name, value in event.indexed_tags:
                self._insert("tags", name, value, event.created_at, seq)

    def serve_withdrawn(self, states: Iterable[Event]) -> None:
        """Serve states as they are left when their repositories are withdrawn."""
        for state in states:
            self.serve([state])
            self._insert("orphans", bytes.fromhex(state.id))

    def hold(self, events: Iterable[Event]) -> None:
        for event in events:
            self._insert("held", event.id, "client", 0, _HOLD_SECONDS, False, event.to_json())

    def _insert(self, table: str, *row: object) -> int | None:
        statement = f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})"
        return self._database.execute(statement, row).lastrowid


@contextmanager
def filling(data: Path, domain: str) -> Iterator[Store]:
    with closing(sqlite3.connect(data / "events.sqlite")) as database, database:
        database.executescript(_FORMAT.read_text())
        database.execute("PRAGMA cache_size = -500000")
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in tables:
            database.execute(f"DELETE FROM {table}")
        database.execute("INSERT INTO server VALUES (0, ?, hex(randomblob(16)))", (domain,))
        yield Store(data, domain, database)
