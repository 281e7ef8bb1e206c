"""What the store's writer remembers between writes never changes a result."""

from contextlib import closing

import pytest

from purgatorio import Origin, Settings
from purgatorio.settings import DAY
from purgatorio.store.changes import Tidy
from purgatorio.store.database import open_for_writing
from purgatorio.store.erasures import SERVED_DAYS, UNSEEN_DAYS
from purgatorio.store.profiles import ProfileTerms
from purgatorio.store.screening import Finding
from purgatorio.store.writer import Writer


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
