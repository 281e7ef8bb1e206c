"""Each command that a page gives is run as it stands, with the real git or ngit."""

import os
import subprocess

import pytest

from purgatorio.admin.tokens import Tokens
from purgatorio.git.directory import DataDirectory
from tests.server.private.conftest import PrivateServer
from tests.server.private.test_tokens import basic
from tests.server.test_ngit import User, has_roles
from tests.support.events import Author
from tests.support.git import ENV, git, refs_of
from tests.support.netns import loopback_only
from tests.support.server import UNHURRIED, Server, wait_for
from tests.web.conftest import ABSENT, commands_on, page_with, text_of
from tests.web.reader import soup_of, texts

needs_ngit = pytest.mark.skipif(not has_roles(), reason="ngit 3 is not on the PATH")
BREAKS_OFF = {"max_pack_bytes": 20_000, "hold_seconds": 2}
"""Under these settings a large push fails, and its state soon expires."""


def command_on(response, start):
    return next(command for command in commands_on(response) if command.startswith(start))


def commit_much(user):
    (user.copy / "large").write_bytes(os.urandom(60_000))
    user.git("add", "large")
    user.git("commit", "--message", "Much")
    return user.git("rev-parse", "HEAD")


def mend(server):
    server.settings = UNHURRIED | {"sync": False}
    server.restart()


def test_a_state_with_many_refs_is_pushed_from_a_fresh_clone(server, work, tmp_path):
    owner = Author()
    server.host_repository(owner, "many", work)
    tip = work.commit("More")
    work.git("branch", "develop")
    git(tmp_path, "clone", work.path, "clone")
    names = ["heads/main", "heads/develop", "heads/نسخه", *(f"tags/v1.{n}" for n in range(90))]
    server.publish(state := owner.state("many", {f"refs/{name}": tip for name in names}))
    push = command_on(page_with(server, server.path(owner, "many"), "Missing"), "git push")
    subprocess.run(push, shell=True, cwd=tmp_path / "clone", env=ENV, check=True)
    assert server.serves(state)


def test_a_branch_that_a_co_maintainers_newer_state_lacks_is_named(server, work):
    owner, partner, tip = Author(), Author(), work.git("rev-parse", "HEAD")
    server.host_repository(owner, "lost", work, maintainers=[partner])
    server.publish(
        server.announcement(partner, "lost", maintainers=[owner]),
        owner.state("lost", {"refs/heads/main": tip, "refs/heads/feature": ABSENT}),
        partner.state("lost", tip),
    )
    text = text_of(page_with(server, server.path(owner, "lost"), "Left behind feature"))
    assert "Nothing" not in text and "Also in purgatory" not in text


def test_held_pull_requests_are_counted_and_each_has_a_page(server, work):
    owner, guest = Author(), Author()
    server.host_repository(owner, "waits", work)
    secret = [("subject", "secret")]
    held = [guest.pull_request(owner, "waits", f"{n + 1:040x}", tags=secret) for n in range(23)]
    server.publish(*held)
    path = server.path(owner, "waits")
    assert "23 held" in texts(soup_of(server.get(f"{path}/pulls")), ".choices a")
    listing = soup_of(server.get(f"{path}/pulls?status=held"))
    links = [link["href"] for link in listing.select(".lines div > a")]
    assert links == [f"{path}/held/{request.id}" for request in held]
    last = text_of(server.get(links[-1]))
    assert f"refs/nostr/{held[-1].id}" in last and "secret" not in last + listing.text


@needs_ngit
@loopback_only
def test_a_state_that_expired_here_is_brought_from_a_second_server(tmp_path):
    here = Server(tmp_path / "here", sync=False, **BREAKS_OFF)
    with here, Server(tmp_path / "there", host="127.0.0.2", sync=False) as there:
        alice = User(tmp_path / "alice", here)
        alice.git("init", "--initial-branch=main")
        alice.commit("first")
        alice.ngit("init", "--defaults", "--grasp-server", here.ws, there.ws)
        tip = commit_much(alice)
        alice.git("push", "origin", "main")
        command = command_on(page_with(here, here.path(alice, "demo"), "never came"), "ngit")
        mend(here)
        alice.run("sh", "-c", command)
        assert refs_of(here.repository(alice, "demo")) == {"refs/heads/main": tip}


@needs_ngit
@loopback_only
def test_a_first_push_that_expired_is_announced_again(tmp_path):
    with Server(tmp_path / "data", sync=False, **BREAKS_OFF) as server:
        alice = User(tmp_path / "alice", server)
        alice.git("init", "--initial-branch=main")
        tip, path = commit_much(alice), server.path(alice, "demo")
        assert alice.attempt("ngit", "init", "--defaults", "--grasp-server", server.ws).returncode
        wait_for(lambda: server.get(path).status == 404)
        mend(server)
        alice.run("sh", "-c", command_on(server.get(path), "ngit"))
        assert refs_of(server.repository(alice, "demo")) == {"refs/heads/main": tip}


