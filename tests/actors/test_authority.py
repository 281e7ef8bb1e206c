"""Whose states count, and which repositories follow them."""

import pytest

from purgatorio import Origin, Released, Standing
from tests.actors.conftest import listing_us

A = "https://a.example/repo.git"
MAIN = "refs/heads/main"


def offered(engine, text, parent=None):
    commit = engine.fetcher.commit(text, parent)
    engine.fetcher.offer(A, commit)
    return commit


def test_a_named_maintainer_needs_no_announcement(engine, alice, bob):
    commit = offered(engine, "one")
    engine.submit(alice.announce("repo", A, maintainers=[bob]), bob.state("repo", commit))
    engine.advance(1)
    assert engine.refs(alice, "repo") == {MAIN: commit}


def test_with_role_tags_a_maintainer_must_accept(engine, alice, bob):
    roles = [("M", alice.pubkey), ("m", bob.pubkey)]
    commit = offered(engine, "one")
    state = bob.state("repo", commit)
    engine.submit(alice.announce("repo", A, tags=roles))
    receipt = engine.publish(state)
    assert receipt.message == "invalid: author not authorized for this repository"

    assert engine.publish(bob.announce("repo", A, tags=roles)).standing is Standing.SERVED
    engine.submit(state)
    engine.advance(1)
    assert engine.refs(alice, "repo") == {MAIN: commit}
    assert not engine.repository(bob, "repo").exists()


def test_a_state_needs_an_announcement(engine, alice):
    receipt = engine.publish(alice.state("repo", "1" * 40))
    assert (receipt.standing, receipt.accepted) == (Standing.REFUSED, False)
    assert receipt.message == "invalid: no announcement exists for this repository"


def test_events_from_a_peer_wait_for_what_authorises_them(engine, alice, bob, carol):
    commit = offered(engine, "one")
    issue = carol.issue(alice, "repo")
    early = [carol.reply(issue), issue, carol.state("repo", commit)]
    early.append(bob.announce("repo", A, maintainers=[carol]))
    for event in early:
        assert engine.submit(event, origin=Origin.PEER).standing is Standing.PARKED

    engine.publish(listing_us(alice, "repo", maintainers=[bob]))
    engine.advance(1)

    assert all(map(engine.is_served, early))
    assert engine.refs(alice, "repo") == {MAIN: commit}


def test_co_maintainers_share_one_download_and_its_packs(engine, alice, bob):
    commit = offered(engine, "one")
    events = [
        alice.announce("repo", A, maintainers=[bob]),
        bob.announce("repo", A, maintainers=[alice]),
        bob.state("repo", commit),
    ]
    engine.submit(*events)
    engine.advance(1)

    assert engine.refs(alice, "repo") == engine.refs(bob, "repo") == {MAIN: commit}
    assert len(engine.urls()) == 1
    (pack,) = engine.repository(alice, "repo").pack_directory.glob("*.pack")
    assert pack.stat().st_nlink == 2
    assert [notice.event.kind for notice in engine.told(Released)] == [30617, 30617, 30618]


def test_a_late_co_maintainer_is_filled_from_a_sibling(engine, alice, bob):
    commit = engine.host(alice, "repo", maintainers=[bob])
    assert engine.publish(listing_us(bob, "repo", maintainers=[alice])).standing is Standing.SERVED
    assert engine.refs(bob, "repo") == {MAIN: commit}


def test_naming_someone_gives_no_power_over_their_repository(engine, alice, bob):
    commit = engine.host(alice, "repo")
    engine.publish(listing_us(bob, "repo", maintainers=[alice]), bob.state("repo", {}))
    assert engine.refs(alice, "repo") == {MAIN: commit}
    assert engine.refs(bob, "repo") == {}


def test_only_the_needed_objects_come_from_a_strangers_repository(engine, alice, bob, carol):
    first = engine.host(alice, "repo", maintainers=[carol])
    second, junk = engine.fetcher.commit("second", first), engine.fetcher.commit("junk")
    engine.publish(listing_us(bob, "repo", maintainers=[alice]), alice.state("repo", second))
    engine.push(bob, "repo", {MAIN: second, f"refs/nostr/{'f' * 64}": junk})
    assert engine.refs(alice, "repo") == {MAIN: second}
    assert not engine.repository(alice, "repo").present([junk])


def test_an_unrelated_owners_objects_complete_nothing(engine, alice, bob):
    commit = engine.host(alice, "repo")
    receipt = engine.publish(listing_us(bob, "repo"), bob.state("repo", commit))
    assert receipt.standing is Standing.HELD


