"""Pull requests and their refs, in either order."""

import pytest

from purgatorio import CountHeld, RepoAddress, Standing
from purgatorio.nostr.nip34.address import ZERO_OID
from purgatorio.nostr.nip34.push import PushRefused
from tests.actors.conftest import HERE, listing_us


@pytest.fixture
def proposed(engine, alice):
    return engine.fetcher.commit("proposed", engine.host(alice, "repo"))


def ref(event):
    return f"refs/nostr/{event.id}"


@pytest.mark.parametrize("kind", [1618, 1619])
def test_the_push_may_come_first(engine, alice, bob, proposed, kind):
    request = bob.pull_request(alice, "repo", proposed, kind=kind)
    engine.push(alice, "repo", {ref(request): proposed})
    assert engine.ask(CountHeld()).placeholders == 1
    assert engine.publish(request).standing is Standing.SERVED
    engine.advance(3600)
    assert engine.refs(alice, "repo")[ref(request)] == proposed
    assert engine.ask(CountHeld()).placeholders == 0


def test_the_event_may_come_first_and_then_binds_its_ref(engine, alice, bob, proposed):
    request = bob.pull_request(alice, "repo", proposed)
    assert engine.publish(request).standing is Standing.HELD
    with pytest.raises(PushRefused, match="c tag"):
        engine.push(alice, "repo", {ref(request): engine.fetcher.commit("other")})
    engine.push(alice, "repo", {ref(request): proposed})
    assert engine.is_served(request)
    with pytest.raises(PushRefused, match="c tag"):
        engine.push(alice, "repo", {ref(request): ZERO_OID})

    engine.publish(bob.delete(request))
    assert ref(request) not in engine.refs(alice, "repo")


def test_a_placeholder_goes_when_it_expires_even_after_a_restart(engine, alice, proposed):
    name = f"refs/nostr/{'f' * 64}"
    engine.push(alice, "repo", {name: proposed})
    engine.restart()
    engine.advance(1799)
    assert name in engine.refs(alice, "repo")
    engine.advance(1)
    assert name not in engine.refs(alice, "repo")


def test_a_placeholder_goes_when_its_event_names_another_commit(engine, alice, bob, proposed):
    engine.host(alice, "unrelated")
    request = bob.pull_request(alice, "repo", "1" * 40)
    for identifier in ("repo", "unrelated"):
        engine.push(alice, identifier, {ref(request): proposed})
    assert engine.publish(request).standing is Standing.HELD
    assert ref(request) not in engine.refs(alice, "repo") | engine.refs(alice, "unrelated")


def test_every_target_gets_the_ref_even_one_that_comes_later(engine, alice, bob, carol, proposed):
    request = carol.pull_request(alice, "repo", proposed)
    engine.push(alice, "repo", {ref(request): proposed})
    engine.publish(request, listing_us(alice, "repo", maintainers=[bob]))
    engine.publish(listing_us(bob, "repo", maintainers=[alice]))
    assert engine.refs(bob, "repo") == engine.refs(alice, "repo")


def test_a_commit_that_arrives_on_a_branch_releases_its_pull_request(engine, alice, bob, proposed):
    request = bob.pull_request(alice, "repo", proposed)
    engine.publish(request, alice.state("repo", proposed))
    engine.push(alice, "repo", {"refs/heads/main": proposed})
    assert engine.refs(alice, "repo")[ref(request)] == proposed


def test_a_pull_request_needs_a_commit_and_a_served_repository(engine, alice, bob):
    engine.publish(listing_us(alice, "repo"))
    assert engine.publish(bob.event(1618, ("a", alice.coordinate("repo")))).message.startswith(
        "invalid:"
    )
    assert engine.publish(bob.pull_request(alice, "repo", "1" * 40)).message.startswith("blocked:")


def test_a_contributor_repository_feeds_targets_and_goes_with_its_last_ref(start, alice, bob):
    engine = start(contributor_repos=True)
    proposed = engine.fetcher.commit("proposed", engine.host(alice, "repo"))
    own = RepoAddress(bob.pubkey, "repo", contributor=True)
    request = bob.pull_request(alice, "repo", proposed, f"https://{HERE}{own.url_path}")
    engine.push(bob, "repo", {ref(request): proposed}, contributor=True)
    assert engine.publish(request).standing is Standing.SERVED
    assert engine.refs(alice, "repo")[ref(request)] == proposed

    engine.publish(bob.delete(request))
    assert not engine.data.repository(own).exists()


def test_a_contributor_repository_may_be_named_for_any_target(start, alice, bob):
    engine = start(contributor_repos=True)
    tip = engine.fetcher.commit("proposal")
    url = f"https://{HERE}/prs/{bob.npub}/two.git"
    request = bob.pull_request(alice, "one", tip, url, tags=[("a", alice.coordinate("two"))])
    assert engine.publish(request).standing is Standing.HELD
    engine.push(bob, "two", {f"refs/nostr/{request.id}": tip}, contributor=True)
    assert engine.is_served(request)
