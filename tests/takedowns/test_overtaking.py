"""A takedown may come between an event's screening and its family's decision."""

from contextlib import closing

from purgatorio import Dropped, Settings
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.bans import BY_COMMAND, Ban
from purgatorio.store.changes import Remove, Serve, SetBans
from purgatorio.store.database import open_for_writing
from purgatorio.store.feed import DropReason
from purgatorio.store.writer import Writer


def test_the_feed_tells_of_a_version_whose_successor_is_banned_on_arrival(tmp_path, alice):
    old, new = alice.announce("repo"), alice.announce("repo")
    with closing(open_for_writing(tmp_path / "events.sqlite")) as database:
        writer = Writer(database, Settings(data=tmp_path))
        for wall, changes in enumerate(
            (
                [Serve(Announcement.parse(old))],
                [SetBans((Ban(new.id, "", 0, BY_COMMAND),))],
                [Remove(old.id, DropReason.SUPERSEDED), Serve(Announcement.parse(new))],
            )
        ):
            with writer.transaction(wall, wall):
                writer.write(changes)
    assert Dropped(old, DropReason.SUPERSEDED) in writer.feed.appended
