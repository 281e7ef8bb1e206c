import shutil

import msgspec
import pytest

from purgatorio.store.database import open_for_writing
from tests.admin.conftest import ESCAPES, clone, flip_byte, packs, problems, run, serving, sql
from tests.support import store
from tests.support.events import Author
from tests.support.git import Work, git, refs_of


def plant(data, event):
    database = open_for_writing(data / "events.sqlite")
    store.plant(database, event)
    database.close()


def empty(file):
    file.unlink()
    file.touch()


def test_nothing_that_the_server_does_is_a_difference(shared, alice, work):
    bob, carol = Author(), Author()
    shared.host_repository(alice, "tool", work, maintainers=[bob])
    work.commit("by bob")
    state = bob.state("tool", work.refs())
    shared.publish(state)
    work.git("push", shared.clone_url(alice, "tool"), "main")
    shared.publish(shared.announcement(alice, "tool"))  # Bob's state outlives his authority.
    request = carol.pull_request(alice, "tool", work.commit("proposed"))
    shared.publish(request, carol.issue(alice, "tool", "nul \0 and ü"))
    for event_id in (request.id, "a" * 64):
        work.git("push", shared.clone_url(alice, "tool"), f"HEAD:refs/nostr/{event_id}")
    shared.publish(alice.state("tool", "b" * 40), carol.pull_request(alice, "tool", "c" * 40))
    shared.publish(shared.announcement(bob, "empty"))
    announcement, _ = shared.host_repository(carol, "regretted", work)
    shared.publish(carol.delete(announcement))

    assert shared.serves(state)
    assert "no differences" in run(shared.data, "verify").out


REF_TAMPERING = {
    "moved": lambda path, old: git(path, "update-ref", "refs/heads/main", old),
    "deleted": lambda path, old: git(path, "update-ref", "-d", "refs/heads/main"),
    "added": lambda path, old: git(path, "update-ref", "refs/tags/v9", old),
    "pull request": lambda path, old: git(path, "update-ref", f"refs/nostr/{'d' * 64}", old),
    "foreign": lambda path, old: git(path, "update-ref", f"refs/replace/{'e' * 40}", old),
    "head": lambda path, old: (path / "HEAD").write_text("ref: refs/heads/evil\n"),
}


@pytest.mark.parametrize("how", REF_TAMPERING)
def test_a_tampered_ref_is_caught_and_realigned(shared, alice, work, how):
    old = work.git("rev-parse", "HEAD")
    work.commit("two")
    shared.host_repository(alice, "tool", work)
    repository = shared.repository(alice, "tool")
    REF_TAMPERING[how](repository, old)
    (difference,) = run(shared.data, "verify", "--json", status=1).json["differences"]
    assert (difference["check"], difference["subject"]) == ("refs", f"{alice.npub}/tool")

    assert f"Repaired {alice.npub}/tool" in run(shared.data, "verify", "--repair").out
    assert refs_of(repository) == work.refs()
    assert git(repository, "symbolic-ref", "HEAD") == "refs/heads/main"


DAMAGE = {
    "first pack deleted": lambda path, first, last: first.unlink(),
    "last pack deleted": lambda path, first, last: last.unlink(),
    "pack corrupt": lambda path, first, last: flip_byte(first, 40),
    "index corrupt": lambda path, first, last: flip_byte(last.with_suffix(".idx"), 5),
    "index empty": lambda path, first, last: empty(last.with_suffix(".idx")),
    "index deleted": lambda path, first, last: first.with_suffix(".idx").unlink(),
    "refs garbled": lambda path, first, last: (path / "packed-refs").write_bytes(b"\xff junk"),
    "HEAD deleted": lambda path, first, last: (path / "HEAD").unlink(),
    "objects deleted": lambda path, first, last: shutil.rmtree(path / "objects"),
    "all deleted": lambda path, first, last: shutil.rmtree(path),
}


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_is_caught_and_fetched_again(shared, alice, work, host, tmp_path, how):
    name = how.replace(" ", "-")
    shared.host_repository(alice, name, work, host.add("tool", work.git_dir))
    repository = shared.repository(alice, name)
    (first,) = packs(repository)
    work.commit("two", "other")
    shared.push(alice, name, work)
    (last,) = set(packs(repository)) - {first}

    DAMAGE[how](repository, first, last)
    assert problems(shared.data)
    assert problems(shared.data, "--repair") == set()
    assert clone(shared.clone_url(alice, name), tmp_path / "clone") == work.refs()


@pytest.mark.parametrize("running", [True, False])
def test_unreadable_refs_are_repaired(tmp_path, alice, work, running):
    server = serving(tmp_path / "data").start()
    try:
        server.host_repository(alice, "tool", work)
        repository = server.repository(alice, "tool")
        (repository / "packed-refs").write_bytes(b"\xff junk")
        if not running:
            server.kill()
        assert problems(server.data) == {"objects"}
        assert "cannot be read" in run(server.data, "history", "tool", status=2).err
        assert problems(server.data, "--repair") == set()
        assert refs_of(repository) == work.refs()
    finally:
        server.kill()


def test_a_stopped_directory_is_repaired_too(server, alice, work, host):
    server.host_repository(alice, ESCAPES, work, host.add("tool", work.git_dir))
    server.stop()
    packs(server.repository(alice, ESCAPES))[0].unlink()
    told = run(server.data, "verify", status=1).out
    assert "of refs/heads/main is missing" in told and told.replace("\n", "").isprintable()
    assert "It lacks 1 signed object" in run(server.data, "why", ESCAPES).out
    assert problems(server.data, "--repair", "--allow-private-hosts") == set()
    git(server.repository(alice, ESCAPES), "fsck", "--full")


