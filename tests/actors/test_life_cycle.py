"""Holding, replacing, expiring and deleting."""

import time

import pytest

from purgatorio import (
    CountHeld,
    Dropped,
    Origin,
    RemoveFromQueue,
    RepoAddress,
    Standing,
    SubmitEvent,
)
from purgatorio.nostr.nip34.push import PushRefused
from tests.actors.conftest import HERE, listing_us
from tests.support.events import Author

A = "https://a.example/repo.git"
MAIN = "refs/heads/main"
DAY = 86400


def test_a_held_announcement_stays_held_when_resent_or_replaced(engine, alice):
    older, first = listing_us(alice, "repo"), listing_us(alice, "repo")
    assert engine.publish(first).message == "purgatory: won't be served until git data arrives"
    assert engine.repository(alice, "repo").exists()
    assert engine.publish(first).message == "duplicate: in purgatory"
    assert engine.publish(older).standing is Standing.SUPERSEDED
    state = alice.state("repo", "1" * 40)
    engine.publish(state)
    engine.advance(1000)

    newer = listing_us(alice, "repo")
    assert engine.publish(newer).standing is Standing.HELD
    engine.advance(1799)
    assert [engine.is_held(event) for event in (first, newer, state)] == [False, True, True]


def test_an_announcement_must_list_us_in_both_tags(engine, alice):
    for clone, relay in [(A, f"wss://{HERE}"), (f"https://{HERE}/x", f"wss://{HERE}.org")]:
        receipt = engine.publish(alice.announce("repo", clone, relays=[relay]))
        assert receipt.message.startswith(f"blocked: the announcement must list {HERE}")
    spelled = alice.announce("repo", f"HTTPS://{HERE}:443/", relays=[f"ws://{HERE.upper()}/"])
    assert engine.publish(spelled).accepted


def test_two_clone_tags_are_merged_unless_a_client_sends_them(engine, alice):
    announcement = listing_us(alice, "repo", tags=[("clone", A)])
    assert engine.publish(announcement).message.startswith("invalid:")
    engine.submit(announcement, alice.state("repo", "1" * 40), origin=Origin.PEER)
    engine.advance(1)
    assert engine.urls() == [A]


def test_leaving_evicts_a_held_repository_and_withdraws_a_served_one(engine, alice):
    engine.publish(listing_us(alice, "held"))
    assert not engine.publish(alice.announce("held", A)).accepted
    assert not engine.repository(alice, "held").exists()

    commit = engine.host(alice, "served")
    assert engine.publish(alice.announce("served", A)).standing is Standing.SERVED
    assert not engine.repository(alice, "served").exists()
    engine.publish(listing_us(alice, "served"))
    assert engine.refs(alice, "served") == {MAIN: commit}


def test_a_mirrored_repository_stays_whatever_later_versions_list(engine, alice):
    _, commit = engine.want(alice, "repo", A, offered=True)
    engine.advance(1)
    engine.restart()
    engine.publish(alice.announce("repo", "https://elsewhere.example/x"))
    assert engine.refs(alice, "repo") == {MAIN: commit}


def test_time_spent_down_does_not_count(engine, alice, bob):
    engine.host(alice, "repo")
    events = [alice.state("repo", "1" * 40), bob.pull_request(alice, "repo", "2" * 40, A)]
    engine.publish(*events)
    engine.advance(1000)
    engine.restart(down_for=DAY)
    fetches = len(engine.urls())
    engine.advance(799.9)
    assert all(map(engine.is_held, events))
    assert len(engine.urls()) > fetches
    engine.advance(0.1)
    assert {notice.event for notice in engine.told(Dropped)} == set(events)


def test_nothing_expires_during_a_progressing_fetch(start, alice):
    engine = start(hold_seconds=10)
    engine.fetcher.block(A)
    state, _ = engine.want(alice, "repo", A, offered=True)
    for _ in range(8):
        engine.advance(20 if engine.urls() else 1)
        engine.fetcher.trickle(A, 1 << 20)
    engine.fetcher.unblock(A)
    engine.settle()
    assert engine.is_served(state)
    assert engine.told(Dropped) == []


def test_a_silent_fetch_puts_off_no_expiry(start, alice):
    engine = start(hold_seconds=10)
    engine.fetcher.block(A)
    state, _ = engine.want(alice, "repo", A)
    engine.advance(10)
    assert not engine.is_held(state)


def test_nothing_expires_while_our_throttle_delays_its_first_try(start, alice):
    engine = start(hold_seconds=10, max_per_minute=1)
    states = [engine.want(alice, name, f"{A}/{name}", offered=True)[0] for name in "abc"]
    engine.advance(121)
    assert all(map(engine.is_served, states))


