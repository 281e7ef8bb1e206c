"""What a purge would destroy, and destroying it."""

import json
import re
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Set
from contextlib import suppress

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import ZERO_OID, Oid, RepoAddress
from purgatorio.nostr.nip34.bans import Bans
from purgatorio.store.bans import condition_for, load_bans
from purgatorio.store.changes import UNREACHABLE, Destroy, ForgetStates
from purgatorio.store.database import empty_log
from purgatorio.store.events import SERVED, event_in
from purgatorio.store.homes import Homes
from purgatorio.store.reads import select
from purgatorio.store.remnants import pages_in_log, wipe_pages
from purgatorio.store.takedowns import Takedowns

_FIRST_PAGE_WITH_ROWS = 2
_FIRST_LINE = re.compile(r"\AFrom ([0-9a-f]{40}) ")
_BLOBS = re.compile(r"(?m)^index ([0-9a-f]{7})[0-9a-f]*\.\.([0-9a-f]{7})")
"""A file before and after."""


def events_of(database: sqlite3.Connection, target: str) -> Iterator[Event]:
    """Those that a ban names, and those that belong only to the repositories that it names."""
    homes = Homes(database, load_bans(database), Bans([target]))
    condition, values = condition_for(target)
    numbers = database.execute(f"SELECT seq FROM events WHERE {condition} ORDER BY +seq", values)
    for (seq,) in numbers.fetchall():
        for row in select(database, "SELECT * FROM stored WHERE seq = :seq", seq=seq).fetchall():
            event = event_in(row)
            if (home := homes.of(event, row["home"])) != row["home"]:
                homes.moved[event.id] = home
            if homes.is_purged(event, home):
                yield event


def identifiers_of(database: sqlite3.Connection, target: str) -> set[str]:
    """Those under which a ban can move refs."""
    condition, values = condition_for(target)
    rows = database.execute(
        f"SELECT events.identifier, (SELECT group_concat(identifier, '/') FROM pull_refs"
        f" WHERE id = lower(hex(events.id))) FROM events WHERE ({condition})"
        " AND +identifier NOTNULL",
        values,
    )
    return {name for own, others in rows for name in (own, *(others or own).split("/"))}


def states_of_team(
    database: sqlite3.Connection, identifier: str, team: Collection[Pubkey]
) -> Iterator[Event]:
    """All that it has signed or shown, but for those that are held or wait to come back."""
    keys = "(SELECT value FROM json_each(:team))"
    shown = "SELECT '30617:' || owner || ':' || identifier FROM in_view"
    rows = select(
        database,
        f"SELECT * FROM stored WHERE identifier = :identifier AND kind = {kinds.STATE}"
        f" AND (lower(hex(pubkey)) IN {keys} OR substr(home, 7, 64) IN {keys})"
        f" AND (stage IN ('replaced', 'expired') OR {SERVED}"
        f"  OR hidden = 'withdrawn' AND home IN ({shown}))",
        identifier=identifier,
        team=json.dumps(sorted(team)),
    )
    yield from map(event_in, rows)
    former = (
        "SELECT owner, author, coalesce(json, stand_in) FROM history LEFT JOIN stored USING (id)"
        " WHERE history.identifier = ?"
    )
    for owner, author, text in database.execute(former, [identifier]):
        with suppress(Refused):  # A damaged row is for `verify`.
            if owner in team or author in team:
                yield Event.from_json(text)


def commits_kept_out(database: sqlite3.Connection, identifier: str) -> set[Oid]:
    """What earlier purges have dropped as unreachable."""
    rows = database.execute(
        "SELECT oid FROM taken_objects WHERE identifier = ? AND why LIKE ? || '%'",
        (identifier, UNREACHABLE),
    )
    return {oid for (oid,) in rows}


def patches_with(
    database: sqlite3.Connection, identifier: str, objects: Set[Oid]
) -> Iterator[EventId]:
    """The served patches that are or build on one of these commits, or touch one of these files."""
    starts = {oid[:7] for oid in objects}
    patches = f"SELECT * FROM served WHERE kind = {kinds.PATCH} AND substr(home, 72) = :identifier"
    commits_of: dict[EventId, set[Oid]] = {}
    by_commit: defaultdict[Oid, list[EventId]] = defaultdict(list)
    found: list[EventId] = []
    for patch in map(event_in, select(database, patches, identifier=identifier)):
        own = {*patch.values("commit"), *_FIRST_LINE.findall(patch.content)}
        commits_of[patch.id] = own - {ZERO_OID}  # As `git format-patch --zero-commit` writes.
        named = {*commits_of[patch.id], *patch.values("parent-commit")}
        for commit in named:
            by_commit[commit].append(patch.id)
        blobs = {start for pair in _BLOBS.findall(patch.content) for start in pair}
        if named & objects or blobs & starts:
            found.append(patch.id)
    # The next patch of a series builds on the one before, in whatever order they have come.
    while found:
        patch_id = found.pop()
        if patch_id in commits_of:
            yield patch_id
            for commit in commits_of.pop(patch_id):
                found += by_commit.pop(commit, ())


