"""A damaged file takes out only its own repository, and not for long."""

import pytest

from purgatorio import RepoAddress
from purgatorio.admin.explain import status
from purgatorio.messages.requests import GetRepositories, ListDamaged, Realign, RunUpkeep
from tests.actors.conftest import listing_us
from tests.support.git import git, refs_of

A = "https://a.example/repo.git"
MAIN = "refs/heads/main"


def cut_short(repository, pattern):
    """In this repository alone, even if the file is shared."""
    (file,) = repository.path.glob(pattern)
    start = file.read_bytes()[:60]
    file.unlink()
    file.write_bytes(start)


@pytest.mark.parametrize("pattern", ["objects/pack/*.idx", "packed-refs"])
def test_what_can_be_rebuilt_is_and_a_sibling_never_notices(engine, alice, bob, pattern):
    commit = engine.host(alice, "repo")
    engine.host(bob, "repo")
    cut_short(engine.repository(alice, "repo"), pattern)
    tagged = {MAIN: commit, "refs/tags/v1": commit}
    engine.publish(alice.state("repo", tagged), bob.state("repo", tagged))
    assert engine.refs(alice, "repo") == engine.refs(bob, "repo") == tagged
    assert engine.ask(ListDamaged(9)) == []


def test_a_lost_pack_is_named_until_a_listed_host_has_it_again(engine, alice):
    _, commit = engine.want(alice, "repo", A, offered=True)
    engine.advance(1)
    engine.fetcher.block(A)
    cut_short(engine.repository(alice, "repo"), "objects/pack/*.pack")
    engine.ask(RunUpkeep())
    engine.advance(1)
    assert status(engine.system, True, []).damaged == [str(RepoAddress(alice.pubkey, "repo"))]
    assert [info.damaged for info in engine.ask(GetRepositories())] == [True]

    engine.fetcher.unblock(A)
    engine.advance(1)
    assert engine.ask(ListDamaged(9)) == [] and engine.refs(alice, "repo") == {MAIN: commit}
    git(engine.repository(alice, "repo").path, "fsck", "--full")


def test_a_lost_pack_comes_back_from_a_sibling(engine, alice, bob):
    commit = engine.host(alice, "repo", maintainers=[bob])
    engine.publish(listing_us(bob, "repo", maintainers=[alice]))
    cut_short(engine.repository(alice, "repo"), "objects/pack/*.pack")
    engine.publish(alice.state("repo", commit))
    assert engine.refs(alice, "repo") == {MAIN: commit} and engine.fetcher.calls == []
    git(engine.repository(alice, "repo").path, "fsck", "--full")


def test_a_state_that_wants_new_objects_finds_the_damage_too(engine, alice):
    engine.host(alice, "repo")
    cut_short(engine.repository(alice, "repo"), "objects/pack/*.pack")
    engine.publish(alice.state("repo", "1" * 40))
    assert engine.ask(ListDamaged(9)) == [RepoAddress(alice.pubkey, "repo")]


def test_damage_soon_after_a_repair_is_mended_after_a_rest(engine, alice):
    commit = engine.host(alice, "repo")
    for _ in range(2):
        cut_short(engine.repository(alice, "repo"), "objects/pack/*.idx")
        engine.publish(alice.state("repo", commit))
    assert engine.ask(ListDamaged(9))
    engine.advance(601)
    assert engine.ask(ListDamaged(9)) == []
    git(engine.repository(alice, "repo").path, "fsck", "--full")


@pytest.mark.parametrize("becomes", [b"~a", b"z"], ids=["illegal", "out of order"])
def test_a_ref_whose_name_is_damaged_is_put_right(engine, alice, becomes):
    commit = engine.host(alice, "repo")
    refs = {f"refs/heads/{name}": commit for name in ("a", "b", "c", "main")}
    engine.publish(alice.state("repo", refs))
    file = engine.repository(alice, "repo").path / "packed-refs"
    file.write_bytes(file.read_bytes().replace(b"heads/a\n", b"heads/" + becomes + b"\n"))
    engine.ask(Realign("repo"))
    engine.settle()
    assert engine.refs(alice, "repo") == refs_of(file.parent) == refs


def test_a_repair_that_fails_holds_up_no_other(engine, alice, bob, caplog):
    commit = engine.host(alice, "repo")
    engine.host(bob, "repo")
    repos = tuple(RepoAddress(owner.pubkey, "repo") for owner in (alice, bob))
    cut_short(engine.repository(bob, "repo"), "objects/pack/*.idx")
    in_the_way = engine.data.aside(repos[0])
    in_the_way.parent.mkdir(parents=True)
    in_the_way.touch()
    engine.ask(Realign("repo", repos))
    assert "could not repair" in caplog.text
    assert engine.repository(bob, "repo").whole_and_present([commit])