@needs_ngit
@loopback_only
def test_each_kind_of_proposal_is_checked_out_and_merged(tmp_path):
    with Server(tmp_path / "data", sync=False, **UNHURRIED) as server, server.connect() as relay:
        alice, bob = (User(tmp_path / name, server) for name in ("alice", "bob"))
        _, remote = alice.start_repository(server)
        alice.git("push", "origin", "main:stable")
        bob.git("clone", remote, ".")
        as_patch = ("--force-patch", "--no-cover-letter")
        for name, target, options in (
            ("request", "stable", ("--force-pr", "--target-branch", "stable")),
            ("patch", "main", as_patch),
            ("grown", "main", as_patch),
        ):
            bob.git("fetch")
            bob.git("switch", "--create", name, f"origin/{target}")
            tip = bob.commit(name)
            bob.ngit("send", "--defaults", "HEAD~1", *options)
            (root,) = (e["id"] for e in relay.query({"kinds": [1617, 1618]}) if tip in str(e))
            if name == "grown":
                tip = bob.commit("more")
                bob.ngit("send", "--defaults", "HEAD~2", "--force-pr", "--in-reply-to", root)
            *checkouts, merge = commands_on(
                server.get(f"{server.path(alice, 'demo')}/pulls/{root}")
            )
            for command in checkouts:
                alice.git("switch", "main")
                alice.run("sh", "-c", command)
                assert alice.git("rev-parse", "HEAD") == tip
            alice.run("sh", "-c", merge)
            git(server.repository(alice, "demo"), "merge-base", "--is-ancestor", tip, target)


def test_refs_that_a_former_maintainer_signed_are_told_of_until_they_are_signed_anew(server, work):
    owner, partner = Author(), Author()
    server.host_repository(owner, "left", work, maintainers=[partner])
    server.publish(server.announcement(partner, "left", maintainers=[owner]))
    server.publish(partner.state("left", tip := work.commit("More")))
    work.git("push", server.clone_url(owner, "left"), "main")
    path = server.path(owner, "left")
    assert "has since left" not in text_of(server.get(path))
    server.publish(server.announcement(owner, "left"))
    assert "Changed main" in text_of(page_with(server, path, "has since left"))
    assert "who has since left" in text_of(server.get(f"{path}/branches"))
    server.publish(owner.state("left", tip))
    wait_for(lambda: "has since left" not in text_of(server.get(path)))


@needs_ngit
@pytest.mark.parametrize("choice", ["git fetch", "ngit"], ids=["keep", "undo"])
@loopback_only
def test_a_former_maintainers_refs_are_kept_or_undone(tmp_path, choice):
    with Server(tmp_path / "data", sync=False, **UNHURRIED) as server:
        alice, bob = (User(tmp_path / name, server) for name in ("alice", "bob"))
        _, remote = alice.start_repository(server)
        alice.git("push", "origin", "main:old")
        before = refs_of(hosted := server.repository(alice, "demo"))
        bob.git("clone", remote, ".")
        alice.ngit("repo", "edit", "--add-maintainer", bob.npub)
        bob.ngit("repo", "accept", "--grasp-server", server.ws)
        bob.commit("second")
        bob.git("tag", "--annotate", "--message", "One", "v1")
        bob.git("push", "origin", "main", "main:new", ":old", "v1")
        bob.ngit("repo", "leave")
        left, path = refs_of(hosted), server.path(alice, "demo")
        alice.run("sh", "-c", command_on(page_with(server, path, "has since left"), choice))
        assert refs_of(hosted) == (before if choice == "ngit" else left) and before != left
        wait_for(lambda: "has since left" not in text_of(server.get(path)))


@needs_ngit
@loopback_only
def test_a_held_state_is_mended_on_a_private_server(tmp_path):
    with PrivateServer(tmp_path / "data", Author(), max_pack_bytes=20_000) as server:
        alice = User(tmp_path / "alice", server)
        server.settings["members"] = alice.npub
        server.restart()
        alice.git("init", "--initial-branch=main")
        alice.commit("first")
        alice.ngit("init", "--private", "--defaults", "--grasp-server", server.ws)
        tip = commit_much(alice)
        assert alice.attempt("git", "push", "origin", "main").returncode
        del server.settings["max_pack_bytes"]
        server.restart()
        token = basic(Tokens(DataDirectory(server.data)).add("browser"))
        alice.run("sh", "-c", command_on(server.get(server.path(alice, "demo"), token), "git push"))
        assert refs_of(server.repository(alice, "demo")) == {"refs/heads/main": tip}
