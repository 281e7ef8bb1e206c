"""What stays when a maintainer, a state or a permission goes."""

from dataclasses import replace

import pytest

from purgatorio import Explain, FetchResult, Origin, Standing
from purgatorio.messages.requests import Realign, RunUpkeep, ServeStateless
from tests.actors.conftest import listing_us
from tests.support.git import git

A = "https://a.example/repo.git"
MAIN = "refs/heads/main"


def release(engine, author, text, **more):
    commit = engine.fetcher.commit(text)
    engine.fetcher.offer(A, commit)
    state = author.state("repo", commit, **more)
    engine.submit(state)
    engine.advance(1)
    assert engine.is_served(state)
    return state, commit


def test_refs_stay_when_the_only_state_loses_its_authority(engine, alice, bob):
    engine.submit(alice.announce("repo", A, maintainers=[bob]))
    _, commit = release(engine, bob, "one")
    again = alice.announce("repo", A)
    engine.submit(again)
    for disturb in (
        engine.restart,
        lambda: engine.ask(Realign("repo")),
        lambda: engine.ask(RunUpkeep()),
    ):
        disturb()
        engine.advance(3600)
        assert engine.refs(alice, "repo") == {MAIN: commit}
        assert engine.repository(alice, "repo").present([commit]) and engine.is_served(again)

    _, commit = release(engine, alice, "two")
    assert engine.refs(alice, "repo") == {MAIN: commit}


def test_deleting_a_state_brings_back_the_one_before(engine, alice):
    engine.submit(alice.announce("repo", A))
    (first, one), (second, two), (third, _) = (release(engine, alice, text) for text in "abc")
    engine.ask(RunUpkeep())
    for deleted, standing, commit in ((third, second, two), (second, first, one)):
        engine.submit(alice.delete(deleted))
        assert engine.refs(alice, "repo") == {MAIN: commit}
        assert engine.is_served(standing) and not engine.is_served(deleted)


def test_deleting_by_coordinate_takes_the_former_states_too(engine, alice):
    engine.submit(alice.announce("repo", A))
    release(engine, alice, "one")
    state, _ = release(engine, alice, "two")
    engine.submit(alice.event(5, ("a", state.coordinate)))
    assert engine.refs(alice, "repo") == {}


def test_a_pull_ref_stays_when_the_maintainer_that_it_names_goes(engine, alice, bob, carol):
    engine.submit(alice.announce("repo", A, maintainers=[bob]))
    engine.submit(bob.announce("repo", A, maintainers=[alice]))
    release(engine, bob, "one")
    release(engine, alice, "two")
    tip = engine.fetcher.commit("proposal")
    engine.fetcher.offer(A, tip)
    request = carol.pull_request(bob, "repo", tip, A)
    engine.submit(request)
    engine.advance(1)
    engine.submit(alice.announce("repo", A))
    engine.restart()
    engine.ask(Realign("repo"))
    assert engine.refs(alice, "repo")[f"refs/nostr/{request.id}"] == tip

    engine.submit(carol.delete(request))
    assert list(engine.refs(alice, "repo")) == [MAIN]


def test_what_a_denied_author_has_waiting_is_never_released(engine, alice, bob):
    engine.submit(alice.announce("repo", A, maintainers=[bob]))
    _, before = release(engine, alice, "one")
    commit = engine.fetcher.commit("two")
    events = bob.state("repo", commit), bob.pull_request(alice, "repo", commit, A)
    engine.submit(*events)
    engine.settings = replace(engine.settings, deny_authors=(bob.npub,))
    engine.fetcher.offer(A, commit)
    engine.restart()
    engine.advance(200)
    assert engine.refs(alice, "repo") == {MAIN: before}
    assert not any(engine.is_served(event) or engine.is_held(event) for event in events)


@pytest.mark.parametrize("origin", list(Origin))
def test_a_private_announcement_is_refused(engine, alice, origin):
    private = listing_us(alice, "repo", tags=[("private", "true")])
    receipt = engine.submit(private, origin=origin)
    assert receipt.standing is Standing.REFUSED and "this server is public" in receipt.message
    assert not engine.repository(alice, "repo").exists()


def test_a_repository_that_turns_private_is_withdrawn(engine, alice):
    engine.host(alice, "repo")
    engine.publish(listing_us(alice, "repo", tags=[("private", "true")]))
    assert not engine.repository(alice, "repo").exists()


@pytest.mark.parametrize(
    ("head", "branches", "shown"),
    [
        (None, ("dev", "main"), "main"),
        ("gone", ("dev", "master"), "master"),
        ("gone", ("trunk",), "trunk"),
        ("dev", ("dev", "main"), "dev"),
    ],
)
def test_head_names_a_branch_that_exists(engine, alice, head, branches, shown):
    commit = engine.fetcher.commit("one")
    engine.fetcher.offer(A, commit)
    tags = [(f"refs/heads/{name}", commit) for name in branches]
    tags += [("HEAD", f"ref: refs/heads/{head}")] if head else []
    engine.submit(alice.announce("repo", A), alice.event(30618, ("d", "repo"), *tags))
    engine.advance(1)
    assert engine.repository(alice, "repo").head() == f"refs/heads/{shown}"


def test_a_state_whose_branch_names_a_tree_is_never_served(engine, alice):
    commit = engine.host(alice, "repo")
    tree = git(engine.repository(alice, "repo").path, "rev-parse", f"{commit}^{{tree}}").strip()
    receipt = engine.publish(alice.state("repo", tree))
    assert receipt.message == f"invalid: the branch {MAIN} does not name a commit"

    tagged = alice.state("repo", {MAIN: commit, "refs/tags/tree": tree})
    assert engine.publish(tagged).standing is Standing.SERVED


def test_urls_that_cannot_be_fetched_are_named_without_their_password(engine, alice):
    state, _ = engine.want(alice, "repo", "ssh://git:secret@host.example/repo.git")
    (skipped,) = engine.ask(Explain(state.id))[0].skipped
    assert skipped.url == "ssh://git@host.example/repo.git"
    assert skipped.last.result is FetchResult.SKIPPED and "ssh" in skipped.last.detail


def test_a_denied_authors_announcement_is_not_served_for_want_of_a_state(engine, bob):
    announcement = bob.announce("repo", A)
    engine.submit(announcement)
    engine.settings = replace(engine.settings, deny_authors=(bob.npub,))
    engine.restart()
    engine.ask(ServeStateless())
    assert not engine.is_served(announcement)
