"""What the store's writer remembers between writes never changes a result."""

from contextlib import closing

import pytest

from purgatorio import FetchResult, Origin, Settings
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.settings import DAY
from purgatorio.store.changes import Attempt, InView, Tidy
from purgatorio.store.database import open_for_writing
from purgatorio.store.erasures import SERVED_DAYS, UNSEEN_DAYS
from purgatorio.store.overview import attempts
from purgatorio.store.profiles import ProfileTerms
from purgatorio.store.screening import Finding
from purgatorio.store.writer import MAX_ATTEMPTS, Writer


@pytest.fixture
def writer(tmp_path):
    with closing(open_for_writing(tmp_path / "events.sqlite")) as database:
        yield Writer(database, Settings(data=tmp_path))


def admit(writer, event):
    return writer.admit(event, Origin.IMPORT, ProfileTerms())[0]


def test_an_authors_first_deletion_counts_at_once(writer, alice):
    first, second = (alice.event(1, content=text) for text in "ab")
    with writer.transaction(0, 0):
        assert admit(writer, first) is Finding.STORED
        assert admit(writer, alice.delete(first, second)) is Finding.STORED
        assert admit(writer, first) is admit(writer, second) is Finding.DELETED


def test_a_deletion_counts_again_when_its_removal_is_rolled_back(writer, alice):
    note = alice.event(1)
    with writer.transaction(0, 0):
        admit(writer, alice.delete(note))
    with pytest.raises(OSError, match="disk"), writer.transaction(0, 0):
        writer.write([Tidy((SERVED_DAYS + UNSEEN_DAYS + 1) * DAY)])
        assert admit(writer, note) is Finding.STORED
        raise OSError("the disk is full")
    with writer.transaction(0, 0):
        assert admit(writer, note) is Finding.DELETED


def test_a_batch_takes_few_statements_and_keeps_out_its_own_duplicates(writer, alice):
    issues = [alice.issue(alice, "repo", str(number)) for number in range(256)]
    statements = set()
    with writer.transaction(0, 0):
        writer.write([InView(RepoAddress(alice.pubkey, "repo"), True)])
        writer.database.set_trace_callback(statements.add)
        writer.expect(issues)
        found = [writer.admit(one, Origin.CLIENT, ProfileTerms())[0] for one in issues + issues[:1]]
    assert found == [Finding.STORED] * 256 + [Finding.DUPLICATE]
    assert len(statements) < 50
    assert writer.database.execute("SELECT count(*) FROM served").fetchone() == (256,)


def test_a_failed_transaction_leaves_no_row_for_the_next_and_no_gap_in_the_feed(writer, alice):
    lost, kept = (alice.event(1, content=text) for text in "ab")
    with pytest.raises(OSError, match="the disk failed"), writer.transaction(0, 0):
        admit(writer, lost)
        raise OSError("the disk failed")
    with writer.transaction(0, 0):
        admit(writer, kept)
    rows = writer.database.execute("SELECT feed.seq, id FROM feed JOIN served USING (id)")
    assert rows.fetchall() == [(1, bytes.fromhex(kept.id))]
    assert writer.database.execute("SELECT count(*) FROM events").fetchone() == (1,)


def test_only_the_latest_answers_of_an_identifiers_sources_are_kept(writer):
    urls = [f"https://a.example/{number}.git" for number in range(MAX_ATTEMPTS + 10)]
    with writer.transaction(0, 0):
        writer.write(Attempt("repo", url, FetchResult.FAILED, "", 0) for url in urls)
    assert attempts(writer.database, ["repo"]).keys() == {("repo", url) for url in urls[10:]}