def test_within_one_second_the_lower_id_wins_in_any_order(engine, alice):
    engine.submit(alice.announce("repo", A))
    states = [alice.state("repo", offered(engine, text), at=1000) for text in "ab"]
    winner, loser = sorted(states, key=lambda event: event.id)
    engine.submit(winner, loser)
    engine.advance(1)
    assert engine.refs(alice, "repo") == {MAIN: winner.value(MAIN)}
    assert engine.submit(loser).standing is Standing.SUPERSEDED


def test_an_older_state_that_completes_last_moves_no_ref(engine, alice, bob):
    old, new = engine.fetcher.commit("old"), offered(engine, "new")
    older = bob.state("repo", old)
    engine.submit(alice.announce("repo", A, maintainers=[bob]), older, alice.state("repo", new))
    engine.advance(1)
    engine.fetcher.offer(A, old)
    engine.advance(20)
    assert engine.is_served(older)
    assert engine.refs(alice, "repo") == {MAIN: new}


def test_releasing_a_state_discards_its_authors_older_ones(engine, alice):
    older, newer = alice.state("repo", "1" * 40), alice.state("repo", offered(engine, "new"))
    newest = alice.state("repo", "2" * 40)
    engine.submit(alice.announce("repo", A), older, newer, newest)
    engine.advance(1)
    assert [engine.is_held(state) for state in (older, newer, newest)] == [False, False, True]
    assert not engine.is_served(older)


def test_refs_are_created_forced_and_deleted_and_head_follows(engine, alice):
    one, two = offered(engine, "one"), offered(engine, "unrelated")
    before = {"refs/heads/master": one, "refs/heads/a": one, "refs/tags/v1": one}
    engine.submit(alice.announce("repo", A), alice.state("repo", before))
    assert engine.repository(alice, "repo").head() == MAIN
    engine.advance(1)
    after = {"refs/heads/a/b": one, "refs/tags/v1": two}
    engine.submit(alice.state("repo", after, head="refs/heads/a/b"))
    assert engine.repository(alice, "repo").head() == "refs/heads/master"
    engine.advance(1)
    assert engine.refs(alice, "repo") == after
    assert engine.repository(alice, "repo").head() == "refs/heads/a/b"

    assert engine.submit(alice.state("repo", {})).standing is Standing.SERVED
    assert engine.refs(alice, "repo") == {}
    assert engine.repository(alice, "repo").head() == "refs/heads/a/b"


@pytest.mark.parametrize("value", ["--upload-pack=x", "+a:refs/heads/main", "abc123", "a" * 64, ""])
def test_a_value_that_is_no_object_id_is_missing_for_ever(engine, alice, bob, value):
    engine.want(alice, "repo", A, offered=True)
    engine.advance(1)
    events = [alice.state("repo", value), bob.pull_request(alice, "repo", value, A)]
    engine.submit(*events)
    engine.advance(30)
    assert all(map(engine.is_held, events))
    assert len(engine.urls()) == 1


def test_dismissing_a_maintainer_drops_their_held_state_and_moves_no_ref(engine, alice, bob):
    first = engine.host(alice, "repo", maintainers=[bob])
    second = engine.fetcher.commit("second", first)
    engine.publish(bob.state("repo", second))
    engine.push(alice, "repo", {MAIN: second})
    held = bob.state("repo", "1" * 40)
    engine.publish(held, listing_us(alice, "repo"))
    assert not engine.is_held(held)
    assert engine.refs(alice, "repo") == {MAIN: second}


@pytest.mark.parametrize("identifier", ["my repo", "🔥", "a:b:c", "-x", "x.git", "%2F", "é" * 125])
def test_odd_identifiers_work(engine, alice, bob, identifier):
    _, first = engine.want(alice, identifier, A, offered=True)
    engine.advance(1)
    request = bob.pull_request(alice, identifier, offered(engine, "second", first))
    engine.submit(request)
    engine.advance(1)
    assert engine.is_served(request)
    assert engine.repository(alice, identifier).path.name == f"{identifier}.git"


@pytest.mark.parametrize("identifier", ["", ".", "..", "../x", "a/b", "a\\b", "a\0", "x" * 251])
def test_identifiers_that_are_paths_are_invalid(engine, alice, identifier):
    assert engine.submit(alice.announce(identifier, A)).message.startswith(
        "invalid: the identifier"
    )
    assert not (engine.data.root / "git").exists()
