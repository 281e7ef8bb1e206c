"""Moving off a real ngit-grasp that the real ngit has filled."""

import json
import shutil
import signal
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from purgatorio.nostr.event import Event
from tests.mirror.importing.old import fingerprint, interrupt_import, packs, run_import
from tests.peers.test_rival import ngit_grasp
from tests.server.test_ngit import User
from tests.support.events import Author
from tests.support.git import git
from tests.support.netns import loopback_only
from tests.support.server import Server, wait_for

pytestmark = pytest.mark.skipif(
    not (shutil.which("ngit") and shutil.which("ngit-grasp")), reason="needs ngit and ngit-grasp"
)


def served(server, **wanted):
    with server.connect() as relay:
        return {one["id"]: Event.from_json(json.dumps(one)) for one in relay.query(wanted)}


def operator(server):
    return json.loads(server.get("/", {"Accept": "application/nostr+json"}).data)["pubkey"]


@contextmanager
def files_at(directory):
    """ngit downloads an asset to sign its hash."""
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.timeout(600)
@loopback_only
def test_a_server_moves_and_its_users_carry_on(tmp_path):
    git_dir, data = tmp_path / "rival/data/git", tmp_path / "ours"
    with ngit_grasp(tmp_path / "rival") as old:
        alice, bob, carol = (User(tmp_path / name, old) for name in ("alice", "bob", "carol"))
        _, remote = alice.start_repository(old)
        bob.start_repository(old)
        alice.git("tag", "--annotate", "--message", "One", "v1")
        alice.git("push", "origin", "v1")
        dave = User(tmp_path / "dave", old)
        alice.ngit("repo", "edit", "--add-maintainer", dave.npub)
        dave.git("clone", remote, ".")
        dave.ngit("repo", "accept", "--grasp-server", old.ws)
        carol.git("clone", remote, ".")
        carol.git("switch", "--create", "pr/mend")
        proposed = carol.commit("mend")
        carol.git("push", "--set-upstream", "origin", "pr/mend")
        carol.ngit("issue", "create", "--subject", "It breaks", "--body", "Often")
        (issue,) = served(old, kinds=[1621])
        for text in ("Since when?", "Never mind", "Wrong window"):
            alice.ngit("issue", "comment", issue, "--body", text)
        comments = {one.content: one for one in served(old, kinds=[1111]).values()}
        old.publish(alice.delete(comments["Wrong window"]))
        (alice.copy / "demo.tar").write_text("built")
        with files_at(alice.copy) as url:
            alice.ngit("release", "publish", "1", "-d", "--asset", f"linux-x86_64={url}/demo.tar")
        (request,) = wait_for(lambda: served(old, kinds=[1618]))

        before = fingerprint(git_dir)
        arguments = (old.ws, git_dir, data, "--key-file", tmp_path / "rival/.relay-owner.nsec")
        status, _ = interrupt_import(*arguments, signal=signal.SIGKILL, when=lambda: packs(data))
        assert status == -signal.SIGKILL
        report = run_import(*arguments)
        kinds = {one["kind"] for one in report["events"]}
        assert kinds >= {5, 1111, 1618, 1621, 3063, 30063, 30617, 30618, 32267}
        assert report["repositories"] == 3 and fingerprint(git_dir) == before

        latest = alice.commit("second")
        alice.git("push", "origin", "main")
        old.publish(alice.delete(comments["Never mind"]))
        before, copied = fingerprint(git_dir), packs(data)
        assert run_import(*arguments)["only_here"] == []
        assert len({pack.name for pack in packs(data) - copied}) == 1
        assert fingerprint(git_dir) == before
        events, key = served(old), operator(old)

    with Server(data, host=old.host, port=old.port) as new:
        assert served(new) == events and operator(new) == key
        git(tmp_path, "clone", "--mirror", url := new.clone_url(alice, "demo"), "clone")
        tips = git(tmp_path / "clone", "rev-parse", "HEAD", f"refs/nostr/{request}")
        assert tips.split() == [latest, proposed]
        after = alice.commit("third")
        alice.git("push", "origin", "main")
        assert git(tmp_path, "ls-remote", url, "main").startswith(after)
        new.assert_verifies()


@loopback_only
def test_a_private_server_is_read_over_loopback(tmp_path):
    member, git_dir, data = Author(), tmp_path / "rival/data/git", tmp_path / "ours"
    (key_file := tmp_path / "member").write_text(member.secret.hex())
    private = ("--private-mode", "--private-members", member.npub)
    with ngit_grasp(tmp_path / "rival", *private, domain="git.example") as old:
        git_dir.mkdir(parents=True, exist_ok=True)
        run_import(old.ws, git_dir, data, "--auth-key-file", key_file, "--domain", "git.example")
