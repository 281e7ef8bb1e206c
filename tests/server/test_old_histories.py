"""Blemished history goes everywhere that sound history goes, with its ids unchanged."""

import pytest

from tests.support.cli import purgatorio
from tests.support.git import git, refs_of, try_git
from tests.support.odd_history import OddHistory
from tests.support.server import Server, wait_for


def test_through_push_copy_repack_mirror_backup_and_salvage(tmp_path, alice, bob, work):
    def run(*arguments, data="data"):
        done = purgatorio(*arguments, "--data", tmp_path / data)
        assert done.returncode == 0, done.stdout + done.stderr

    def hosted(owner, data="data"):
        return refs_of(tmp_path / data / "git" / owner.npub / "demo.git")

    odd, lenient = OddHistory(work), "--allow-malformed-trees"
    odd.add_blemishes()
    with Server(tmp_path / "data", lenient, "--no-sync", max_packs=3) as server:
        server.host_repository(alice, "demo", work, maintainers=[bob])
        for tree in (*odd.malformed_trees().values(), None):
            odd.commit(tree)
            server.push(alice, "demo", work)
        packs = server.repository(alice, "demo") / "objects/pack"
        wait_for(lambda: any(packs.glob("*.bitmap")))
        server.publish(server.announcement(bob, "demo", maintainers=[alice]))
        wait_for(lambda: hosted(bob) == work.refs())

        git(tmp_path, "clone", server.clone_url(alice, "demo"), "clone")
        assert git(tmp_path / "clone", "rev-parse", "HEAD") == odd.tip
        run("mirror", server.ws, lenient, "--allow-private-hosts", data="mirror")
        assert hosted(alice, "mirror") == work.refs()

    # These need no setting: what is stored is not judged again.
    run("backup", tmp_path / "backup")
    run("verify", data="backup")
    for index in packs.glob("*.idx"):
        index.unlink()
    run("verify", "--repair")
    assert hosted(alice) == hosted(alice, "backup") == work.refs()


@pytest.fixture
def refusal(server, alice):
    def refusal(path):
        tip = git(path, "rev-parse", "main")
        server.publish(server.announcement(alice, "demo"), alice.state("demo", tip))
        done = try_git(path, "push", server.clone_url(alice, "demo"), "main")
        assert (done.returncode, refs_of(server.repository(alice, "demo"))) == (1, {})
        return done.stderr

    return refusal


def test_the_pusher_of_a_malformed_tree_hears_of_the_setting(work, refusal):
    odd = OddHistory(work)
    odd.add_blemishes()
    odd.commit(tree := odd.malformed_trees()["duplicateEntries"])
    told = refusal(work.path)
    assert f"{tree}: duplicateEntries" in told and "--allow-malformed-trees" in told


def test_a_first_push_from_a_shallow_clone_is_told_what_to_do(
    server, alice, work, refusal, tmp_path
):
    work.commit("second")
    git(tmp_path, "clone", "--no-local", "--depth=1", work.path, "shallow")
    assert "shallow clone, run `git fetch --unshallow`" in refusal(tmp_path / "shallow")
    git(tmp_path / "shallow", "fetch", "--unshallow")
    git(tmp_path / "shallow", "push", server.clone_url(alice, "demo"), "main")
    assert refs_of(server.repository(alice, "demo")) == work.refs()
