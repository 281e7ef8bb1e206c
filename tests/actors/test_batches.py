"""Events that arrive together share a round, and each is answered for itself."""

import pytest

from purgatorio import Cancel, Origin, Reason, RepoAddress, Standing, SubmitEvent
from purgatorio.git.quarantine import Quarantine
from purgatorio.messages.requests import SubmitEvents
from purgatorio.nostr.event import Event
from tests.actors.conftest import listing_us

NOWHERE = "1" * 40


def together(engine, *events, origin=Origin.CLIENT):
    receipts = engine.ask(SubmitEvents([SubmitEvent(event, origin) for event in events]))
    assert [receipt.id for receipt in receipts] == [event.id for event in events]
    return [(receipt.standing, receipt.reason) for receipt in receipts]


@pytest.fixture(params=["in memory", "to be loaded"])
def commit(request, engine, alice):
    """Of Alice's served repository. Visits that come while a family loads join its round."""
    commit = engine.host(alice, "repo")
    if request.param == "to be loaded":
        engine.restart()
    return commit


def test_a_repeated_event_is_new_only_once(engine, alice, commit):
    whole, waiting = alice.state("repo", commit), alice.state("repo", NOWHERE)
    assert together(engine, whole, whole, waiting, waiting) == [
        (Standing.SERVED, None),
        (Standing.SERVED, Reason.DUPLICATE),
        (Standing.HELD, None),
        (Standing.HELD, Reason.DUPLICATE),
    ]


def test_a_state_that_is_overtaken_as_it_arrives_is_told_so(engine, alice, bob, commit):
    first = bob.pull_request(alice, "repo", NOWHERE)
    older, newer = alice.state("repo", NOWHERE), alice.state("repo", commit)
    # The first to come may have a round to itself. The others queue up for the next.
    assert together(engine, first, older, newer)[1:] == [
        (Standing.SUPERSEDED, Reason.OUTRANKED),
        (Standing.SERVED, None),
    ]
    assert not engine.is_held(older)


def test_a_refusal_concerns_its_event_alone(engine, alice, bob, commit):
    events = bob.state("repo", commit), bob.pull_request(alice, "repo", NOWHERE)
    standings = together(engine, *events, alice.state("repo", commit))
    assert [standing for standing, _ in standings] == [
        Standing.REFUSED,
        Standing.HELD,
        Standing.SERVED,
    ]


def test_a_sibling_that_comes_after_a_restart_gets_the_refs_of_pull_requests(
    engine, alice, bob, carol
):
    commit = engine.host(alice, "repo", maintainers=[bob])
    request = carol.pull_request(alice, "repo", commit)
    engine.publish(request)
    engine.restart()
    engine.publish(listing_us(bob, "repo", maintainers=[alice]))
    assert engine.refs(bob, "repo")[f"refs/nostr/{request.id}"] == commit


def test_an_event_that_breaks_a_step_fails_alone(engine, alice, bob, expect_traceback):
    engine.host(alice, "repo")

    class Unreadable(Event, frozen=True):
        @property
        def expiration(self):
            raise ZeroDivisionError

    sound = bob.issue(alice, "repo", "two")
    broken = Unreadable(**{name: getattr(sound, name) for name in sound.__struct_fields__})
    assert together(engine, bob.issue(alice, "repo", "one"), broken, sound) == [
        (Standing.SERVED, None),
        (Standing.REFUSED, Reason.ERROR),
        (Standing.SERVED, None),
    ]


def test_a_hunt_looks_at_what_was_held_before_the_round_that_precedes_it(engine, alice):
    commit = engine.fetcher.commit("more", parent=engine.host(alice, "repo"))
    state = alice.state("repo", commit)
    engine.publish(state)
    # As after a kill between moving a pack in and looking at it.
    quarantine = Quarantine(engine.system.settings, RepoAddress(alice.pubkey, "repo"))
    quarantine.receive([engine.fetcher.pack(commit)], Cancel())
    quarantine.publish()
    engine.restart()
    engine.publish(alice.state("repo", NOWHERE))
    engine.advance(1)
    assert engine.is_served(state)
