"""The store gathers a batch's rows. A full disk must lose all of them, or none."""

import sqlite3
from contextlib import closing

import pytest

from purgatorio import Origin, Settings
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.store.database import open_for_writing
from purgatorio.store.writer import Writer


@pytest.mark.parametrize("reads_meanwhile", [True, False])
def test_a_batch_that_does_not_fit_leaves_no_row_and_no_gap(tmp_path, alice, reads_meanwhile):
    settings, notes = Settings(data=tmp_path), [alice.event(1, content=c * 50_000) for c in "abc"]
    with closing(open_for_writing(tmp_path / "events.sqlite")) as database:
        writer, execute = Writer(database, settings), database.execute

        def admit(*batch):
            with writer.transaction(0, 0):
                writer.expect(batch)
                for event in batch:
                    writer.admit(event, Origin.IMPORT, Policy(settings).profile_terms(0))
                    if reads_meanwhile:
                        execute("SELECT 1")

        admit(notes[0])
        (pages,) = execute("PRAGMA page_count").fetchone()
        execute(f"PRAGMA max_page_count = {pages + 20}")  # Room for one more.
        with pytest.raises(sqlite3.OperationalError, match="full"):
            admit(*notes[1:])
        admit(notes[2], notes[2])

        kept = [(1, bytes.fromhex(notes[0].id)), (2, bytes.fromhex(notes[2].id))]
        for table in ("events", "events JOIN bodies USING (seq)", "feed"):
            assert execute(f"SELECT seq, id FROM {table} ORDER BY seq").fetchall() == kept
