"""The real client takes a refusal for a failure, and shows its reason."""

import os
import shutil

import pytest

from tests.server.test_ngit import User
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
