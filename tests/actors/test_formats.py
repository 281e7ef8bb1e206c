"""Every released format opens whole. Never edit a dump: add the next format's beside it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from purgatorio import Explain, FetchResult, PurgatorioError
from purgatorio.messages.requests import GetRepositories
from purgatorio.store.database import FORMAT_VERSION, open_for_writing
from tests.actors.conftest import listing_us

LAYOUT = "SELECT sql FROM sqlite_master ORDER BY name"
FORMATS = range(1, FORMAT_VERSION + 1)


def load_dump(version, path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((Path(__file__).parent / f"format-{version}.sql").read_text())
        return database.execute(LAYOUT).fetchall()


def test_the_tables_change_only_with_the_format_version(tmp_path):
    with closing(open_for_writing(tmp_path / "new")) as database:
        assert database.execute(LAYOUT).fetchall() == load_dump(FORMAT_VERSION, tmp_path / "old")


@pytest.mark.parametrize("version", FORMATS)
def test_an_upgraded_database_has_the_tables_of_a_new_one(version, tmp_path):
    load_dump(version, tmp_path / "old")
    with closing(open_for_writing(tmp_path / "old")) as database:
        assert database.execute(LAYOUT).fetchall() == load_dump(FORMAT_VERSION, tmp_path / "new")


def test_an_upgrade_that_fails_halfway_changes_nothing(tmp_path):
    load_dump(1, tmp_path / "old")
    with closing(sqlite3.connect(tmp_path / "old")) as database:
        database.execute("DROP TABLE throttles")  # It is first missed on the way to format 3.
        layout = database.execute(LAYOUT).fetchall()
    with pytest.raises(PurgatorioError, match="no such table: throttles"):
        open_for_writing(tmp_path / "old")
    with closing(sqlite3.connect(tmp_path / "old")) as database:
        assert database.execute(LAYOUT).fetchall() == layout
        assert database.execute("PRAGMA user_version").fetchone() == (1,)


def test_a_later_format_is_refused_untouched(start, tmp_path):
    (tmp_path / "data").mkdir()
    path = tmp_path / "data/events.sqlite"
    load_dump(FORMAT_VERSION, path)
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(PurgatorioError, match="upgrade Purgatorio"):
        start()
    assert path.read_bytes() == before


def test_an_old_sqlite_is_named(start, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(PurgatorioError, match=r"SQLite 3\.35 or later is needed"):
        start()


def test_the_number_of_a_replaced_event_is_not_given_out_again(engine, alice):
    def last():
        with closing(sqlite3.connect(engine.data.database)) as database:
            return database.execute("SELECT max(seq) FROM events").fetchone()

    engine.host(alice, "repo")
    engine.publish(listing_us(alice, "repo"))
    before = last()
    engine.publish(listing_us(alice, "repo"))
    assert last() > before


@pytest.mark.parametrize("version", FORMATS)
def test_a_released_format_opens(version, start, tmp_path):
    (tmp_path / "data").mkdir()
    load_dump(version, tmp_path / "data/events.sqlite")
    engine = start()

    known = {info.address.identifier: info for info in engine.ask(GetRepositories())}
    assert {name: (info.status, info.hosting) for name, info in known.items()} == {
        "served": ("served", "mirrored"),
        "held": ("held", "mirrored"),
    }
    assert engine.is_served(known["served"].state.event)
    _, state = engine.ask(Explain("held"))
    assert (state.expires_in, state.sources[0].last.result) == (1700, FetchResult.MISSING)
