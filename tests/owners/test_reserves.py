"""Under default settings, strangers cannot take the last of the disk, purgatory or an allowance."""

import shutil
import threading
import time
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

from purgatorio import Cancel, Reason, RepoAddress, Settings, Standing
from purgatorio.git.quarantine import NoRoom, Quarantine
from purgatorio.messages.requests import AbortPush, FinishPush, RunUpkeep, WithRepositories
from purgatorio.reserves import NEWCOMER
from purgatorio.settings import DAY, KIB, MIB
from purgatorio.store.usage import claim_of, usage_for_transfer
from tests.actors.conftest import listing_us
from tests.admin.conftest import sql
from tests.owners.conftest import MAIN, advance
from tests.support.events import Author
from tests.support.server import wait_for

CAPACITY = 4 * MIB
"""Above the floor. A quarter of so small a disk is its reserve."""
_seeds = count()


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """The write-ahead log is left out, since its fixed size would be half of this disk."""

    def usage(_):
        files = (path for path in tmp_path.rglob("*") if not path.name.endswith("-wal"))
        used = sum(path.stat().st_size for path in files if path.is_file())
        return SimpleNamespace(free=Settings().min_free_bytes + CAPACITY - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)


def noise(size):
    """Text that packs to about half its size."""
    return Random(next(_seeds)).randbytes(size // 2).hex()


def pushes(engine, owner, size):
    """Whether a new commit of about this size is taken, over the way that a server uses."""
    commit, repo = engine.fetcher.commit(noise(size * 7 // 8)), RepoAddress(owner.pubkey, "repo")
    if not engine.publish(owner.state("repo", commit)).accepted:
        return False
    permit, settings = engine.begin_push(repo, {MAIN: commit}), engine.system.settings
    usage = usage_for_transfer(engine.system.readers, settings, repo, False, time.time())
    quarantine = Quarantine(settings, repo, usage=usage)
    try:
        quarantine.receive([engine.fetcher.pack(commit)], Cancel())
    except NoRoom as refusal:
        assert "disk is full" in str(refusal)
        quarantine.discard()
        engine.ask(AbortPush(permit.id))
        return False
    engine.ask(FinishPush(permit.id, quarantine))
    return True


def stores(engine, event):
    """It is moved out of the log at once, or it would take none of the small disk."""
    receipt = engine.publish(event)
    sql(engine.data.root, "PRAGMA wal_checkpoint")
    return receipt.accepted


def with_issues(engine, owner):
    for size in (MIB, 128 * KIB):
        while stores(engine, Author().issue(owner, "repo", noise(size))):
            pass


def with_new_repositories(engine, _):
    for size in (MIB, 256 * KIB):
        while engine.publish(listing_us(key := Author(), "repo")) and pushes(engine, key, size):
            pass


def with_pushes_by_served_keys(engine, _):
    crowd = [Author() for _ in range(3)]
    for key in crowd:
        engine.host(key, "repo")
    for size in (MIB, 128 * KIB):
        for key in reversed(crowd):
            while pushes(engine, key, size):
                pass


def with_deletions(engine, owner):
    """All but the first find their target gone already."""
    stranger = Author()
    engine.publish(kept := stranger.issue(owner, "repo"), gone := stranger.issue(owner, "repo"))
    for _ in range(CAPACITY // (60 * KIB)):
        stores(engine, stranger.event(5, ("e", gone.id), content=noise(60 * KIB)))
    assert not stores(engine, stranger.event(5, ("e", kept.id), content=noise(60 * KIB)))
    assert stores(engine, stranger.delete(kept))


@pytest.mark.usefixtures("small_disk")
@pytest.mark.parametrize(
    "fill", [with_issues, with_new_repositories, with_pushes_by_served_keys, with_deletions]
)
def test_an_owner_can_push_when_strangers_have_filled_the_disk(engine, alice, fill):
    engine.host(alice, "repo")
    fill(engine, alice)
    refusal = engine.publish(Author().issue(alice, "repo", noise(256 * KIB)))
    assert "reserve for its owners" in refusal.message
    assert pushes(engine, alice, 200 * KIB)


@pytest.mark.usefixtures("small_disk")
def test_one_owner_whose_repositories_fill_most_of_a_disk_keeps_working(engine, alice):
    engine.host(alice, "repo")
    assert all(pushes(engine, alice, size * KIB) for size in (2800, 500, 200))
    assert engine.data.free_bytes() - engine.settings.min_free_bytes < CAPACITY / 6
    assert engine.publish(alice.issue(alice, "repo")).standing is Standing.SERVED
    engine.host(alice, "another")


def must_leave(engine, key):
    with engine.system.reading() as database:
        return claim_of(database, key.pubkey, time.time()).must_leave(MIB)


def test_waiting_never_makes_a_stranger_as_senior_as_an_older_owner(engine, alice, bob, carol):
    for key in (alice, bob, carol):
        engine.host(key, key.npub)
        engine.advance(3 * DAY)
    assert must_leave(engine, alice) + 10 * KIB < must_leave(engine, bob)
    assert must_leave(engine, bob) + 10 * KIB < must_leave(engine, carol)


def test_a_backdated_event_counts_as_taken(engine, alice, bob):
    for key in (alice, bob):
        engine.host(key, key.npub)
    before = must_leave(engine, bob)
    engine.publish(bob.issue(alice, alice.npub, noise(100 * KIB), at=1_000_000_000))
    assert must_leave(engine, bob) > before + 30 * KIB


def test_a_replaced_event_counts_as_taken_while_it_is_kept(engine, alice, bob):
    for key in (alice, bob):
        engine.host(key, key.npub)
    before, tags = must_leave(engine, bob), (("d", "page"), ("a", bob.coordinate(bob.npub)))
    for content in (noise(100 * KIB), ""):
        assert engine.publish(bob.event(30023, *tags, content=content)).accepted
    assert must_leave(engine, bob) > before + 30 * KIB


def test_seniority_is_shared_with_maintainers_but_not_with_namesakes(engine, alice, bob, carol):
    first = engine.host(alice, "repo", maintainers=[bob])
    advance(engine, bob, engine.fetcher.commit("second", first), owner=alice)
    engine.publish(listing_us(carol, "repo"), empty := carol.state("repo", {}))
    assert engine.is_served(empty)
    assert must_leave(engine, bob) < KIB
    assert must_leave(engine, carol) == NEWCOMER.must_leave(MIB)


def test_a_purgatory_full_of_pull_requests_has_room_for_new_repositories(start, alice, bob):
    engine = start(max_held_bytes=MIB)
    engine.host(alice, "repo")
    for size in (200 * KIB, 20 * KIB, 2 * KIB, 0):
        receipt = None
        while receipt is None or receipt.accepted:
            padding = [("subject", "x" * size)]
            receipt = engine.publish(Author().pull_request(alice, "repo", "1" * 40, tags=padding))
        assert receipt.reason is Reason.RATE_LIMITED
    for key in (alice, bob):
        commit = engine.host(key, "new")
        assert engine.refs(key, "new") == {MAIN: commit}


def test_a_purgatory_full_of_newcomers_has_room_for_an_owners_new_repository(start, alice):
    engine = start(max_held_events=48)
    engine.host(alice, "repo")
    while engine.publish(listing_us(Author(), "squatted")).accepted:
        pass
    commit = engine.host(alice, "new")
    assert engine.refs(alice, "new") == {MAIN: commit}


@pytest.mark.parametrize("quota", ["max_repo_bytes", "max_owner_bytes"])
def test_one_guest_cannot_use_up_the_allowance_of_all(start, alice, bob, carol, quota):
    engine = start(**{quota: 64 * KIB})
    engine.host(alice, "repo")
    for size in (16 * KIB, 2 * KIB, 0):
        while engine.publish(bob.issue(alice, "repo", "x" * size)).accepted:
            pass
    assert engine.publish(carol.issue(alice, "repo")).standing is Standing.SERVED


def test_the_repacker_takes_a_senior_owner_before_a_crowd_that_asked_first(engine):
    by_seniority = [Author() for _ in range(3)]
    for key in by_seniority:
        engine.host(key, key.npub)
        engine.advance(1)
    is_busy, may_end = threading.Event(), threading.Event()

    def occupy_the_repacker(_):
        is_busy.set()
        may_end.wait()
        return lambda: None

    engine.system.tell(WithRepositories("other", occupy_the_repacker))
    try:
        is_busy.wait()
        line = engine.core._caretaker.upkeep._in_line
        for place, key in enumerate(reversed(by_seniority), 1):
            engine.system.tell(RunUpkeep((RepoAddress(key.pubkey, key.npub),), sweep=False))
            wait_for(lambda place=place: len(line) == place)
    finally:
        may_end.set()
    engine.settle()
    repacked = [one.identifier for one in engine.messages if one.name == "Repack"]
    assert repacked == [key.npub for key in by_seniority]