def test_nothing_expires_during_a_push_for_up_to_a_day(start, alice):
    engine = start(hold_seconds=DAY - 200)
    commit = engine.fetcher.commit("one")
    announcement = listing_us(alice, "repo")
    engine.publish(announcement, alice.state("repo", commit))
    engine.ask(RemoveFromQueue("repo"))
    repo = RepoAddress(alice.pubkey, "repo")
    permit = engine.begin_push(repo, {MAIN: commit})
    engine.advance(DAY - 1)
    assert engine.is_held(announcement)
    engine.advance(1)
    with pytest.raises(PushRefused, match="does not host"):
        engine.finish_push(repo, permit)


def test_an_unrelated_owners_fetch_puts_off_no_expiry(start, alice, bob):
    engine = start(hold_seconds=10)
    engine.fetcher.block(A)
    engine.publish(listing_us(bob, "repo"))
    engine.want(alice, "repo", A)
    engine.advance(2)
    engine.fetcher.trickle(A, 1000)
    engine.advance(8)
    assert engine.repository(alice, "repo").exists()
    assert not engine.repository(bob, "repo").exists()


def test_an_expired_announcement_is_revived_by_a_state_for_a_day(engine, alice):
    early, late = listing_us(alice, "early"), listing_us(alice, "late")
    engine.publish(early, late)
    engine.advance(1800)
    assert not engine.repository(alice, "early").exists()
    engine.restart()
    engine.advance(DAY - 1)
    assert engine.publish(alice.state("early", "1" * 40)).standing is Standing.HELD
    assert engine.is_held(early)
    assert engine.repository(alice, "early").exists()
    engine.advance(1)
    assert not engine.publish(alice.state("late", "1" * 40)).accepted


def test_an_expired_event_returns_from_a_client_but_for_a_week_not_from_a_peer(engine, alice):
    engine.host(alice, "repo")
    states = [alice.state("repo", f"{n}" * 40) for n in (1, 2)]
    engine.publish(*states)
    engine.advance(1800)
    assert engine.submit(states[0], origin=Origin.PEER).message.startswith("blocked:")
    assert engine.publish(states[0]).standing is Standing.HELD
    engine.restart(down_for=7 * DAY)
    engine.advance(3600)
    assert engine.submit(states[1], origin=Origin.PEER).standing is Standing.HELD


def test_only_its_author_deletes_a_held_event(engine, alice, bob):
    commit = engine.fetcher.commit("one")
    state = alice.state("repo", commit)
    engine.publish(listing_us(alice, "repo"), state, bob.delete(state))
    assert engine.is_held(state)
    engine.publish(alice.delete(state))
    assert not engine.is_held(state)
    assert engine.publish(state).message.startswith("blocked:")
    with pytest.raises(PushRefused, match="no maintainer has signed"):
        engine.push(alice, "repo", {MAIN: commit})


def test_deleting_by_coordinate_reaches_up_to_its_own_time(engine, alice):
    states = [alice.state("repo", f"{n}" * 40, at=n) for n in (1, 2, 3)]
    deletion = alice.event(5, ("a", f"30618:{alice.pubkey}:repo"), at=2)
    engine.publish(listing_us(alice, "repo"), *states, deletion)
    assert [engine.is_held(state) for state in states] == [False, False, True]


def test_a_deletion_catches_an_event_that_is_still_on_its_way(engine, alice):
    announcement, state = listing_us(alice, "repo"), alice.state("repo", {})
    for event in (announcement, state, alice.delete(state)):
        engine.system.tell(SubmitEvent(event))
    engine.settle()
    assert not engine.is_served(state)
    assert engine.ask(CountHeld()).states == 0


def test_deleting_a_held_announcement_takes_its_repository_and_states(engine, alice):
    announcement = listing_us(alice, "repo")
    engine.publish(announcement, alice.state("repo", "1" * 40), alice.delete(announcement))
    assert engine.ask(CountHeld()).events == 0
    assert not engine.repository(alice, "repo").exists()


def test_a_withdrawn_repository_comes_back_for_ninety_days(engine, alice):
    commits = {name: engine.host(alice, name) for name in ("soon", "late")}
    engine.publish(alice.event(5, *(("a", alice.coordinate(name)) for name in commits)))
    assert not engine.repository(alice, "soon").exists()

    assert engine.publish(listing_us(alice, "soon")).standing is Standing.SERVED
    assert engine.refs(alice, "soon") == {MAIN: commits["soon"]}
    engine.restart(down_for=91 * DAY)
    engine.advance(3600)
    assert engine.publish(listing_us(alice, "late")).standing is Standing.HELD


