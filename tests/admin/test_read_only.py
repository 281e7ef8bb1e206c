"""`verify` and `backup` where they may not write."""

import os
import shutil
import subprocess

import msgspec
import pytest

from purgatorio import RepoAddress
from purgatorio.git import journal
from purgatorio.git.directory import DataDirectory
from tests.admin.conftest import packs, problems, run, serving, sql
from tests.support.cli import COMMAND
from tests.support.events import Author
from tests.support.git import Work

OWNER = Author()
READ_ONLY = ("sh", "-c", 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"')
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A directory as a kill leaves it, with all its events in the log, and as a stop does."""
    root = tmp_path_factory.mktemp("read-only")
    work = Work(root / "work")
    work.commit("one")
    with serving(root / "stopped") as server:
        server.host_repository(OWNER, "demo", work)
        work.commit("two")
        server.push(OWNER, "demo", work)
        shutil.copytree(server.data, root / "killed", ignore=shutil.ignore_patterns("*.sock"))
    return root


def give_away(data):
    subprocess.run(["chown", "-R", "1234:1234", data], check=True)


def interrupt_a_change_of_packs(data):
    directory, repo = DataDirectory(data), RepoAddress(OWNER.pubkey, "demo")
    files = packs(directory.repository(repo).path)
    names, left = [file.stem for file in files], directory.journal / "tmpkilled00"
    left.mkdir(parents=True)
    for file in files:
        journal.link_pack(file.parent, file.stem, left)
    entry = {"repo": repo, "add": names, "drop": [], "had": names}
    (left / "entry.json").write_bytes(msgspec.json.encode(entry))
    return files


def check(prefix, data, copy):
    if not shutil.which("unshare") or subprocess.call([*prefix, "true"]):
        pytest.skip("cannot make a namespace here")
    for command in (["verify"], ["backup", copy]):
        done = subprocess.run([*prefix, *COMMAND, *command, "--data", data], capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert problems(copy) == set()
    assert sql(copy, "SELECT count(*) FROM served WHERE identifier NOTNULL") == [(2,)]
    return done.stderr.decode()


@pytest.mark.parametrize("left", ["stopped", "killed"])
def test_on_a_read_only_mount(made, tmp_path, left):
    data = shutil.copytree(made / left, tmp_path / "data")
    if left == "killed":
        (data / "events.sqlite-shm").unlink()
        for file in interrupt_a_change_of_packs(data):
            file.unlink()
    check(["unshare", "--map-root-user", "--mount", *READ_ONLY, data], data, tmp_path / "copy")


@as_root
def test_as_a_user_who_may_only_read(made, tmp_path):
    give_away(data := shutil.copytree(made / "killed", tmp_path / "data"))
    complaints = check(["unshare", "--map-root-user"], data, tmp_path / "copy")
    assert "lacks the server's key" in complaints


@as_root
def test_root_leaves_no_file_of_its_own(made, tmp_path):
    data = shutil.copytree(made / "stopped", tmp_path / "data")
    interrupt_a_change_of_packs(data)
    (data / "lock").unlink()
    give_away(data)
    assert problems(data) == set()
    run(data, "backup", tmp_path / "copy")
    assert {path.stat().st_uid for path in data.rglob("*")} == {1234}