def destroy(database: sqlite3.Connection, takedowns: Takedowns, change: Destroy) -> None:
    """Inside the caller's transaction, and after the ban has been carried out."""
    execute, target = database.execute, change.target
    condition, values = condition_for(target)
    takedowns.take_out(condition, *values, purge=target)
    named = "? IN (id, ':' || author, kind || ':' || author || ':' || identifier)"
    execute(f"DELETE FROM departed WHERE {named}", [target])
    named = f"? IN (lower(hex(id)), '{kinds.STATE}:' || author || ':' || identifier)"
    execute(f"DELETE FROM history WHERE {named}", [target])
    for repo in change.repos:
        _forget_repository(database, takedowns, repo)
    paths = json.dumps([repo.url_path for repo in change.repos])
    execute(
        "UPDATE feed SET updates = '[]' WHERE repo IN (SELECT value FROM json_each(?))", [paths]
    )


def _forget_repository(
    database: sqlite3.Connection, takedowns: Takedowns, repo: RepoAddress
) -> None:
    execute, names = database.execute, (repo.owner, repo.identifier)
    execute("DELETE FROM told_refs WHERE repo = ?", [repo.url_path])
    execute("DELETE FROM attempts WHERE identifier = ?", [repo.identifier])
    if repo.contributor:
        return
    for table in ("history", "sizes"):
        execute(f"DELETE FROM {table} WHERE owner = ? AND identifier = ?", names)
    if not execute("SELECT 1 FROM repositories WHERE identifier = ?", names[1:]).fetchone():
        execute("DELETE FROM departed WHERE identifier = ?", names[1:])
        takedowns.take_out("identifier = ? AND stage = 'expired'", repo.identifier, is_over=True)


def forget_states(database: sqlite3.Connection, takedowns: Takedowns, change: ForgetStates) -> None:
    for key in map(bytes.fromhex, change.ids):
        database.execute("INSERT OR IGNORE INTO purged VALUES (?, ?)", (key, change.target))
        database.execute("DELETE FROM history WHERE id = ?", [key])
        takedowns.take_out("id = ?", key, is_over=True)


class Wipe:
    """Leaves nothing that was erased in the database's files.

    It goes from the last page to the first in steps, and other writes go on between those.
    """

    def __init__(self, pages_per_step: int = 4096) -> None:
        self._pages_per_step = pages_per_step
        self._wiped_from = sys.maxsize
        self._rewritten: set[int] = set()
        """Kept while a reader is in the way, since the log may start afresh once that has left."""

    @property
    def is_done(self) -> bool:
        return self._wiped_from <= _FIRST_PAGE_WITH_ROWS

    def step(self, database: sqlite3.Connection) -> bool:
        """For the one connection that writes. False if a reader is in the way."""
        if not database.execute("PRAGMA auto_vacuum").fetchone()[0]:  # It has no pointer maps.
            raise OSError("the database needs `PRAGMA auto_vacuum = INCREMENTAL; VACUUM`")
        _, _, path = database.execute("PRAGMA database_list").fetchone()
        (page_size,) = database.execute("PRAGMA page_size").fetchone()
        (last,) = database.execute("PRAGMA page_count").fetchone()
        # A write may swap two pages, and so carry a remnant to where we have been already.
        self._rewritten.update(pages_in_log(path, page_size))
        if not empty_log(database):
            return False
        end = min(self._wiped_from, last + 1)
        start = max(_FIRST_PAGE_WITH_ROWS, end - self._pages_per_step)
        rewritten = [n for n in self._rewritten if self._wiped_from <= n <= last]
        try:
            wipe_pages(path, page_size, [*range(start, end), *rewritten])
        finally:
            database.execute("PRAGMA shrink_memory")  # It would write its cached copies back.
        self._wiped_from, self._rewritten = start, set()
        return True


def clear_all_traces(database: sqlite3.Connection) -> bool:
    """In one step, for when no other write waits."""
    return Wipe(sys.maxsize).step(database)
