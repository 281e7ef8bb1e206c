"""Refs move only because a maintainer signed or deleted a state, and `verify` agrees."""

import time
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from purgatorio import RepoAddress
from purgatorio.messages.requests import RunUpkeep
from purgatorio.settings import DAY
from purgatorio.store.feed import entries_after
from purgatorio.store.records import history
from tests.actors.conftest import listing_us
from tests.admin.conftest import problems, run
from tests.owners.conftest import MAIN, advance
from tests.support.git import git

TAG = "refs/tags/v1"


def with_roles(author, lead, *maintainers):
    return listing_us(
        author, "repo", tags=[("M", lead.pubkey), *(("m", m.pubkey) for m in maintainers)]
    )


def stopped(engine):
    engine.system.stop()
    return engine.settings.data


DEPARTURES = {
    "leaves": lambda alice, bob, _: bob.announce("repo", tags=[("m", bob.pubkey, "1", "2")]),
    "deletes the announcement": lambda alice, bob, own: bob.delete(own),
    "is dropped": lambda alice, bob, _: with_roles(alice, alice),
}


@pytest.mark.parametrize("departure", DEPARTURES)
def test_a_departure_moves_no_ref_and_nor_does_anything_after_it(engine, alice, bob, departure):
    first = engine.fetcher.commit("first")
    engine.publish(with_roles(alice, alice, bob), own := with_roles(bob, alice, bob))
    advance(engine, alice, first)
    refs = {MAIN: engine.fetcher.commit("second", first), TAG: first}
    engine.publish(last := bob.state("repo", refs))
    engine.push(alice, "repo", refs)

    engine.publish(DEPARTURES[departure](alice, bob, own))
    assert engine.refs(alice, "repo") == refs
    engine.publish(bob.state("repo", first), bob.delete(last))
    engine.restart()
    engine.ask(RunUpkeep())
    assert engine.refs(alice, "repo") == refs

    data = stopped(engine)
    assert not problems(data)
    assert '"signer_has_left": true' in run(data, "why", f"{alice.npub}/repo", "--json").out
    git(engine.repository(alice, "repo").path, "update-ref", MAIN, first)
    assert problems(data) == {"refs"}


def test_a_maintainers_newer_state_ends_the_inheritance(engine, alice, bob):
    first = engine.host(alice, "repo", maintainers=[bob])
    advance(engine, bob, engine.fetcher.commit("second", first), owner=alice)
    engine.publish(listing_us(alice, "repo"), alice.state("repo", first))
    assert engine.refs(alice, "repo") == {MAIN: first}
    data = stopped(engine)
    assert not problems(data)
    assert '"signer_has_left": true' not in run(data, "why", f"{alice.npub}/repo", "--json").out


@pytest.mark.parametrize("is_named_first", [True, False])
def test_a_named_key_with_a_project_of_its_own_has_no_say(engine, alice, bob, is_named_first):
    ours = engine.host(alice, "repo", maintainers=[bob] if is_named_first else [])
    engine.publish(own := listing_us(bob, "repo"))
    advance(engine, bob, theirs := engine.fetcher.commit("unrelated"))
    engine.publish(listing_us(alice, "repo", maintainers=[bob]))
    assert (engine.refs(alice, "repo"), engine.refs(bob, "repo")) == ({MAIN: ours}, {MAIN: theirs})

    engine.publish(bob.delete(own))
    engine.restart()
    engine.publish(bob.state("repo", {"refs/heads/other": ours}))
    assert engine.refs(alice, "repo") == {MAIN: ours}
    assert not problems(stopped(engine))


@contextmanager
def wall_clock_ahead(seconds):
    with patch("time.time", lambda true=time.time: true() + seconds):
        yield


def what_is_remembered(engine, owner):
    with engine.system.reading() as database:
        former = list(history(database, RepoAddress(owner.pubkey, "repo")))
        return len(former), len(entries_after(database, 0, 100))


def test_a_clock_that_is_far_ahead_for_a_minute_destroys_nothing(engine, alice):
    replaced = engine.host(alice, "repo")
    advance(engine, alice, engine.fetcher.commit("forced"))
    before = what_is_remembered(engine, alice)
    with wall_clock_ahead(40 * DAY):
        for _ in range(2):
            engine.ask(RunUpkeep())
            engine.advance(30)
    engine.advance(DAY)
    assert what_is_remembered(engine, alice) == before and all(before)
    assert engine.repository(alice, "repo").present([replaced])


def test_a_clock_that_stays_ahead_is_believed(engine, alice):
    engine.host(alice, "repo")
    advance(engine, alice, engine.fetcher.commit("forced"))
    with wall_clock_ahead(40 * DAY):
        engine.advance(2 * DAY)
        assert what_is_remembered(engine, alice) == (0, 0)
