"""Whatever a crowd of new keys does, an owner who is served can go on."""

from random import Random

import pytest

from purgatorio import Cancel, Origin, Reason, RepoAddress, Settings, Standing
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.occupancy import Occupancy
from purgatorio.actors.holding.round import BRIEF_LOOK_REQUESTS
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.actors.holding.rules.room import MAX_SIBLINGS, for_sibling
from purgatorio.errors import Refused
from purgatorio.git.quarantine import NoRoom, Quarantine
from purgatorio.messages.requests import FinishPush, RunUpkeep
from purgatorio.nostr.nip34.announcement import Announcement, Hosting
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.store.changes import Hold, Host, Serve
from tests.actors.conftest import listing_us
from tests.support.events import Author
from tests.support.git import git

MAIN = "refs/heads/main"
KIB = 1024


def heavy(engine, kib, seed, parent=None):
    """A commit that packs to about this size."""
    return engine.fetcher.commit(Random(seed).randbytes(kib * KIB // 2 * 7 // 8).hex(), parent)


def push(engine, owner, commit, identifier="repo"):
    engine.publish(owner.state(identifier, commit))
    engine.push(owner, identifier, {MAIN: commit})


def push_as_guest(engine, repo, commit):
    permit = engine.begin_push(repo, {f"refs/nostr/{commit}{'0' * 24}": commit})
    quarantine = Quarantine(engine.system.settings, repo, guest=not repo.contributor)
    quarantine.receive([engine.fetcher.pack(commit)], Cancel())
    engine.ask(FinishPush(permit.id, quarantine))


def bytes_stored(engine):
    files = [path.stat() for path in engine.data.root.glob("git/*/*/objects/pack/*.pack")]
    return sum({file.st_ino: file.st_size for file in files}.values())


@pytest.mark.parametrize("order", ["after", "before", "once served", "in a chain"])
def test_only_two_strangers_follow_an_owner_and_they_share_the_packs(start, alice, bob, order):
    engine, crowd = start(max_packs=3), [Author() for _ in range(5)]
    for key in crowd if order == "once served" else ():
        engine.host(key, "repo")
    named = [alice, *crowd] if order == "in a chain" else [alice] * len(crowd)
    follow = [
        listing_us(key, "repo", maintainers=[one]) for key, one in zip(crowd, named, strict=False)
    ]
    own = [listing_us(alice, "repo", maintainers=[bob])]
    engine.publish(*(follow + own if order == "before" else own + follow))
    engine.publish(listing_us(bob, "repo", maintainers=[alice]))
    commit = heavy(engine, 100, 0)
    push(engine, alice, commit)
    alone = bytes_stored(engine)
    for number in range(3):
        push(engine, alice, commit := engine.fetcher.commit(str(number), commit))
    engine.restart()
    engine.ask(RunUpkeep())

    hosted = [key for key in (bob, *crowd) if engine.repository(key, "repo").exists()]
    assert [key for key in hosted if engine.refs(key, "repo") == {MAIN: commit}] == [
        bob,
        *crowd[:2],
    ]
    assert bytes_stored(engine) < 1.2 * alone
    git(engine.repository(crowd[1], "repo").path, "fsck", "--full")


def test_a_follower_too_many_is_told_how_to_fork_or_join(engine, alice, bob):
    engine.host(alice, "repo", maintainers=[bob])
    *_, last = crowd = [Author() for _ in range(3)]
    receipt = engine.publish(*(listing_us(key, "repo", maintainers=[alice]) for key in crowd))
    assert receipt.reason is Reason.BLOCKED and "ask to be named first" in receipt.message
    engine.publish(listing_us(alice, "repo", maintainers=[last]))
    assert engine.publish(listing_us(last, "repo", maintainers=[alice])).standing is Standing.SERVED


@pytest.mark.parametrize("quota", ["max_repo_bytes", "max_owner_bytes"])
def test_guests_have_an_allowance_of_their_own_before_and_after_a_repack(start, alice, quota):
    engine = start(contributor_repos=True, **{quota: 100 * KIB})
    engine.host(alice, "repo")
    repo = RepoAddress(alice.pubkey, "repo")
    push_as_guest(engine, repo, heavy(engine, 55, 1))
    push_as_guest(engine, RepoAddress(alice.pubkey, "other", True), heavy(engine, 30, 2))
    push(engine, alice, heavy(engine, 50, 3))
    engine.ask(RunUpkeep())
    push(engine, alice, heavy(engine, 30, 4))
    with pytest.raises(NoRoom, match="guests' share"):
        push_as_guest(engine, repo, heavy(engine, 55, 5))
    with pytest.raises(NoRoom, match=quota.replace("_", "-")):
        push(engine, alice, heavy(engine, 30, 6))


def test_a_history_that_two_maintainers_have_pushed_counts_once(start, alice, bob):
    engine = start(max_owner_bytes=600 * KIB)
    base = heavy(engine, 400, 0)
    ahead = engine.fetcher.commit("ahead", base)
    for key, commit in ((alice, base), (bob, ahead)):
        engine.publish(listing_us(key, "repo"))
        push(engine, key, commit)
    engine.publish(
        *(listing_us(a, "repo", maintainers=[b]) for a, b in ((alice, bob), (bob, alice)))
    )
    assert engine.refs(alice, "repo") == {MAIN: ahead}
    assert engine.repository(alice, "repo").size() < 450 * KIB


@pytest.mark.parametrize("limit", [{"max_held_events": 4}, {"max_held_bytes": 3000}])
def test_a_full_purgatory_has_a_place_for_each_served_maintainer(start, alice, bob, limit):
    engine = start(**limit)
    for key in (alice, bob):
        engine.host(key, key.npub)
    flood = (Author().pull_request(alice, alice.npub, "1" * 40) for _ in range(8))
    assert engine.publish(*flood).reason is Reason.RATE_LIMITED
    states = [bob.state(bob.npub, str(number) * 40) for number in range(1, 6)]
    engine.publish(*states)
    assert [engine.is_held(state) for state in states[1:]] == [False, False, False, True]

    commit = engine.fetcher.commit("new")
    push(engine, alice, commit, alice.npub)
    assert engine.refs(alice, alice.npub) == {MAIN: commit}
    assert engine.publish(alice.pull_request(alice, alice.npub, "2" * 40)).standing is Standing.HELD


def test_siblings_that_never_push_give_way_and_seniors_can_always_invite(alice, bob):
    """The rule alone, since a thousand repositories take long to make."""
    family, settings = Family("repo"), Settings()
    facts = Facts(family, Policy(settings), Occupancy(settings), 0, 0)
    events = [listing_us(alice, "repo", maintainers=[bob])]
    events += (listing_us(Author(), "repo") for _ in range(MAX_SIBLINGS - 1))
    announcements = list(map(Announcement.parse, events))
    idle = announcements[-1]
    for since, one in enumerate(announcements, 1):
        family.apply(Serve(one) if one is not idle else Hold(one, Origin.CLIENT, 0, 1))
        family.apply(Host(one.address, Hosting.LISTED, since=since))
    assert Host(idle.address) in list(for_sibling(facts, Author().pubkey, hosted=True))

    family.apply(Serve(idle))
    with pytest.raises(Refused, match="share that identifier"):
        list(for_sibling(facts, Author().pubkey, hosted=True))
    assert not list(for_sibling(facts, bob.pubkey, hosted=True))


def test_a_push_leaves_a_crowd_of_pull_requests_to_their_hunt(engine, alice, bob):
    engine.host(alice, "repo")
    proposed, merged = engine.fetcher.commit("proposed"), engine.fetcher.commit("merged")
    named, old, *new = (
        bob.pull_request(alice, "repo", tip, tags=[("subject", str(number))])
        for number, tip in enumerate((proposed, merged, *[merged] * BRIEF_LOOK_REQUESTS))
    )
    engine.publish(named, old, *new, alice.state("repo", merged))
    engine.push(alice, "repo", {MAIN: merged})
    assert all(map(engine.is_served, new)) and engine.is_held(old)
    engine.publish(*(bob.pull_request(alice, "repo", "1" * 40) for _ in new))
    engine.push(alice, "repo", {f"refs/nostr/{named.id}": proposed})
    assert engine.is_served(named) and engine.is_held(old)
    engine.advance(engine.settings.sync_delay)
    assert engine.is_served(old)
