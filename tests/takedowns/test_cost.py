"""What a takedown costs, in SQLite's steps, room and waiting, and what it leaves in the file."""

import os
import random
import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from purgatorio import Origin, Released, Settings
from purgatorio.nostr.event import Event
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.bans import Ban, key_target
from purgatorio.nostr.nip34.policy import ProfileTerms
from purgatorio.store import queries, remnants
from purgatorio.store.changes import InView, JudgeMore, SetBans
from purgatorio.store.database import empty_log, open_for_writing
from purgatorio.store.feed import entries_after
from purgatorio.store.purging import Wipe, clear_all_traces
from purgatorio.store.takedowns import AT_ONCE, PER_BATCH
from purgatorio.store.writer import Writer
from tests.admin.conftest import serving
from tests.admin.controls.conftest import Hosted, refusal
from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import wait_for
from tests.support.store import plant

SPAMMER, OTHER = "a" * 64, "b" * 64


@pytest.fixture
def writer(tmp_path):
    with closing(open_for_writing(tmp_path / "events.sqlite")) as database:
        yield Writer(database, Settings(data=tmp_path))


def notes(key, numbers):
    """The store checks no signatures."""
    return [Event(f"{number:064x}", key, number, 1, (), "spam", "f" * 128) for number in numbers]


def write(writer, change):
    """Return the steps of each transaction that it takes, in tens."""
    steps, has_backlog = [], True

    def count():
        steps[-1] += 1

    writer.database.set_progress_handler(count, 10)
    while has_backlog:
        steps.append(0)
        with writer.transaction(0, 0):
            has_backlog = writer.write([JudgeMore() if steps[1:] else change]).has_backlog
    writer.database.set_progress_handler(None, 0)
    return steps


def fill(writer, events):
    with writer.transaction(0, 0):
        for event in events:
            plant(writer.database, event)


def ban(writer, target):
    return write(writer, SetBans((Ban(target, "", 0, "command"),)))


def test_a_ban_costs_the_same_however_much_is_hidden_already(writer):
    costs = []
    for number, hidden in enumerate((range(100, 120), range(300, 2300))):
        fill(writer, [*notes(spammer := f"{number}" * 64, hidden), *notes(OTHER, [number])])
        ban(writer, key_target(spammer))
        costs.append(sum(ban(writer, f"{number:064x}")))
    assert not writer.database.execute("SELECT 1 FROM served").fetchall()
    assert costs[1] < 2 * costs[0]


def test_a_large_ban_goes_in_batches_so_that_other_writes_get_their_turn(writer):
    fill(writer, notes(SPAMMER, range(3 * PER_BATCH)))
    steps = ban(writer, key_target(SPAMMER))
    assert not writer.database.execute("SELECT 1 FROM served").fetchall()
    assert max(steps) < 0.4 * sum(steps)


def test_a_large_ban_is_in_force_for_queries_from_its_first_write(writer):
    with writer.transaction(0, 0):
        for note in (*notes(SPAMMER, range(3 * PER_BATCH)), *notes(OTHER, [10_000])):
            writer.admit(note, Origin.IMPORT, ProfileTerms())
    with writer.transaction(0, 0):
        assert writer.write([SetBans((Ban(key_target(SPAMMER), "", 0, "command"),))]).has_backlog
    assert queries.count(writer.database, [Filter()], 0) == 1


def test_erased_text_leaves_no_remnant_although_writes_go_on_during_the_wipe(writer, tmp_path):
    """SQLite moves rows between pages as those empty, so sizes and order are mixed."""
    chance, alive, execute = random.Random(1), [], writer.database.execute
    for first in range(0, 20_000, 2000):
        with writer.transaction(0, 0):
            for seq in range(first, first + 2000):
                text = b"<%07d>" % seq * chance.choice((40, 60, 90, 150))
                alive.append(execute("INSERT INTO bodies VALUES (?, ?)", (seq, text)).lastrowid)
            chance.shuffle(alive)
            for _ in range(1400):
                execute("DELETE FROM bodies WHERE seq = ?", [alive.pop()])
    wipe, steps, gaps = Wipe(pages_per_step=250), 0, list(set(range(20_000)) - set(alive))
    chance.shuffle(gaps)
    while not wipe.is_done:
        assert wipe.step(writer.database)
        steps += 1
        with writer.transaction(0, 0):
            for _ in range(300):
                execute("INSERT INTO bodies VALUES (?, ?)", (gaps.pop(), b"." * 900))
    assert steps > 5 and empty_log(writer.database)
    assert execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    found = set(re.findall(rb"<(\d{7})>", (tmp_path / "events.sqlite").read_bytes()))
    assert set(map(int, found)) == set(alive)


def wipe_with_a_remnant_behind_it(writer, path):
    execute, wipe = writer.database.execute, Wipe(pages_per_step=1)
    execute("INSERT INTO bodies VALUES (1, zeroblob(3000)), (2, zeroblob(3000))")
    assert wipe.step(writer.database)
    with path.open("r+b") as file:
        file.seek(-4000, os.SEEK_END)
        file.write(b"erased text")
    execute("UPDATE bodies SET json = randomblob(3000) WHERE seq = 2")
    return wipe


