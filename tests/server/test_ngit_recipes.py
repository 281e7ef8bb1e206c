"""The recipes of docs/takedowns.md and docs/private.md, with the real client."""

import subprocess
import sys

import pytest

from tests.admin.conftest import run
from tests.admin.controls.conftest import holders
from tests.server.private.conftest import PrivateServer
from tests.server.test_ngit import User, has_roles
from tests.support.cli import ROOT
from tests.support.git import refs_of
from tests.support.netns import loopback_only
from tests.support.server import Server, wait_for
from tests.takedowns.conftest import MAIN, can_fetch, main_of

pytestmark = pytest.mark.skipif(not has_roles(), reason="ngit 3 is not on the PATH")


@loopback_only
def test_remove_a_secret(tmp_path):
    with Server(tmp_path / "data") as server, server.connect() as relay:
        alice, bob = (User(tmp_path / name, server) for name in ("alice", "bob"))
        first, remote = alice.start_repository(server)
        bob.git("clone", remote, ".")
        alice.ngit("repo", "edit", "--add-maintainer", bob.npub)
        bob.ngit("repo", "accept", "--grasp-server", server.ws)
        secret = bob.commit("hunter2")
        bob.git("push", "origin", "main")
        bob.ngit("send", "--force", "--force-patch", "--no-cover-letter", "-d", "HEAD~1")
        bob.git("switch", "--create", "pr/more")
        bob.commit("more")
        bob.git("push", "--set-upstream", "origin", "pr/more")

        alice.git("fetch")
        alice.git("push", "--force", "origin", "main")
        said = run(server.data, "purge", f"{alice.npub}/demo", "--unreachable", "--yes").out
        for proposal in relay.ids({"kinds": [1617, 1618]}):
            assert proposal in said
            run(server.data, "purge", proposal, "--yes")

        assert holders(server.data, secret, "hunter2") == []
        for user in (alice, bob):
            assert main_of(server, user, "demo") == first
        clean = alice.commit("clean")
        alice.git("push", "origin", "main")
        assert can_fetch(server.clone_url(bob, "demo"), clean)


@loopback_only
def test_delete_my_repository_and_then_make_it_private_elsewhere(tmp_path):
    with Server(tmp_path / "old") as old, old.connect() as relay:
        alice = User(tmp_path / "alice", old)
        first, _ = alice.start_repository(old)
        alice.ngit("issue", "create", "--subject", "It breaks", "--body", "Often")

        def shown():
            return main_of(old, alice, "demo"), relay.count({"kinds": [30617, 30618, 1621]})

        assert "this server is public" in alice.attempt("ngit", "repo", "edit", "--private").stderr
        assert shown() == (None, 0)
        # A public announcement from the very second of the private one is refused.
        wait_for(lambda: alice.attempt("ngit", "repo", "edit", "--public").returncode == 0)
        assert shown() == (first, 3)

        with PrivateServer(tmp_path / "new", alice, host="127.0.0.2") as new:
            swap = ("--add-grasp-server", new.ws, "--remove-grasp-server", old.ws)
            alice.ngit("repo", "edit", "--private", *swap, "--add-additional-relay", old.ws)
            alice.ngit("repo", "edit", "--remove-additional-relay", old.ws)
            second = alice.commit("second")
            alice.git("push", "origin", "main")
            assert refs_of(new.repository(alice, "demo")) == {MAIN: second}
        assert shown() == (None, 0)


@loopback_only
def test_somebody_leaves_the_team(tmp_path):
    (config := tmp_path / "settings.toml").touch()
    server = Server(tmp_path / "data", port=7334)
    alice, bob = (User(tmp_path / name, server) for name in ("alice", "bob"))
    server = PrivateServer(tmp_path / "data", alice, port=7334, config=config)
    del server.settings["members"]
    config.write_text(f"members = {[alice.npub, bob.npub]}")
    with server:
        # Without a profile in its cache, ngit cannot edit a repository on a private server.
        for user in (alice, bob):
            program = [sys.executable, ROOT / "examples/publish_profile.py", server.ws, "A name"]
            key = user.ngit("account", "export-keys", "--secret")
            subprocess.run(program, input=key, text=True, check=True)
        alice.git("init", "--quiet", "--initial-branch=main")
        alice.commit("first")
        alice.ngit("init", "--private", "--defaults", "--grasp-server", server.ws)
        alice.ngit("repo")
        alice.ngit("repo", "edit", "--add-maintainer", bob.npub)
        bob.git("clone", alice.git("remote", "get-url", "origin"), ".")
        bob.ngit("repo", "accept", "--grasp-server", server.ws)
        theirs = bob.commit("second")
        bob.git("push", "origin", "main")

        config.write_text(f"members = {[alice.npub]}")
        run(server.data, "reload")
        alice.git("pull", "--ff-only", "origin", "main")
        alice.ngit("repo", "edit", "--remove-maintainer", bob.npub)

        bob.commit("too late")
        assert bob.attempt("git", "push", "origin", "main").returncode
        assert refs_of(server.repository(alice, "demo")) == {MAIN: theirs}
        ours = alice.commit("third")
        alice.git("push", "origin", "main")
        assert refs_of(server.repository(alice, "demo")) == {MAIN: ours}

        assert refs_of(server.repository(bob, "demo")) == {MAIN: ours}
        run(server.data, "ban", f"{bob.npub}/demo")
        assert not server.repository(bob, "demo").exists()
        assert refs_of(server.repository(alice, "demo")) == {MAIN: ours}
