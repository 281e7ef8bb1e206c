"""Repacking and pruning."""

import pytest

from purgatorio import Cancel, RepoAddress, receive_pack
from purgatorio.git.quarantine import Quarantine
from purgatorio.messages.requests import FinishPush, Realign, RunUpkeep
from purgatorio.nostr.nip34.push import PushRefused
from tests.actors.conftest import listing_us
from tests.git.test_bounds import BLOB, entry, pack_of
from tests.support.git import git

A = "https://a.example/repo.git"
MAIN = "refs/heads/main"
PLACEHOLDER = f"refs/nostr/{'f' * 64}"


def advance_main(engine, owner, commit):
    engine.publish(owner.state("repo", commit))
    engine.push(owner, "repo", {MAIN: commit})


def test_packs_are_merged_with_a_bitmap_before_they_pile_up(start, alice):
    engine = start(max_packs=4)
    commit = engine.host(alice, "repo")
    repository = engine.repository(alice, "repo")
    for n in range(7):
        commit = engine.fetcher.commit(str(n), commit)
        advance_main(engine, alice, commit)
        assert len(repository.packs()) < 4
    assert len(list(repository.pack_directory.glob("*.bitmap"))) == 1
    git(repository.path, "fsck", "--strict")
    assert git(repository.path, "rev-list", "--count", "--use-bitmap-index", "main") == "8"


def test_pruning_keeps_what_held_events_and_recent_states_need(engine, alice):
    replaced = engine.host(alice, "repo")
    current, junk, partial = (engine.fetcher.commit(text) for text in ("new", "junk", "half"))
    advance_main(engine, alice, current)
    engine.push(alice, "repo", {PLACEHOLDER: junk})
    engine.push(alice, "repo", {PLACEHOLDER: partial})
    engine.advance(1800)
    engine.publish(alice.state("repo", {MAIN: partial, "refs/heads/absent": "1" * 40}))
    repository = engine.repository(alice, "repo")
    everything = [replaced, current, junk, partial]

    engine.ask(RunUpkeep())
    assert repository.present(everything) == {replaced, current, partial}

    engine.restart(down_for=30 * 86400)
    engine.advance(3600)
    assert repository.present(everything) == {current}
    git(repository.path, "fsck", "--strict")


def test_a_running_push_keeps_objects_from_being_pruned(engine, alice):
    engine.host(alice, "repo")
    junk = engine.fetcher.commit("junk")
    engine.push(alice, "repo", {PLACEHOLDER: junk})
    engine.advance(1800)
    engine.begin_push(RepoAddress(alice.pubkey, "repo"), {PLACEHOLDER: junk})
    engine.ask(RunUpkeep())
    assert engine.repository(alice, "repo").present([junk])


def test_a_pack_that_built_on_pruned_objects_is_refused(engine, alice):
    engine.host(alice, "repo")
    repo = RepoAddress(alice.pubkey, "repo")
    junk = engine.fetcher.commit("junk")
    child = engine.fetcher.commit("child", junk)
    engine.push(alice, "repo", {PLACEHOLDER: junk})
    engine.advance(1800)
    engine.fetcher._histories[child][3:] = []
    quarantine = Quarantine(engine.system.settings, repo)
    quarantine.receive([engine.fetcher.pack(child)], Cancel())

    engine.ask(RunUpkeep())

    with pytest.raises(PushRefused, match="changed during the transfer"):
        engine.ask(FinishPush(engine.begin_push(repo, {PLACEHOLDER: child}).id, quarantine))
    assert not engine.repository(alice, "repo").present([child])


def test_lost_objects_are_fetched_again(engine, alice):
    _, commit = engine.want(alice, "repo", A, offered=True)
    engine.advance(1)
    repository = engine.repository(alice, "repo")
    for file in repository.pack_directory.iterdir():
        file.unlink()
    engine.ask(Realign("repo"))
    engine.advance(1)
    assert repository.present([commit])
    assert engine.entry("repo") is None


@pytest.mark.parametrize("retry", ["hunt", "restart", "upkeep"])
def test_a_copy_that_failed_is_made_later(engine, alice, bob, carol, retry):
    second = engine.fetcher.commit("second", engine.host(alice, "repo", maintainers=[carol]))
    engine.publish(listing_us(bob, "repo", maintainers=[alice]), alice.state("repo", second))
    config = engine.repository(alice, "repo").path / "config"
    sound = config.read_bytes()
    config.write_text("[Git cannot read this, and so checks no pack here")
    engine.push(bob, "repo", {MAIN: second})
    engine.advance(1 if retry == "hunt" else 1801)
    config.write_bytes(sound)
    assert engine.refs(alice, "repo") != {MAIN: second}

    if retry == "restart":
        engine.restart()
    engine.advance(1800 if retry == "upkeep" else 20)
    assert engine.refs(alice, "repo") == {MAIN: second}


def test_upkeep_leaves_a_repository_with_a_lost_index_for_salvage(engine, alice):
    engine.host(alice, "repo")
    directory = engine.repository(alice, "repo").pack_directory
    (index,) = directory.glob("*.idx")
    engine.push(alice, "repo", {PLACEHOLDER: engine.fetcher.commit("other")})
    index.unlink()
    before = set(directory.iterdir())
    engine.ask(RunUpkeep())
    engine.ask(Realign("repo"))
    assert set(directory.iterdir()) == before


@pytest.mark.parametrize(("objects", "bitmaps"), [(10_000, 1), (9_000, 0)])
def test_a_large_first_push_gets_a_bitmap_at_once(engine, alice, objects, bitmaps):
    engine.host(alice, "repo")
    pack = pack_of(*(entry(BLOB, b"%d" % number) for number in range(objects)))
    receive_pack(engine.system, RepoAddress(alice.pubkey, "repo"), pack)
    engine.advance(0)
    assert len(list(engine.repository(alice, "repo").path.rglob("*.bitmap"))) == bitmaps
