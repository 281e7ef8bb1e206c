"""What the quarantine admits, with each git that is installed."""

import os
import shutil

import pytest

from purgatorio.git import command, fsck
from purgatorio.git.quarantine import BadPack
from purgatorio.git.salvage import fault_in
from tests.support.git import git
from tests.support.odd_history import FILE, FOLDER, OddHistory

FOUND = (shutil.which("git", path=folder) for folder in os.get_exec_path())
PROGRAMS = set(map(os.path.realpath, filter(None, FOUND)))


@pytest.fixture(autouse=True, params=sorted(PROGRAMS))
def each_git(request, monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    (folder / "git").symlink_to(request.param)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    forget_git()
    yield
    forget_git()


def forget_git():
    command.git_program.cache_clear()
    fsck._complaints.cache_clear()


@pytest.fixture
def odd(work):
    work.commit("first")
    return OddHistory(work)


def faults(client):
    return [fault_in(client.repository, pack) for pack in client.repository.packs()]


def test_blemishes_that_git_clone_accepts_are_fetched(client, serve, work, odd, tmp_path):
    odd.add_blemishes()
    git(tmp_path, "clone", "--no-local", work.path, "proof")
    client.turn(serve().clone, *work.refs().values())
    assert client.has(*work.refs().values())
    assert faults(client) == [None]


def test_malformed_trees_need_the_setting_which_the_refusal_names(connect, serve, odd):
    strict, lenient, host = connect(), connect(allow_malformed_trees=True), serve()
    for fault, tree in odd.malformed_trees().items():
        tip = odd.commit(tree)
        with pytest.raises(BadPack, match=f"{tree}: {fault}.*--allow-malformed-trees"):
            strict.turn(host.clone, tip)
        lenient.turn(host.clone, tip)
        assert lenient.has(tip)
    lenient.turn(host.clone, odd.commit(odd.tree((FILE, "a" * 5000, odd.blob()))))
    assert faults(lenient) == [None] * 5


@pytest.mark.parametrize("allowed", [False, True])
def test_what_is_dangerous_to_check_out_is_refused_whatever_the_setting(
    connect, serve, odd, allowed
):
    client, host, base = connect(allow_malformed_trees=allowed), serve(), odd.tip
    for fault, tree in odd.hostile_trees():
        odd.tip = base
        # A blemish that is let pass must not end the checks.
        tip = odd.commit(tree, headers=b"author nobody\n")
        with pytest.raises(BadPack, match=f"{fault}.*no setting"):
            client.turn(host.clone, tip)
    for _, tree in odd.hostile_trees():
        odd.tip = base
        hidden = odd.tree((FOLDER, ".", odd.tree()), (FOLDER, ".", tree))
        with pytest.raises(BadPack):
            client.turn(host.clone, odd.commit(hidden))
    assert client.repository.packs() == frozenset()


def test_what_an_older_git_admitted_is_not_taken_for_damage(client, work, odd):
    # Git 2.39 has no complaint about this typing error, and git 2.47 has.
    modules = odd.blob('[submodule "a"]\n\turl = https://git.example:alice/a.git\n')
    tip = odd.commit(odd.tree((FILE, ".gitmodules", modules)))
    work.git("pack-objects", "--revs", client.repository.pack_directory / "pack", stdin=f"{tip}\n")
    assert faults(client) == [None]


def test_a_stored_pack_that_lacks_history_is_still_damage(client, work, odd):
    tip = odd.commit(headers=b"")
    work.git("pack-objects", client.repository.pack_directory / "pack", stdin=f"{tip}\n")
    (fault,) = faults(client)
    assert "did not receive expected object" in fault
