import os
import resource
import shlex
import shutil
import stat
import subprocess

import pytest

from purgatorio.admin.backup import back_up
from purgatorio.git.directory import DataDirectory
from purgatorio.nostr.bech32 import encode
from tests.admin.conftest import clone, flip_byte, meanwhile, packs, problems, run, serving, sql
from tests.support.cli import COMMAND, purgatorio
from tests.support.events import Author
from tests.support.git import git, refs_of
from tests.support.server import wait_for


def files(root):
    """Each file of the repositories, with what would change if it were written again."""
    paths = [path for path in root.glob("*/npub*/**/*") if path.is_file()]
    return {path.relative_to(root): (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def test_backups_taken_during_pushes_and_repacks_verify(tmp_path, alice, work):
    with serving(tmp_path / "data", max_packs=3) as server:
        server.host_repository(alice, "tool", work)

        def push(number):
            work.commit(str(number))
            server.push(alice, "tool", work)

        with meanwhile(push) as pushes:
            for number in range(8):
                wait_for(lambda number=number: pushes[0] > number)
                copy = tmp_path / f"copy{number % 2}"
                run(server.data, "backup", copy)
                assert problems(copy) == set()
                assert problems(server.data) == set()


def test_a_backup_serves_all_that_the_original_did_from_any_path(server, alice, work, tmp_path):
    bob = Author()
    announcement, _ = server.host_repository(bob, "regretted", work)
    server.host_repository(alice, "tool", work)
    signed, issue = work.refs(), bob.issue(alice, "tool")
    held = alice.state("tool", work.commit("not pushed yet"))
    server.publish(issue, held, bob.delete(announcement))
    run(server.data, "backup", tmp_path / "copy")
    key = (server.data / "operator.key").read_bytes()
    server.stop()
    shutil.rmtree(server.data)

    moved = (tmp_path / "copy").rename(tmp_path / "elsewhere: ü")
    assert (moved / "operator.key").read_bytes() == key
    assert stat.S_IMODE((moved / "operator.key").stat().st_mode) == 0o600
    assert refs_of(moved / "withdrawn" / bob.npub / "regretted.git") == signed
    with serving(moved, domain=server.domain) as restored:
        assert clone(restored.clone_url(alice, "tool"), tmp_path / "clone") == signed
        assert restored.serves(issue) and not restored.serves(held)
        work.git("push", restored.clone_url(alice, "tool"), "main")
        assert restored.serves(held)


def test_a_repeat_copies_only_what_is_new(server, alice, work, tmp_path):
    bob, copy = Author(), tmp_path / "copy"
    announcement, _ = server.host_repository(alice, "still", work)
    server.host_repository(alice, "tool", work, maintainers=[bob])
    server.publish(server.announcement(bob, "tool", maintainers=[alice]))
    run(server.data, "backup", copy)
    first = files(copy)
    assert "0 changed, 0 new packs" in run(server.data, "backup", copy).out
    assert files(copy) == first

    work.commit("two")
    server.push(alice, "tool", work)
    assert "2 changed, 1 new pack," in run(server.data, "backup", copy).out
    unchanged = {path for path in first if "still.git" in path.parts or path.suffix == ".pack"}
    assert all(files(copy)[path] == first[path] for path in unchanged)

    server.publish(alice.delete(announcement))
    assert "0 new packs" in run(server.data, "backup", copy).out
    assert [path.relative_to(copy).parts[0] for path in copy.glob("*/*/still.git")] == ["withdrawn"]
    assert problems(copy) == set()


def test_what_changes_after_the_database_is_copied_does_no_harm(shared, alice, work, tmp_path):
    going, _ = shared.host_repository(alice, "going", work)
    returning, _ = shared.host_repository(alice, "returning", work)
    shared.host_repository(alice, "tool", work)
    shared.publish(alice.delete(returning))
    signed, copy = work.refs(), tmp_path / "copy"

    class Overtaken(DataDirectory):
        def scratch(self):
            """A backup asks for room for its first repository once it has the database."""
            if any(self.root.glob("tmp/*/events.sqlite")) and work.refs() == signed:
                shared.publish(alice.delete(going), shared.announcement(alice, "returning"))
                work.commit("two")
                shared.push(alice, "tool", work)
            return super().scratch()

    back_up(DataDirectory(shared.data), Overtaken(copy))
    assert work.refs() != signed
    for home, name in (("git", "tool"), ("git", "going"), ("withdrawn", "returning")):
        assert refs_of(copy / home / alice.npub / f"{name}.git") == signed
    assert problems(copy) == set()


def test_damage_to_the_original_does_not_spread_to_the_backup(server, alice, work, tmp_path):
    server.host_repository(alice, "tool", work)
    repository, copy = server.repository(alice, "tool"), tmp_path / "copy"
    (first,) = packs(repository)
    work.commit("two")
    server.push(alice, "tool", work)
    run(server.data, "backup", copy)

    first.unlink()
    assert "tool.git is damaged" in run(server.data, "backup", copy, status=1).out
    assert problems(copy) == set()
    git(copy / repository.relative_to(server.data), "fsck", "--full")

    flip_byte(packs(repository)[0], 40)
    for _ in range(2):
        assert "0 new packs" in run(server.data, "backup", tmp_path / "fresh", status=1).out


def test_a_failed_repeat_leaves_the_older_backup_whole(shared, alice, work, tmp_path):
    shared.host_repository(alice, "tool", work)
    copy = tmp_path / "copy"
    run(shared.data, "backup", copy)
    before = files(copy), sql(copy, "SELECT id FROM served")
    room = 4 << 20
    (work.path / "large").write_bytes(os.urandom(2 * room))
    work.git("add", "large")
    work.commit("two")
    shared.push(alice, "tool", work)

    failed = subprocess.run(
        [*COMMAND, "backup", copy, "--data", shared.data],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert failed.returncode == 2 and "File too large" in failed.stderr
    assert (files(copy), sql(copy, "SELECT id FROM served")) == before
    run(shared.data, "backup", copy)
    assert refs_of(copy / "git" / alice.npub / "tool.git") == work.refs()


def test_only_an_idle_backup_of_the_same_server_is_overwritten(
    shared, server, alice, work, tmp_path
):
    def refusal(source, target):
        return run(source.data, "backup", target, status=2).err

    assert "is no backup" in refusal(server, work.path)
    assert sorted(file.name for file in work.path.iterdir()) == [".git", "README"]
    assert "Not a directory" in refusal(server, work.path / "README")
    assert "is no backup" in refusal(server, shared.data)
    for overlapping in (server.data, server.data / "inside", tmp_path):
        assert "outside each other" in refusal(server, overlapping)

    copy = tmp_path / "copy"
    server.host_repository(alice, "tool", work)
    run(server.data, "backup", copy)
    assert "another server" in refusal(shared, copy)
    with serving(copy) as rehearsal:
        assert "in use" in refusal(server, copy)
        rehearsal.stop()
        run(server.data, "backup", copy)
        rehearsal.start().publish(alice.issue(alice, "tool"))
    assert "events of its own" in refusal(server, copy)


def test_the_same_key_saved_as_an_nsec_is_the_same_server(server, tmp_path):
    run(server.data, "backup", tmp_path / "copy")
    key = server.data / "operator.key"
    key.write_text(encode("nsec", bytes.fromhex(key.read_text())))
    run(server.data, "backup", tmp_path / "copy")


def test_a_corrupt_or_replaced_database_leaves_the_backup_alone(server, alice, work, tmp_path):
    server.host_repository(alice, "tool", work)
    server.stop()
    copy, database = tmp_path / "copy", server.data / "events.sqlite"
    run(server.data, "backup", copy)
    before = files(copy), sql(copy, "SELECT id FROM served")

    ((page,),) = sql(server.data, "SELECT rootpage FROM sqlite_master WHERE name = 'tags'")
    flip_byte(database, (page - 1) * 4096)
    assert "is corrupt" in run(server.data, "backup", copy, status=2).err
    for file in server.data.glob("events.sqlite*"):
        file.unlink()
    server.start()
    assert "was replaced" in run(server.data, "backup", copy, status=2).err
    assert (files(copy), sql(copy, "SELECT id FROM served")) == before


def test_former_states_and_withdrawn_repositories_outlive_damage(server, alice, work, tmp_path):
    announcement, _ = server.host_repository(alice, "regretted", work)
    server.host_repository(alice, "tool", work)
    old, (first,) = work.git("rev-parse", "HEAD"), packs(server.repository(alice, "tool"))
    work.git("update-ref", "-d", "HEAD")
    server.publish(alice.delete(announcement), alice.state("tool", work.commit("rewritten")))
    work.git("push", "--force", server.clone_url(alice, "tool"), "main")
    copy, withdrawn = tmp_path / "copy", f"withdrawn/{alice.npub}/regretted.git"
    run(server.data, "backup", copy)

    for pack in (first, *packs(server.data / withdrawn)):
        pack.unlink()
    run(server.data, "backup", copy, status=1)

    for path in (withdrawn, f"git/{alice.npub}/tool.git"):
        git(copy / path, "rev-list", "--objects", old)


def test_a_damaged_former_state_stops_no_deletion_backup_or_history(server, alice, work, tmp_path):
    server.host_repository(alice, "tool", work)
    work.commit("two")
    server.push(alice, "tool", work)
    sql(
        server.data,
        "UPDATE bodies SET json = substr(json, 1, 50)"
        " WHERE seq IN (SELECT seq FROM events JOIN history USING (id))",
    )
    server.publish(alice.delete(alice.issue(alice, "tool")))
    server.stop()
    run(server.data, "history", "tool")
    run(server.data, "backup", tmp_path / "copy")
    assert refs_of(tmp_path / f"copy/git/{alice.npub}/tool.git") == work.refs()


@pytest.mark.parametrize("has_settings_file", [True, False])
def test_the_command_that_a_backup_prints_serves_the_copy(tmp_path, alice, work, has_settings_file):
    data, config = tmp_path / "data", tmp_path / "settings.toml"
    config.write_text(f'data = "{data}"\nname = "From the file"')
    flags = ("--config", config) if has_settings_file else ()
    with serving(data, *flags, domain="git.example") as server:
        server.host_repository(alice, "tool", work)
        said = purgatorio("backup", "the copy", "--data", data, cwd=tmp_path).stdout
    shutil.rmtree(data)

    program, command, *flags = shlex.split(said.splitlines()[-1])
    assert (program, command) == ("purgatorio", "serve")
    with serving(tmp_path / "overridden", *flags) as restored:
        assert clone(restored.clone_url(alice, "tool"), tmp_path / "clone") == work.refs()
        restored.publish(server.announcement(alice, "listing-the-same-domain"))
        assert (b"From the file" in restored.get("/").data) == has_settings_file
    assert not data.exists()
