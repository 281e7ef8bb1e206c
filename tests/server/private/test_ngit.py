"""The real client, on servers that are the only relay it knows."""

import json

import pytest

from tests.server.private.conftest import PrivateServer
from tests.server.test_ngit import User, has_roles
from tests.support.events import Author
from tests.support.git import refs_of
from tests.support.netns import loopback_only
from tests.support.server import Server

pytestmark = pytest.mark.skipif(not has_roles(), reason="private repositories need ngit 3")


@pytest.mark.parametrize("root", ["", "/git"], ids=["root", "path"])
@loopback_only
def test_two_members_work_together(tmp_path, root):
    place = {"port": 7334, "domain": f"127.0.0.1:7334{root}"}
    with PrivateServer(tmp_path / "data", Author(), **place) as server:
        alice, bob = (User(tmp_path / name, server) for name in ("alice", "bob"))
        bob.ngit("account", "logout")
        made = json.loads(bob.ngit("account", "create", "--name", "Bob", "--offline", "--json"))
        server.member, server.settings["members"] = alice, f"{alice.npub},{made['npub']}"
        server.restart()
        server.publish(alice.sign(0, [], json.dumps({"name": "Alice A."})))

        alice.git("init", "--quiet", "--initial-branch=main")
        first = alice.commit("first")
        alice.ngit("init", "--private", "--defaults", "--grasp-server", server.ws)
        alice.git("push", "--set-upstream", "origin", "main")
        remote = alice.git("remote", "get-url", "origin")

        bob.git("clone", remote, ".")
        assert bob.git("rev-parse", "HEAD") == first
        assert "Alice A." in bob.ngit("repo")
        bob.ngit("issue", "create", "--subject", "It breaks", "--body", "Often")
        bob.git("switch", "--create", "pr/mend")
        proposed = bob.commit("mend")
        bob.git("push", "--set-upstream", "origin", "pr/mend")

        with server.connect() as relay:
            (request,) = relay.ids({"kinds": [1618]})
            assert relay.count({"kinds": [10318], "authors": [alice.pubkey]}) == 1
        assert len(json.loads(alice.ngit("issue", "list", "--json"))) == 1
        alice.git("pull", "--ff-only")
        alice.ngit("pr", "merge", request)
        alice.git("push", "origin", "main")
        merged = refs_of(server.repository(alice, "demo"))["refs/heads/main"]
        alice.git("merge-base", "--is-ancestor", proposed, merged)


@loopback_only
def test_a_newcomer_creates_an_account_on_a_public_server(tmp_path):
    with Server(tmp_path / "data") as server, server.connect() as relay:
        user = User(tmp_path / "user", server)
        user.ngit("account", "logout")
        user.ngit("account", "create", "--name", "Newcomer")
        (profile,) = relay.query({"kinds": [0], "since": 2})  # Its own profile is older.
        assert json.loads(profile["content"])["name"] == "Newcomer"
        assert relay.count({"kinds": [10002], "authors": [profile["pubkey"]]}) == 1

        _, remote = user.start_repository(server)
        visitor = User(tmp_path / "visitor", server)
        visitor.git("clone", remote, ".")
        assert "Newcomer" in visitor.ngit("repo")
