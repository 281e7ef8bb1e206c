import json
from dataclasses import replace

import pytest

from purgatorio.admin.bans import ban
from purgatorio.errors import Reason
from tests.actors.conftest import listing_us
from tests.support.events import Author
from tests.support.git import Work, try_git
from tests.support.server import Server, wait_for

DAY, HOUR = 86400, 3600
NOW = 1893456000


def wait(engine, days):
    """The upkeep runs an hour after a start."""
    engine.restart(down_for=days * DAY - HOUR)
    engine.advance(HOUR)


def restart(engine, **settings):
    engine.settings = replace(engine.settings, **settings)
    engine.restart()


def vanish(author):
    return author.event(62, ("relay", "ALL_RELAYS"))


def test_an_unmatched_request_is_served_then_blocks_unseen_and_then_goes(engine, alice, bob):
    engine.host(alice, "repo")
    gone = Author()
    early, late = (bob.issue(alice, "repo") for _ in range(2))
    last = gone.issue(alice, "repo")
    requests = [bob.delete(early), bob.delete(late), vanish(gone), bob.event(5), bob.event(62)]
    engine.publish(*requests)
    wait(engine, 29.9)
    engine.publish(*requests)
    assert all(map(engine.is_served, requests))
    wait(engine, 0.2)
    engine.publish(*requests)
    assert not any(map(engine.is_served, requests))
    wait(engine, 179.8)
    assert engine.publish(early).reason is Reason.DELETED
    wait(engine, 0.2)
    assert [engine.publish(one).accepted for one in (early, late, last)] == [False, True, True]
    engine.publish(requests[0])
    wait(engine, 400)
    assert engine.is_served(requests[0])


def test_a_request_makes_nothing_related_since_anybody_can_send_one(engine, alice, bob):
    spam = bob.event(1, content="unrelated")
    request = alice.delete(spam)
    assert engine.publish(request).accepted
    for event in (spam, bob.reply(request)):
        assert engine.publish(event).reason is Reason.UNRELATED


def test_a_request_that_has_matched_is_kept_with_all_its_targets(engine, alice, bob):
    engine.host(alice, "repo")
    here, later, never = (bob.issue(alice, "repo") for _ in range(3))
    held = alice.state("repo", "1" * 40)
    kept = [bob.delete(here), bob.delete(later, never), alice.delete(held)]
    engine.publish(here, held, others := alice.issue(alice, "repo"))
    engine.publish(*kept, forged := bob.delete(others), later)
    wait(engine, 400)
    assert list(map(engine.is_served, [*kept, forged])) == [True, True, True, False]
    assert {engine.publish(one).reason for one in (here, later, never, held)} == {Reason.DELETED}


def test_the_end_of_one_request_leaves_anothers_block(engine, alice):
    announcement = listing_us(alice, "repo")
    engine.publish(alice.event(5, ("a", announcement.coordinate)))
    wait(engine, 100)
    engine.publish(alice.event(5, ("a", announcement.coordinate)))
    wait(engine, 111)
    assert engine.publish(announcement).reason is Reason.DELETED


@pytest.mark.parametrize("by_vanishing", [False, True])
def test_ignored_requests_are_carried_out_when_that_ends(start, alice, bob, by_vanishing):
    engine = start()
    engine.host(alice, "repo")
    before, first, after = (bob.issue(alice, "repo") for _ in range(3))
    engine.publish(before, bob.delete(before))
    restart(engine, ignore_deletions=True)
    engine.host(bob, "own")
    own = ("a", bob.coordinate("own"))
    request = vanish(bob) if by_vanishing else bob.event(5, ("e", first.id), ("e", after.id), own)
    engine.publish(first, request, after, before)
    restart(engine, ignore_deletions=None)
    wait(engine, 400)
    assert all(map(engine.is_served, (request, before, first, after)))
    assert engine.refs(bob, "own")

    restart(engine, ignore_deletions=False)
    assert not any(map(engine.is_served, (before, first, after)))
    assert not engine.repository(bob, "own").exists()
    assert engine.refs(alice, "repo")


def test_bans_expiration_and_privacy_apply_while_deletions_are_ignored(start, alice, bob):
    engine = start(ignore_deletions=True)
    public = listing_us(alice, "secret")
    engine.host(alice, "repo")
    brief = alice.event(1621, ("a", alice.coordinate("repo")), ("expiration", str(NOW + 60)))
    engine.publish(public, brief, banned := bob.issue(alice, "repo"))
    engine.publish(listing_us(alice, "secret", tags=[("private", "true")]))
    ban(engine.system, bob.npub, "", "command", "a test")
    engine.advance(180)
    assert not any(map(engine.is_served, (brief, banned)))
    assert engine.publish(public).reason is Reason.DELETED


def test_a_server_ignores_deletions_until_it_is_told_not_to(tmp_path, alice):
    def nips():
        document = server.get("/", {"Accept": "application/nostr+json"}).data
        return {9, 62} & set(json.loads(document)["supported_nips"])

    def is_cloneable():
        return try_git(tmp_path, "ls-remote", server.clone_url(alice, "repo")).returncode == 0

    work = Work(tmp_path / "work")
    work.commit("one")
    with Server(tmp_path / "data", "--ignore-deletions") as server:
        announcement, _ = server.host_repository(alice, "repo", work)
        server.publish(request := alice.delete(announcement))
        assert server.serves(request) and is_cloneable() and not nips()
        server.flags.clear()
        server.restart()
        assert server.serves(announcement) and is_cloneable() and not nips()
        server.flags.append("--no-ignore-deletions")
        server.restart()
        assert nips() == {9, 62} and not server.serves(announcement)
        assert "ignore-deletions is off now" in server.log
        wait_for(lambda: not is_cloneable())
    server.assert_verifies()