def test_a_remnant_that_a_write_carries_behind_the_wipe_is_wiped_too(writer, tmp_path):
    wipe = wipe_with_a_remnant_behind_it(writer, path := tmp_path / "events.sqlite")
    assert wipe.step(writer.database)
    assert b"erased text" not in path.read_bytes()


def test_a_carried_remnant_is_wiped_although_a_reader_has_held_up_a_step(writer, tmp_path):
    wipe = wipe_with_a_remnant_behind_it(writer, path := tmp_path / "events.sqlite")
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM events")
        assert not wipe.step(writer.database)
    writer.database.execute("UPDATE server SET uptime = 1")  # This starts the log afresh.
    assert wipe.step(writer.database)
    assert b"erased text" not in path.read_bytes()


def rebuilt(path, pragma):
    """As an operator might, by hand."""
    open_for_writing(path).close()
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA journal_mode = DELETE; PRAGMA {pragma}; VACUUM")
    return closing(open_for_writing(path))


def test_a_database_with_the_largest_pages_can_be_wiped(tmp_path):
    with rebuilt(tmp_path / "events.sqlite", "page_size = 65536") as database:
        assert clear_all_traces(database)


def test_a_database_without_pointer_maps_does_not_pass_for_wiped(tmp_path):
    with (
        rebuilt(tmp_path / "events.sqlite", "auto_vacuum = NONE") as database,
        pytest.raises(OSError, match="auto_vacuum"),
    ):
        clear_all_traces(database)


def test_a_wipe_that_has_outlived_its_writer_changes_nothing(writer, tmp_path):
    assert clear_all_traces(writer.database)
    ((root,),) = writer.database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'bans'")
    with (path := tmp_path / "events.sqlite").open("r+b") as file:
        file.seek(root * 4096 - 2048)
        file.write(b"a successor's row")
    for parent, is_kept in ((0, True), (os.getpid(), False)):
        wipe = [sys.executable, "-I", remnants.__file__, path, str(parent), "4096"]
        subprocess.run(wipe, input=str(root), text=True, check=True)
        assert (b"a successor's row" in path.read_bytes()) is is_kept


def test_a_disk_at_its_floor_can_be_cleared_of_spam(tmp_path):
    (config := tmp_path / "settings.toml").touch()
    with serving(data := tmp_path / "data", config=config) as server:
        hosted, spammer = Hosted(server, Work(tmp_path / "work"), "demo"), Author()
        server.publish(*(spammer.issue(hosted.owner, "demo", "spam" * 200_000) for _ in range(8)))
        config.write_text('min-free-bytes = "999999GiB"')
        hosted.run("reload")
        assert "disk is full" in refusal(server, spammer.issue(hosted.owner, "demo"))

        hosted.run("ban", spammer.npub)
        hosted.run("purge", spammer.npub, "--yes")
        assert sum(file.stat().st_size for file in data.glob("events.sqlite*")) < 800_000


def test_pushes_go_on_while_a_purge_waits_for_a_reader(hosted, server):
    with closing(sqlite3.connect(server.data / "events.sqlite")) as reader:
        reader.executescript("BEGIN; SELECT * FROM events")
        with ThreadPoolExecutor(1) as pool:
            purge = pool.submit(
                purgatorio, "purge", hosted.issue.id, "--yes", "--data", server.data
            )
            wait_for(lambda: hosted.run("status", "--json").json["purges"])
            hosted.work.commit("meanwhile")
            server.push(hosted.owner, hosted.name, hosted.work)
            assert not purge.done()
            reader.rollback()
    assert purge.result().returncode == 0 and not hosted.run("status", "--json").json["purges"]


def test_a_feed_reader_misses_no_event_that_stays_with_a_second_repository(tmp_path):
    going, staying = (RepoAddress(digit * 64, "repo") for digit in "ab")
    tags = (("a", going.coordinate), ("a", staying.coordinate))
    issues = [
        Event(f"{n:064x}", "c" * 64, n, 1621, tags, "", "f" * 128) for n in range(2 * AT_ONCE)
    ]
    with closing(open_for_writing(tmp_path / "events.sqlite")) as database:
        writer = Writer(database, Settings(data=tmp_path))
        with writer.transaction(0, 0):
            writer.write([InView(going, True), InView(staying, True)])
            for issue in issues:
                writer.admit(issue, Origin.IMPORT, ProfileTerms())
        with writer.transaction(0, 0):
            assert writer.write([InView(going, False)]).has_backlog
        read = entries_after(database, 0)
        with writer.transaction(0, 0):
            assert not writer.write([JudgeMore()]).has_backlog
        read += entries_after(database, read[-1].seq)
        assert database.execute("SELECT count(*) FROM served").fetchone() == (len(issues),)
    assert len({one.event.id for one in read if isinstance(one, Released)}) == len(issues)
