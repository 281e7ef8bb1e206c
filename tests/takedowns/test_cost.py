"""What a takedown costs the store, in SQLite's steps, and what it leaves in its file."""

import random
import re
from contextlib import closing

import pytest

from purgatorio import Settings
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.bans import Ban, key_target
from purgatorio.store.changes import JudgeMore, SetBans
from purgatorio.store.database import open_for_writing
from purgatorio.store.purging import clear_all_traces
from purgatorio.store.takedowns import PER_BATCH
from purgatorio.store.writer import Writer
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


def test_erased_text_leaves_no_remnant_in_the_file(writer, tmp_path):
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
    assert clear_all_traces(writer.database)
    assert execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    found = set(re.findall(rb"<(\d{7})>", (tmp_path / "events.sqlite").read_bytes()))
    assert set(map(int, found)) == set(alive)
