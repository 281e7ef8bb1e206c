import pytest

from purgatorio import Origin, Settings
from purgatorio.admin.bans import ban
from purgatorio.store.changes import Tidy
from purgatorio.store.database import open_for_writing
from purgatorio.store.writer import Writer
from tests.support.events import Author

KINDS = (0, 10002, 10318)


def test_a_strangers_profile_is_small_and_comes_from_a_client(engine, alice):
    assert not engine.submit(alice.event(0), origin=Origin.PEER).accepted
    large = alice.event(0, content="x" * 16_384)
    assert "16 KiB" in engine.publish(large).message
    assert all(engine.publish(alice.event(kind)).accepted for kind in KINDS)
    engine.host(alice, "repo")
    assert engine.submit(alice.event(0, content=large.content), origin=Origin.PEER).accepted


def test_the_oldest_strangers_make_room_unless_they_have_become_known(start, alice):
    engine = start(max_stranger_profiles=2)
    engine.host(alice, "repo")
    keys = [Author() for _ in range(4)]
    profiles = [key.event(0) for key in keys]
    engine.publish(*profiles[:2], keys[0].issue(alice, "repo"), keys[1].event(5), *profiles[2:])
    assert list(map(engine.is_served, profiles)) == [True, False, True, True]


@pytest.mark.parametrize(("days", "kept"), [(29, True), (31, False)])
def test_a_strangers_profile_goes_after_thirty_days(engine, alice, days, kept):
    added = Author()
    engine.publish(*(profiles := [key.event(0) for key in (Author(), alice, added)]))
    engine.host(alice, "repo")
    database = open_for_writing(engine.data.database)
    Writer(database, Settings(allow_repos=(added.npub,))).write([Tidy(1893456000 + days * 86400)])
    database.close()
    assert list(map(engine.is_served, profiles)) == [kept, True, True]


def test_a_key_stays_known_while_a_ban_hides_its_events(start, alice):
    engine, guest = start(max_stranger_profiles=1), Author()
    engine.host(alice, "repo")
    engine.publish(profile := guest.event(0), guest.issue(alice, "repo"))
    ban(engine.system, alice.npub, "", "command", "a test")
    engine.publish(Author().event(0))
    assert engine.is_served(profile)


def test_a_profile_makes_nothing_related(engine, alice):
    named = alice.event(1)
    profile = alice.event(0, ("e", named.id))
    assert engine.publish(profile).accepted
    for event in (named, alice.reply(profile), alice.event(1, ("a", profile.coordinate))):
        assert not engine.publish(event).accepted


@pytest.mark.parametrize("setting", ["allow_repos", "members"])
def test_a_closed_server_keeps_only_known_keys_profiles(start, alice, setting):
    engine = start(**{setting: (alice.npub,)}, private=setting == "members")
    for kind in (*KINDS, 10317):
        assert engine.publish(alice.event(kind)).accepted
        refusal = engine.publish(Author().event(kind))
        assert refusal.message == "blocked: the operator must add your key first"


def test_a_read_only_archive_keeps_only_server_lists_from_strangers(start, alice):
    engine = start(archive_all=True)
    assert [engine.publish(alice.event(kind)).accepted for kind in (0, 10317)] == [False, True]