def test_deleting_the_current_state_falls_back_and_at_last_withdraws(engine, alice, bob):
    first = engine.host(alice, "repo", maintainers=[bob])
    newer = bob.state("repo", {"refs/heads/other": first})
    engine.publish(newer, bob.delete(newer))
    assert engine.refs(alice, "repo") == {MAIN: first}

    engine.publish(alice.event(5, ("a", f"30618:{alice.pubkey}:repo")))
    assert (engine.refs(alice, "repo"), engine.ask(CountHeld()).announcements) == ({}, 1)
    engine.advance(1800)
    assert not engine.repository(alice, "repo").exists()
    assert engine.data.withdrawn(RepoAddress(alice.pubkey, "repo")).present([first])


@pytest.mark.parametrize(
    ("relay", "gone"), [("ALL_RELAYS", True), (f"wss://{HERE}/", True), ("wss://x.example", False)]
)
def test_vanishing_takes_everything_but_only_if_it_names_us(engine, alice, relay, gone):
    engine.host(alice, "repo")
    issue, held = alice.issue(alice, "repo"), alice.state("repo", "1" * 40)
    engine.publish(issue, held, alice.event(62, ("relay", relay)))
    left = [
        engine.is_served(issue),
        engine.is_held(held),
        engine.repository(alice, "repo").exists(),
    ]
    assert left == [not gone] * 3


def test_a_state_past_its_expiration_tag_is_withdrawn(engine, alice, bob):
    first = engine.host(alice, "repo", maintainers=[bob])
    until = ("expiration", str(int(time.time()) + 100))
    state = bob.state("repo", {"refs/heads/other": first}, tags=[until])
    engine.publish(state)
    engine.advance(100)
    assert engine.refs(alice, "repo") == {MAIN: first}
    assert engine.publish(state).message == "invalid: the event has expired"


@pytest.mark.parametrize(
    "limit", [{"max_held_events": 3}, {"max_held_per_author": 3}, {"max_held_bytes": 1500}]
)
def test_purgatory_has_limits_and_names_them(start, alice, limit):
    engine = start(**limit)
    engine.publish(listing_us(alice, "repo"))
    states = [alice.state("repo", f"{n}" * 40) for n in (1, 2, 3)]
    assert engine.publish(*states[:2]).accepted
    refusal = engine.publish(states[2]).message
    assert refusal.startswith("rate-limited:")
    assert next(iter(limit)).replace("_", "-") in refusal
    engine.publish(alice.delete(states[0]))
    assert engine.publish(states[2]).accepted


def test_announcing_again_keeps_no_state_beyond_a_day(start, alice):
    engine = start(hold_seconds=DAY - 100)
    state = alice.state("repo", "1" * 40)
    engine.publish(listing_us(alice, "repo"), state)
    engine.ask(RemoveFromQueue("repo"))
    engine.advance(DAY - 200)
    engine.publish(listing_us(alice, "repo"))
    engine.advance(199)
    assert engine.is_held(state)
    engine.advance(1)
    assert not engine.is_held(state)


def test_a_replaced_state_leaves_no_alarm_for_its_expiration_tag(engine, alice):
    commit = engine.host(alice, "repo")
    far = [("expiration", "9999999999")]
    states = [alice.state("repo", commit, tags=far) for _ in range(5)]
    engine.publish(states[0])
    alarms = len(engine.core.flows._alarms._current)
    engine.publish(*states)
    assert len(engine.core.flows._alarms._current) == alarms


@pytest.mark.parametrize("limit", [{"max_held_events": 4}, {"max_held_bytes": 1900}])
def test_dormant_announcements_leave_half_of_the_room(start, limit):
    engine = start(**limit)

    def fill():
        receipts = [engine.publish(listing_us(Author(), "repo")) for _ in range(5)]
        return sum(receipt.accepted for receipt in receipts)

    assert fill() == 4
    engine.advance(3600)
    assert fill() in (1, 2)
    engine.advance(3600)
    assert fill() in (1, 2)


def test_a_peers_expired_event_comes_back_only_when_vouched_for(engine, alice):
    announcement = listing_us(alice, "repo", tags=[("clone", A)])
    engine.submit(announcement, origin=Origin.PEER)
    engine.advance(2 * DAY)
    assert not engine.submit(announcement, origin=Origin.PEER).accepted
    vouched = SubmitEvent(announcement, Origin.PEER, authenticated=True)
    assert engine.ask(vouched).standing is Standing.HELD