def test_without_a_source_repair_saves_what_is_whole_and_a_push_does_the_rest(
    shared, alice, work, tmp_path
):
    work.git("branch", "old")
    shared.host_repository(alice, "tool", work)
    repository = shared.repository(alice, "tool")
    before = set(packs(repository))
    work.commit("two")
    shared.push(alice, "tool", work)
    (middle,) = set(packs(repository)) - before
    work.commit("three")
    shared.push(alice, "tool", work)
    flip_byte(middle, 40)
    corrupt = middle.read_bytes()

    assert "have a maintainer push" in run(shared.data, "verify", "--repair", status=1).out
    assert list(clone(shared.clone_url(alice, "tool"), tmp_path / "part")) == ["refs/heads/old"]
    assert next(shared.data.glob(f"damaged/*/*/{middle.name}")).read_bytes() == corrupt

    work.git("push", shared.clone_url(alice, "tool"), "main")
    assert problems(shared.data) == set()


def test_a_lost_pack_comes_back_from_a_co_maintainer(shared, alice, work):
    bob = Author()
    shared.host_repository(alice, "tool", work, maintainers=[bob])
    shared.publish(shared.announcement(bob, "tool", maintainers=[alice]))
    packs(shared.repository(alice, "tool"))[0].unlink()
    assert problems(shared.data) == {"objects"}
    assert problems(shared.data, "--repair") == set()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A stopped directory with one repository and an issue."""
    home, owner = tmp_path_factory.mktemp("original"), Author()
    work = Work(home / "work")
    work.commit("one")
    with serving(home / "data") as server:
        server.host_repository(owner, "tool", work)
        server.publish(owner.issue(owner, "tool"), owner.state("tool", "b" * 40))
    return server.data


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


ISSUE = "(SELECT seq FROM served WHERE kind = 1621)"
REWRITE = "json = CAST(replace(CAST(json AS TEXT), '{}', '{}') AS BLOB)"
FORGERIES = {
    "content": (f"UPDATE bodies SET {REWRITE.format('It breaks', 'It works')}", False),
    "not json": (f"UPDATE bodies SET json = x'ff00' WHERE seq = {ISSUE}", False),
    "a number": (f"UPDATE bodies SET json = 7 WHERE seq = {ISSUE}", False),
    "held": (f"UPDATE bodies SET {REWRITE.format('bbbbbbbb', 'cccccccc')}", True),
    "author column": (f"UPDATE events SET pubkey = zeroblob(32) WHERE seq = {ISSUE}", True),
    "time column": (f"UPDATE events SET created_at = 1 WHERE seq = {ISSUE}", True),
    "kind column": ("UPDATE events SET kind = 1 WHERE kind = 30618", True),
    "tag changed": (f"UPDATE tags SET value = 'other' WHERE seq = {ISSUE}", True),
    "tag deleted": (f"DELETE FROM tags WHERE seq = {ISSUE}", True),
    "tag added": ("INSERT INTO tags VALUES ('t', 'spam', 1, 999)", True),
}


@pytest.mark.parametrize("how", FORGERIES)
def test_a_forged_row_is_caught_and_mended_or_put_aside(data, how):
    statement, issue_stays = FORGERIES[how]
    sql(data, statement)
    assert "event" in problems(data)
    assert problems(data, "--repair") == set()
    assert bool(sql(data, "SELECT 1 FROM served WHERE kind = 1621")) == issue_stays
    assert issue_stays or (data / "damaged/events.jsonl").stat().st_size


def test_a_strangers_genuine_state_is_caught(data):
    plant(data, Author().state("tool", "c" * 40))
    assert problems(data) == {"authority"}
    assert problems(data, "--repair") == set()


def test_repair_never_aligns_refs_with_a_forged_state(server, alice, work):
    old = work.git("rev-parse", "HEAD")
    work.commit("two")
    _, state = server.host_repository(alice, "tool", work)
    server.stop()
    plant(server.data, msgspec.structs.replace(alice.state("tool", old), sig=state.sig))

    server.start()
    told = run(server.data, "verify", "--repair", status=1).out
    assert "the signature does not verify" in told and "stop it and run" in told
    server.stop()
    assert problems(server.data, "--repair") == {"refs"}
    assert refs_of(server.repository(alice, "tool")) == work.refs()

    server.start().publish(state)
    assert problems(server.data) == set()


def test_a_genuine_state_is_not_blamed_for_its_forged_announcement(data):
    sql(
        data,
        "UPDATE bodies SET json = x'00' WHERE seq IN (SELECT seq FROM served WHERE kind = 30617)",
    )
    assert problems(data, "--repair") == {"stray"}
    assert sql(data, "SELECT count(*) FROM served WHERE kind = 30618") == [(1,)]


def test_a_stray_repository_is_listed_and_left(data):
    (repository,) = data.glob("git/*/tool.git")
    strays = [repository.with_name("extra.git"), data / "git/nobody/tool.git"]
    for stray in strays:
        shutil.copytree(repository, stray)
    found = run(data, "verify", "--json", "--repair", status=1).json["differences"]
    assert {(data / one["subject"], one["check"]) for one in found} == {
        (s, "stray") for s in strays
    }
    assert all(stray.exists() for stray in strays)


def test_a_corrupt_database_is_a_difference(data):
    ((page,),) = sql(data, "SELECT rootpage FROM sqlite_master WHERE name = 'events_by_time'")
    flip_byte(data / "events.sqlite", (page - 1) * 4096)
    assert "restore a backup" in run(data, "verify", "--repair", status=1).out
