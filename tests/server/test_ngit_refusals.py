"""The real client takes a refusal for a failure, and shows its reason."""

import json
import os
import shutil

import pytest

from purgatorio import Event
from tests.peers.relay import OddRelay
from tests.server.test_ngit import User, has_roles
from tests.support.git import refs_of
from tests.support.netns import loopback_only
from tests.support.server import Server

pytestmark = pytest.mark.skipif(not shutil.which("ngit"), reason="ngit is not on the PATH")


@loopback_only
def test_a_refused_push_fails_with_the_reason(tmp_path):
    with Server(tmp_path / "data", max_pack_bytes=10_000) as server:
        alice = User(tmp_path / "alice", server)
        first, _ = alice.start_repository(server)
        (alice.copy / "large").write_bytes(os.urandom(50_000))
        alice.git("add", "large")
        alice.commit("second")

        done = alice.attempt("git", "push", "origin", "main")

        assert done.returncode != 0
        assert "max-pack-bytes" in done.stderr
        assert alice.git("rev-parse", "origin/main") == first
        assert refs_of(server.repository(alice, "demo")) == {"refs/heads/main": first}


@pytest.mark.skipif(not has_roles(), reason="private repositories need ngit 3")
@loopback_only
def test_a_private_repository_leaves_nothing_on_a_public_server(tmp_path):
    def accept_anything(frame):
        if frame[0] != "EVENT":
            return None
        own.events.append(Event.from_json(json.dumps(frame[1])))
        return [["OK", frame[1]["id"], True, ""]]

    with (
        Server(tmp_path / "data") as server,
        server.connect() as relay,
        # ngit announces only once the user's own relay has taken an encrypted list.
        OddRelay(quirk=accept_anything) as own,
    ):
        alice = User(tmp_path / "alice", own)
        alice.git("init", "--quiet", "--initial-branch=main")
        alice.commit("secret")

        done = alice.attempt("ngit", "init", "--private", "--defaults", "--grasp-server", server.ws)
        pushed = alice.attempt("git", "push", "origin", "main")

        assert "this server is public" in done.stdout + done.stderr
        assert done.returncode != 0 and pushed.returncode != 0
        assert relay.query({"since": 2}) == []  # Its own profile is older.
        assert not list(server.data.rglob("*.pack")) and not list(server.data.glob("git/npub*"))
