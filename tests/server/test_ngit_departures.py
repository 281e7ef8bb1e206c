"""Maintainers come and go with the real client, here and on ngit-grasp side by side."""

import shutil

import pytest

from tests.peers.test_rival import ngit_grasp
from tests.server.test_ngit import User, has_roles
from tests.support.netns import loopback_only
from tests.support.server import Server
from tests.takedowns.conftest import main_of

pytestmark = pytest.mark.skipif(
    not (has_roles() and shutil.which("ngit-grasp")), reason="needs ngit 3 and ngit-grasp"
)


def leave(alice, bob):
    bob.ngit("repo", "leave")


def remove(alice, bob):
    alice.ngit("repo", "edit", "--remove-maintainer", bob.npub)


def hand_over(alice, bob):
    for user in (bob, alice):
        user.ngit("repo", "edit", "--lead-maintainer", bob.npub)


def story(server, home, change):
    """Whose commit is on Alice's `main`: after the change, and after each has pushed again."""
    alice, bob = (User(home / name, server) for name in ("alice", "bob"))
    first, remote = alice.start_repository(server)
    bob.git("clone", remote, ".")
    alice.ngit("repo", "edit", "--add-maintainer", bob.npub)
    bob.ngit("repo", "accept", "--grasp-server", server.ws)
    names = {first: "Alice's first", bob.commit("second"): "Bob's first"}
    bob.git("push", "origin", "main")
    alice.git("pull", "--ff-only")

    change(alice, bob)
    seen = [main_of(server, alice, "demo")]
    for user, name in ((bob, "Bob's next"), (alice, "Alice's next")):
        names[user.commit(name)] = name
        user.attempt("git", "push", "--force", "origin", "main")
        seen.append(main_of(server, alice, "demo"))
    return [names.get(commit) for commit in seen]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("change", [leave, remove, hand_over])
@loopback_only
def test_a_change_of_the_team_moves_no_ref(tmp_path, change):
    with ngit_grasp(tmp_path / "rival") as rival, Server(tmp_path / "data") as server:
        ours = story(server, tmp_path / "here", change)
        theirs = story(rival, tmp_path / "there", change)
    bobs = "Bob's next" if change is hand_over else "Bob's first"
    assert (ours, theirs) == (["Bob's first", bobs, "Alice's next"], ours)
