"""No statement reads a whole table that grows, unless its job is to go over everything.

To try another SQLite, put its library in LD_PRELOAD. `pytest -s` shows every plan.
"""

import json
import re
import sqlite3
import sys
from contextlib import closing

from purgatorio.nostr.nip34.state import State
from purgatorio.store import families, inspection, lookups, overview, usage
from purgatorio.store.database import reading
from purgatorio.store.schema import TABLES
from tests.admin.conftest import run
from tests.admin.controls.conftest import Hosted
from tests.owners.statements import collecting
from tests.simulation.world import simulate
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import Server

SMALL = {"server", "remembered", "members", "bans", "dirty", "throttles", "sqlite_sequence"}
SMALL |= {"unsettled_events", "stays_naming_others"}
"""Tables, and partial indexes, whose size does not follow that of the directory."""

ALIASES = {"walk", "own"}
"""Newer versions of SQLite name a table by these alone."""

MAY_SCAN = {
    # These go over everything: at the start, once a day, or on command.
    "audit._bad_rows",
    "audit.check_rows",
    "bans.spared_identifiers",
    "deadlines.earliest_deadlines",
    "inspection.announcements_not_listing",
    "lookups.authors",
    "lookups.cut_off",
    "overview.announced",
    "overview.identifiers",
    "overview.load",
    "overview.repositories",
    "overview.served_repositories",
    "purging.destroy",
    "takedowns.set_bans",
    "usage.hosted_repositories",
    "usage.usage_by_repository",
    "writer._tidy",
    # These stop after a few rows, or after as many as a setting allows.
    "copies.progress",
    "feed_writer.forget_before",
    "overview.first_arrival",
    "overview.held_ids",
    "overview.incomplete",
    "profiles._let_go",
    "takedowns.work",
    # These count repositories: for `status`, and while a resource is low.
    "overview.count_repositories",
    "usage.bytes_in_packs",
    "usage.claim_of",
}

_SCAN = re.compile(r"SCAN (?:TABLE )?(\w+)(?: AS \w+)?(?: USING (?:COVERING )?INDEX (\w+))?")
_WHOLE_INDEX = re.compile(r"SEARCH .* \((identifier|home|coordinate)>\?\)$")
"""How SQLite words a scan of all rows in which a column is not NULL."""


def ask_what_is_rarely_asked(database, hosted):
    key, issue = hosted.guest.pubkey, hosted.issue
    usage.claim_of(database, hosted.owner.pubkey, 0)
    usage.written_by(database, key, hosted.owner.pubkey)
    lookups.cut_off(database, 10)
    lookups.events_with_sources(database, hosted.name)
    lookups.writers_under(database, issue.id)
    lookups.held_events(database, [issue.id])
    inspection.knows_key(database, key)
    overview.has_pending(database, hosted.name)
    families.state_before(database, State.parse(hosted.state), 0)


def use_every_door(server, tmp_path):
    hosted = Hosted(server, Work(tmp_path / "work"), "repo")
    owner, guest, issue = hosted.owner, hosted.guest, hosted.issue
    profiles = [key.event(0, content="{}") for key in (owner, Author())]
    server.publish(*profiles, guest.event(10002, ("r", server.ws)), guest.delete(Author().event(1)))
    server.publish(
        held := guest.pull_request(owner, "repo", "1" * 40), comment := guest.reply(issue)
    )
    server.publish(guest.delete(comment))
    conditions = {"kinds": [1621, 1111], "authors": [guest.pubkey], "#a": [issue.value("a")]}
    with server.connect() as client:
        for wanted in (
            {},
            {"ids": [issue.id]},
            conditions,
            *({k: v} for k, v in conditions.items()),
        ):
            client.query(wanted)
            client.count(wanted)
    for path in ("/", "/?q=repo", "/metrics", "/healthz", server.path(owner, "repo")):
        assert server.get(path).status == 200
    with reading(server.data / "events.sqlite") as database:
        ask_what_is_rarely_asked(database, hosted)
    for command in (
        *("status", "repos", "bans", "verify", "reload"),
        *(f"{name} {hosted.target}" for name in ("why", "retry", "history")),
        *(f"why {name}" for name in (held.id, held.id[:12], issue.id)),
        *(f"backup {tmp_path / 'copy'}" for _ in range(2)),
        *(f"{verb} {one}" for one in (guest.npub, hosted.target) for verb in ("ban", "unban")),
        *(f"purge {one} --yes" for one in (issue.id, guest.npub, hosted.target)),
    ):
        run(server.data, *command.split())


def test_no_statement_scans_unexpectedly(tmp_path):
    saved = tmp_path / "statements.json"
    traced = [sys.executable, "-m", "tests.owners.statements", saved]
    with collecting() as statements:
        with Server(tmp_path / "data", command=traced, max_repo_bytes="1GiB") as server:
            use_every_door(server, tmp_path)
        for seed in range(6):
            simulate(seed)
    statements |= json.loads(saved.read_text())
    assert len(statements) > 200

    unexpected = set()
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(TABLES)
        tables = {name for (name,) in database.execute("SELECT tbl_name FROM sqlite_master")}
        for origin, statement in sorted(map(tuple, statements.values())):
            plan = [row[3] for row in database.execute(f"EXPLAIN QUERY PLAN {statement}")]
            print(sqlite3.sqlite_version, origin, plan)
            for step in plan if origin not in MAY_SCAN else ():
                scan = _SCAN.match(step)
                is_large = scan and scan[1] in tables | ALIASES and SMALL.isdisjoint(scan.groups())
                if is_large or _WHOLE_INDEX.match(step) or "AUTOMATIC" in step:
                    unexpected.add(f"{origin}: {step}")
    assert not unexpected, "\n".join(sorted(unexpected))
