"""Every released format opens whole. Never edit a dump: add the next format's beside it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from purgatorio import Explain, FetchResult
from purgatorio.messages.requests import GetRepositories
from purgatorio.store.schema import FORMAT_VERSION, open_for_writing

LAYOUT = "SELECT sql FROM sqlite_master ORDER BY name"


def load_dump(version, path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((Path(__file__).parent / f"format-{version}.sql").read_text())
        return database.execute(LAYOUT).fetchall()


def test_the_tables_change_only_with_the_format_version(tmp_path):
    with closing(open_for_writing(tmp_path / "new")) as database:
        assert database.execute(LAYOUT).fetchall() == load_dump(FORMAT_VERSION, tmp_path / "old")


def test_format_one_opens(start, tmp_path):
    (tmp_path / "data").mkdir()
    load_dump(1, tmp_path / "data/events.sqlite")
    engine = start()

    known = {info.address.identifier: info for info in engine.ask(GetRepositories())}
    assert {name: (info.status, info.hosting) for name, info in known.items()} == {
        "served": ("served", "mirrored"),
        "held": ("held", "mirrored"),
    }
    assert engine.is_served(known["served"].state.event)
    _, state = engine.ask(Explain("held"))
    assert (state.expires_in, state.sources[0].last.result) == (1700, FetchResult.MISSING)
