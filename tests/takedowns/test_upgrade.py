"""What takedowns left in a directory of format 2 opens whole. Never rewrite the fixture."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from purgatorio import Directory, Event, Explain, PurgatorioError, RepoAddress
from purgatorio.admin.backup import back_up
from purgatorio.admin.bans import unban
from purgatorio.admin.purge import finish_purges
from purgatorio.git.directory import DataDirectory
from purgatorio.store.bans import list_bans
from purgatorio.store.database import reading
from purgatorio.store.records import history
from tests.actors.conftest import listing_us
from tests.admin.conftest import problems, sql
from tests.admin.controls.conftest import holders, whole_feed
from tests.support.events import Author
from tests.support.git import refs_of
from tests.takedowns.conftest import MAIN

ARCHIVE = Path(__file__).parents[1] / "fixtures/format-2.tar.gz"
with tarfile.open(ARCHIVE) as archive:
    CONTENTS = json.load(archive.extractfile("contents.json"))
EVENTS = {name: Event.from_json(json.dumps(one)) for name, one in CONTENTS["events"].items()}
COMMITS = CONTENTS["commits"]
ALICE, BOB, CAROL, GUEST, TROLL, SPAMMER, FOLLOWER = (Author(bytes([n]) * 32) for n in range(1, 8))


def discussion(name):
    return {f"{name} issue", f"{name} reply"}


def project(name):
    return {name, f"state: {name} code", *discussion(name)}


SERVED = {
    *("poem", "poem, partner's", *discussion("poem"), "pull request"),
    *("state: first verse", "state: second verse"),
    *("plain", "plain, Bob's own", "state: plain code"),
}


def unpack(home):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(home, filter="data")
    return home / "data"


@pytest.fixture
def data(tmp_path):
    """Its clock stood at the start of 2030, like that of an engine."""
    return unpack(tmp_path)


def served(engine):
    return {name for name, event in EVENTS.items() if engine.is_served(event)}


def commits_on_disk(data):
    return {name for name, commit in COMMITS.items() if holders(data, commit)}


def test_it_opens_with_its_bans_held_events_history_and_feed(data, start):
    feed = sql(data, "SELECT seq, type FROM feed")
    engine = start()

    assert served(engine) == SERVED
    assert [one.id for one in engine.ask(Explain())] == [EVENTS["held state"].id]
    request = {f"refs/nostr/{EVENTS['pull request'].id}": COMMITS["pull request"]}
    for owner in (ALICE, BOB):
        assert engine.refs(owner, "poem") == {MAIN: COMMITS["second verse"], **request}
        assert engine.refs(owner, "plain") == {MAIN: COMMITS["plain code"]}
    assert {path.name for path in data.glob("git/*/*")} == {"poem.git", "plain.git"}
    with reading(engine.data.database) as database:
        assert [one.reason for one in list_bans(database)].count("trolling") == 1
        former = {one.state for one in history(database, RepoAddress(ALICE.pubkey, "poem"))}
    assert former == {EVENTS["state: poem code"], EVENTS["state: first verse"]}
    assert sql(data, "SELECT seq, type FROM feed WHERE seq <= ?", CONTENTS["last_seq"]) == feed
    news = [entry for entry in whole_feed(data) if entry.seq > CONTENTS["last_seq"]]
    assert {entry.event.id for entry in news if hasattr(entry, "reason")} >= {
        EVENTS[name].id for name in (*discussion("gone"), *discussion("secret"), "copy of gone")
    }
    assert Directory(data).last_seq() == news[-1].seq and not problems(data)


def test_the_upgrade_only_hides_so_all_can_come_back(data, start):
    commits = commits_on_disk(data)
    engine = start()
    assert commits_on_disk(data) == commits

    unban(engine.system, TROLL.npub, "a test")
    unban(engine.system, f"{CAROL.npub}/films", "a test")
    engine.publish(listing_us(CAROL, "gone"), listing_us(BOB, "secret", maintainers=[ALICE]))
    back = {*project("films"), *project("gone"), *project("secret"), "copy of gone"} - {"gone"}
    assert served(engine) == SERVED | back | {"troll's issue", "troll's pull request"}
    assert engine.is_held(EVENTS["troll's held pull request"])
    for owner, name in ((CAROL, "films"), (CAROL, "gone"), (FOLLOWER, "gone"), (ALICE, "secret")):
        assert refs_of(engine.repository(owner, name).path) == {MAIN: COMMITS[f"{name} code"]}
    assert not problems(data)


def test_its_purge_is_finished_and_what_it_had_deleted_is_erased(data, start):
    with closing(sqlite3.connect(data / "events.sqlite")) as database:  # As some builds leave it.
        database.executescript(
            "PRAGMA secure_delete = OFF; CREATE TABLE t AS SELECT 'gone too'; DROP TABLE t"
        )
    assert holders(data, COMMITS["spam code"]) and holders(data, "gone too")
    engine = start()
    finish_purges(engine.system)
    spam = [EVENTS[name].sig for name in project("spam")]
    assert holders(data, COMMITS["spam code"], *spam, "long gone", "gone too") == []
    assert served(engine) == SERVED and not list(data.glob("purge-*")) and not problems(data)


def test_an_upgrade_without_room_refuses_before_it_changes_anything(data, start, monkeypatch):
    def contents():
        files = (path for path in data.rglob("*") if path.is_file() and path.name != "lock")
        return {path: path.read_bytes() for path in files if not path.match("*.sqlite-*")}

    before = contents()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    with pytest.raises(PurgatorioError, match=r"needs .* of free space.*nothing was changed"):
        start()
    assert contents() == before
    with closing(sqlite3.connect(data / "events.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_backup_keeps_the_format_and_so_is_a_way_back(data, tmp_path):
    for _ in range(2):
        back_up(DataDirectory(data), DataDirectory(tmp_path / "copy"))
    for directory in (data, tmp_path / "copy"):
        with closing(sqlite3.connect(directory / "events.sqlite")) as database:
            assert database.execute("PRAGMA user_version").fetchone() == (2,)
    assert commits_on_disk(tmp_path / "copy") == COMMITS.keys()
