"""The change feed tells of everything that changes what is served."""

import json
from dataclasses import replace

import pytest

from purgatorio import (
    ClearAll,
    Directory,
    Dropped,
    FeedGap,
    PurgatorioError,
    RefChange,
    RefsChanged,
    Released,
    RepoAddress,
)
from purgatorio.messages.requests import RunUpkeep
from purgatorio.store.feed import EVERY_ENTRY, as_json
from tests.actors.conftest import listing_us, unwritable

MAIN = "refs/heads/main"
DAY = 86400


def read(engine, *kinds, after=0):
    return Directory(engine.settings.data).subscribe(*kinds, after=after).drain()


def drops(engine):
    return [(notice.event.id, notice.reason) for notice in read(engine, Dropped)]


def moves(engine):
    return [notice.updates for notice in read(engine, RefsChanged)]


def test_refs_come_before_the_release_and_live_notices_are_the_same(engine, alice):
    commit = engine.host(alice, "repo")
    refs, *released = entries = read(engine)
    assert refs == RefsChanged(RepoAddress(alice.pubkey, "repo"), (RefChange(MAIN, None, commit),))
    assert [notice.event.kind for notice in released] == [30617, 30618]
    live = engine.told(Released | RefsChanged)
    assert live == entries and [one.seq for one in live] == [one.seq for one in entries] == [
        1,
        2,
        3,
    ]


def test_a_subscriber_goes_on_from_its_seq_after_a_restart_and_then_live(engine, alice):
    engine.host(alice, "repo")
    first, second, third = (alice.issue(alice, "repo") for _ in range(3))
    engine.publish(first, second)
    seq = engine.told(Released)[-2].seq
    engine.restart()
    feed = engine.system.subscribe(Released, after=seq)
    assert feed.drain() == [Released(second)]
    engine.publish(third)
    engine.system.stop()
    assert list(feed) == [Released(third)]


def test_head_and_a_withdrawal_are_ref_updates(engine, alice):
    commit = engine.host(alice, "repo")
    dev = "refs/heads/dev"
    engine.publish(alice.state("repo", {dev: commit}, head=dev))
    engine.publish(alice.announce("repo"))
    engine.publish(listing_us(alice, "repo"))
    assert moves(engine)[1:] == [
        (RefChange("HEAD", MAIN, dev), RefChange(dev, None, commit), RefChange(MAIN, commit, None)),
        (RefChange(dev, commit, None),),
        (RefChange(dev, None, commit),),
    ]


def test_refs_that_moved_just_before_a_failure_are_still_told(engine, alice):
    commit, dev = engine.host(alice, "repo"), "refs/heads/dev"
    with unwritable(engine.repository(alice, "repo").path / "HEAD"):  # It moves last.
        engine.publish(alice.state("repo", {MAIN: commit, dev: commit}, head=dev))
        engine.system.stop()
    assert dev in engine.refs(alice, "repo")
    engine.restart()
    assert moves(engine)[1:] == [(RefChange("HEAD", MAIN, dev), RefChange(dev, None, commit))]


def test_each_way_out_of_purgatory_has_its_reason(engine, alice, bob):
    commit = engine.host(alice, "repo", maintainers=[bob])
    superseded, unauthorised = alice.state("repo", "1" * 40), bob.state("repo", "2" * 40)
    deleted, cleared, expired = (bob.pull_request(alice, "repo", n * 40) for n in "345")
    engine.publish(superseded, unauthorised, deleted, cleared)
    engine.publish(alice.state("repo", commit), listing_us(alice, "repo"), bob.delete(deleted))
    engine.ask(ClearAll())
    engine.publish(expired)
    engine.advance(1800)
    assert drops(engine) == [
        (superseded.id, "superseded"),
        (unauthorised.id, "unauthorised"),
        (deleted.id, "deleted"),
        (cleared.id, "cleared"),
        (expired.id, "expired"),
    ]
    assert engine.told(Dropped)[-1].event == expired


def test_a_dormant_announcement_is_dropped_once(engine, alice):
    announcement = listing_us(alice, "repo")
    engine.publish(announcement)
    engine.advance(2 * DAY)
    assert drops(engine) == [(announcement.id, "expired")]


def test_a_replaced_event_stays_in_the_feed_until_it_is_deleted(engine, alice):
    commit = engine.host(alice, "repo")
    old = engine.told(Released)[-1]
    engine.publish(alice.state("repo", commit))
    assert old in read(engine, Released) and drops(engine) == []

    engine.publish(alice.delete(old.event))
    assert old not in read(engine, Released)
    (line,) = (as_json(one) for one in read(engine, *EVERY_ENTRY) if one.seq == old.seq)
    assert json.loads(line) == {"seq": 3, "type": "released", "id": old.event.id, "event": None}


def test_a_cursor_that_would_skip_something_is_refused(engine, alice):
    engine.host(alice, "repo")
    engine.settings = replace(engine.settings, feed_days=2)
    engine.restart(down_for=3 * DAY)
    engine.ask(RunUpkeep())
    assert read(engine) == read(engine, after=3) == []
    engine.publish(alice.issue(alice, "repo"))
    assert [notice.seq for notice in read(engine)] == [4]
    with pytest.raises(FeedGap, match="entries 3 to 3 are no longer kept"):
        engine.system.subscribe(after=2)
    with pytest.raises(FeedGap, match="ends at 4"):
        engine.system.subscribe(after=5)
    with pytest.raises(PurgatorioError, match="after must be"):
        engine.system.subscribe(after="4")
