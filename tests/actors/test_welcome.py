"""What people who have left, are only invited or are denied can still do."""

import json
from dataclasses import replace

import pytest

from purgatorio import Standing
from tests.support.events import Author


@pytest.mark.parametrize("answer", ["left", "moderates", "invites"])
def test_role_tags_count_under_an_owner_who_has_none(engine, alice, bob, carol, answer):
    signer, tags = {
        "left": (bob, [("m", bob.pubkey, "100", "200")]),
        "moderates": (bob, [("o", bob.pubkey)]),
        "invites": (carol, [("M", bob.pubkey), ("m", alice.pubkey), ("m", carol.pubkey)]),
    }[answer]
    commit = engine.host(alice, "repo", maintainers=[bob])
    assert engine.publish(bob.announce("repo", tags=tags)).accepted
    receipt = engine.publish(signer.state("repo", {"refs/heads/other": commit}))
    assert receipt.message == "invalid: author not authorized for this repository"
    assert engine.refs(alice, "repo") == {"refs/heads/main": commit}


@pytest.mark.parametrize("kind", [5, 62])
def test_a_denied_author_can_still_erase(engine, alice, bob, kind):
    issue = bob.issue(alice, "repo")
    engine.host(alice, "repo")
    assert engine.publish(issue).standing is Standing.SERVED

    engine.settings = replace(engine.settings, deny_authors=(bob.npub,))
    engine.restart()
    assert "deny list" in engine.publish(bob.issue(alice, "repo")).message
    assert engine.is_served(issue)
    tag = ("e", issue.id) if kind == 5 else ("relay", "ALL_RELAYS")
    assert engine.publish(bob.event(kind, tag)).accepted
    assert not engine.is_served(issue)


def test_a_repost_may_not_embed_a_protected_event(engine, alice, bob):
    def verdict(kind, content):
        return engine.publish(bob.event(kind, ("a", alice.coordinate("repo")), content=content))

    engine.host(alice, "repo")
    protected, public = (Author().event(1, *tags).to_json().decode() for tags in ([["-"]], []))
    for kind in (6, 16):
        for content in (protected, json.dumps({"tags": [7, [], ["-"]]}, indent=1)):
            refusal = verdict(kind, content).message
            assert refusal == "blocked: a repost must not embed a protected event"
    for content in (public, "", "-", "[]", "{}", '{"tags":7}', '{"tags":["-"]}', "[" * 50_000):
        assert verdict(6, content).standing is Standing.SERVED
    assert verdict(1111, protected).standing is Standing.SERVED
