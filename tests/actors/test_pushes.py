"""Pushes during which something changes, and pushes by strangers."""

import time

import pytest

from purgatorio import RepoAddress
from purgatorio.actors.holding.rules import pull_refs
from purgatorio.nostr.nip34.push import PushRefused

MAIN = "refs/heads/main"


def placeholder(number):
    return f"refs/nostr/{number:064x}"


@pytest.fixture
def repo(alice):
    return RepoAddress(alice.pubkey, "repo")


def test_a_state_deleted_during_the_upload_lets_nothing_in(engine, alice, repo):
    second = engine.fetcher.commit("second", engine.host(alice, "repo"))
    state = alice.state("repo", second)
    engine.publish(state)
    permit = engine.begin_push(repo, {MAIN: second})
    engine.publish(alice.delete(state))
    with pytest.raises(PushRefused, match=MAIN):
        engine.finish_push(repo, permit)
    assert not engine.repository(alice, "repo").present([second])


def test_a_push_that_another_has_overtaken_succeeds(engine, alice, repo):
    second = engine.fetcher.commit("second", engine.host(alice, "repo"))
    engine.publish(alice.state("repo", second))
    permit = engine.begin_push(repo, {MAIN: second})
    engine.push(alice, "repo", {MAIN: second})
    later = {MAIN: second, "refs/tags/v1": second}
    engine.publish(alice.state("repo", later))
    engine.finish_push(repo, permit)
    assert engine.refs(alice, "repo") == later


def test_a_ref_that_went_during_the_upload_is_put_back(engine, alice, repo):
    commit = engine.host(alice, "repo")
    engine.push(alice, "repo", {placeholder(1): commit})
    permit = engine.begin_push(repo, {placeholder(1): commit, placeholder(2): commit})
    engine.push(alice, "repo", {placeholder(1): "0" * 40})
    engine.finish_push(repo, permit)
    assert engine.refs(alice, "repo").keys() == {MAIN, placeholder(1), placeholder(2)}


def test_a_flood_of_placeholders_shuts_nobody_out(engine, alice):
    commit = engine.host(alice, "repo")
    with pytest.raises(PushRefused, match="32 refs"):
        engine.push(alice, "repo", {placeholder(n): commit for n in range(33)})
    engine.push(alice, "repo", {placeholder(0): commit})
    later = list(map(placeholder, range(1, pull_refs.MAX_PLACEHOLDERS_PER_REPO + 1)))
    for first in range(0, len(later), 32):
        engine.advance(1)
        engine.push(alice, "repo", dict.fromkeys(later[first : first + 32], commit))
    assert engine.refs(alice, "repo").keys() == {MAIN, *later}


def test_an_event_is_removed_within_a_minute_of_its_expiration(engine, alice):
    event = alice.event(10317, ("expiration", str(int(time.time()) + 30)))
    engine.publish(event)
    engine.advance(29)
    assert engine.is_served(event)
    engine.advance(61)
    assert not engine.is_served(event)
