"""Purgatory and fetching alone, as another server would use them."""

import pytest

from purgatorio import (
    Directory,
    DropEvent,
    Dropped,
    HoldEvent,
    PurgatorioError,
    RepoAddress,
    receive_pack,
)
from tests.support.cli import purgatorio

A = "https://a.example/repo.git"
MAIN = "refs/heads/main"


def test_events_with_sources_need_no_announcement(engine, alice, bob):
    commit, tip = engine.fetcher.commit("one"), engine.fetcher.commit("proposal")
    state, request = alice.state("repo", commit), bob.pull_request(alice, "repo", tip)
    for event in (request, state):
        engine.ask(HoldEvent(event, sources=[A]))
    engine.restart()
    engine.fetcher.offer(A, commit, tip)
    engine.advance(1)
    (hosted,) = Directory(engine.settings.data).repositories()
    assert hosted.refs() == {MAIN: commit, f"refs/nostr/{request.id}": tip}
    assert (hosted.announcement, hosted.state, hosted.maintainers) == (None, state, {alice.pubkey})

    announcement = alice.announce("repo")
    engine.ask(HoldEvent(announcement))
    assert engine.is_served(announcement) and len(hosted.refs()) == 2


def test_an_unannounced_repository_verifies_and_outlives_its_state(engine, alice):
    commit = engine.fetcher.commit("one")
    state = alice.state("repo", commit)
    engine.ask(HoldEvent(state, sources=[]))
    receive_pack(engine.system, RepoAddress(alice.pubkey, "repo"), engine.fetcher.pack(commit))
    assert engine.is_served(state) and engine.refs(alice, "repo") == {MAIN: commit}
    assert purgatorio("verify", "--data", engine.settings.data).returncode == 0
    engine.publish(alice.delete(state))
    assert engine.refs(alice, "repo") == {}


def test_without_sources_the_receipt_says_why_nothing_is_fetched(engine, alice):
    assert "without sources" in engine.ask(HoldEvent(alice.state("repo", "1" * 40))).message


@pytest.mark.parametrize("sources", [A, ["ssh://host.example/x.git"], [None]])
def test_sources_are_checked(engine, alice, sources):
    with pytest.raises(PurgatorioError, match="a list of http or https URLs"):
        engine.ask(HoldEvent(alice.state("repo", "1" * 40), sources=sources))


def test_a_dropped_event_takes_its_unused_repository_along(engine, alice):
    state = alice.state("repo", "1" * 40)
    engine.ask(HoldEvent(state, sources=[A]))
    with pytest.raises(PurgatorioError):
        receive_pack(engine.system, RepoAddress(alice.pubkey, "repo"), b"no pack" * 10)
    assert [engine.ask(DropEvent(state.id)) for _ in range(2)] == [True, False]
    assert engine.told(Dropped) == [Dropped(state, "cleared")]
    assert not engine.repository(alice, "repo").exists() and engine.entry("repo") is None
