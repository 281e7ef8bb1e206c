"""The real client, whichever version is on the PATH."""

import functools
import json
import re
import shutil
import subprocess
import time

import pytest

from bench.namespace import namespace_command
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import maintainers_by_owner
from tests.support.events import Author
from tests.support.git import ENV, git, refs_of
from tests.support.netns import loopback_only
from tests.support.server import UNHURRIED, Server

pytestmark = pytest.mark.skipif(not shutil.which("ngit"), reason="ngit is not on the PATH")


@functools.cache
def has_roles():
    if not (shutil.which("ngit") and namespace_command()):
        return False
    version = subprocess.check_output([*namespace_command(), "ngit", "--version"], text=True)
    return int(re.search(r"\d+", version)[0]) >= 3


class User(Author):
    """Someone with their own home directory, who knows of no relay but ours."""

    last_signer = None

    def __init__(self, home, server):
        super().__init__()
        self.copy = home / "demo"
        self.copy.mkdir(parents=True)
        lists = ("GRASP_DEFAULT", "RELAY_DEFAULT", "RELAY_ANNOUNCEMENT_INDEXER", "RELAY_BLASTER")
        self._environment = ENV | {
            "HOME": str(home),
            "GIT_CONFIG_GLOBAL": str(home / ".gitconfig"),
            "NGIT_SECRET_STORAGE": "git-config",
            **{f"NGIT_{name}_SET": server.ws for name in (*lists, "RELAY_SIGNER_FALLBACK")},
        }
        self.git("config", "--global", "user.name", home.name)
        self.git("config", "--global", "user.email", f"{home.name}@example.invalid")
        self.ngit("account", "login", "--nsec", self.secret.hex(), "--offline")

    def attempt(self, *command):
        if {"push", "init", "accept"}.intersection(command):
            # Of two states from one second the later may lose. Version 3 sees to that only among
            # the states of one key.
            if User.last_signer not in (None, self) or not has_roles():
                time.sleep(1 - time.time() % 1)
            User.last_signer = self
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, cwd=self.copy, env=self._environment, **options)
        print("$", *command, f"\n{done.stdout}{done.stderr}")
        return done

    def run(self, *command):
        done = self.attempt(*command)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def git(self, *arguments):
        return self.run("git", *arguments)

    def ngit(self, *arguments):
        return self.run("ngit", *arguments)

    def commit(self, name):
        (self.copy / name).write_text(name)
        self.git("add", name)
        self.git("commit", "--quiet", "--message", f"Add {name}")
        return self.git("rev-parse", "HEAD")

    def start_repository(self, server):
        self.git("init", "--quiet", "--initial-branch=main")
        first = self.commit("first")
        self.ngit("init", "--defaults", "--grasp-server", server.ws)
        self.git("push", "--set-upstream", "origin", "main")
        return first, self.git("remote", "get-url", "origin")


@loopback_only
def test_a_project_from_init_to_a_merged_pull_request(tmp_path):
    with Server(tmp_path / "data") as server, server.connect() as relay:
        alice, bob, carol = (User(tmp_path / name, server) for name in ("alice", "bob", "carol"))

        def hosted(owner=alice):
            return refs_of(server.repository(owner, "demo"))

        first, remote = alice.start_repository(server)
        assert hosted() == {"refs/heads/main": first}
        assert sorted(event["kind"] for event in relay.query({"#d": ["demo"]})) == [30617, 30618]

        assert remote.startswith("nostr://")
        bob.git("clone", remote, ".")
        assert bob.git("rev-parse", "HEAD") == first

        alice.git("tag", "--annotate", "--message", "One", "v1")
        alice.git("push", "origin", "v1")
        assert hosted()["refs/tags/v1"] == alice.git("rev-parse", "v1") != first

        alice.commit("mistake")
        alice.git("push", "origin", "main", "main:topic")
        alice.git("reset", "--hard", first)
        rewritten = alice.commit("second")
        alice.git("push", "--force", "origin", "main")
        assert hosted()["refs/heads/main"] == rewritten

        assert "refs/heads/topic" in hosted()
        alice.git("push", "origin", "--delete", "topic")
        assert "refs/heads/topic" not in hosted()

        if has_roles():
            alice.ngit("repo", "edit", "--add-maintainer", bob.npub)
        else:
            alice.ngit("init", "--other-maintainers", bob.npub, "--defaults")
        bob.git("pull", "--ff-only")
        bob.ngit("repo", "accept", "--grasp-server", server.ws)
        shared = bob.commit("third")
        bob.git("push", "origin", "main")
        assert hosted()["refs/heads/main"] == hosted(bob)["refs/heads/main"] == shared

        carol.git("clone", remote, ".")
        carol.ngit("issue", "create", "--subject", "It breaks", "--body", "Often")
        assert [issue["content"] for issue in relay.query({"kinds": [1621]})] == ["Often"]

        carol.git("switch", "--create", "pr/mend")
        proposed = carol.commit("mend")
        carol.git("push", "--set-upstream", "origin", "pr/mend")
        (request,) = relay.ids({"kinds": [1618]})
        assert hosted()[f"refs/nostr/{request}"] == proposed

        updated = carol.commit("mend-more")
        carol.git("push")
        (update,) = relay.ids({"kinds": [1619], "#E": [request]})
        assert hosted()[f"refs/nostr/{update}"] == updated

        alice.git("pull", "--ff-only")
        alice.ngit("pr", "merge", request)
        alice.git("push", "origin", "main")
        assert relay.count({"kinds": [1631], "#e": [request]}) == 1
        git(tmp_path, "clone", server.clone_url(alice, "demo"), "plain")
        git(tmp_path / "plain", "merge-base", "--is-ancestor", updated, "HEAD")


@pytest.mark.skipif(not has_roles(), reason="role tags need ngit 3")
@loopback_only
def test_we_read_role_tags_as_ngit_does(tmp_path):
    with Server(tmp_path / "data") as server, server.connect() as relay:
        alice, bob, carol = (User(tmp_path / name, server) for name in ("alice", "bob", "carol"))
        _, remote = alice.start_repository(server)
        for user in (bob, carol):
            user.git("clone", remote, ".")
        accept = ("accept", "--grasp-server", server.ws)
        steps = [
            (alice, ("edit", "--add-maintainer", bob.npub), [alice]),
            (bob, accept, [alice, bob]),
            (alice, ("edit", "--add-maintainer", carol.npub), [alice, bob]),
            (carol, accept, [alice, bob, carol]),
            (carol, ("leave",), [alice, bob]),
            (alice, ("edit", "--remove-maintainer", carol.npub), [alice, bob]),
            (bob, ("follow-lead",), [alice, bob]),
            (bob, ("edit", "--lead-maintainer", bob.npub), [alice, bob]),
            (alice, ("edit", "--lead-maintainer", bob.npub), [alice, bob]),
            (bob, ("follow-lead",), [bob]),
        ]
        for user, command, members in steps:
            user.ngit("repo", *command)
            events = [Event.from_json(json.dumps(e)) for e in relay.query({"kinds": [30617]})]
            siblings = {event.pubkey: Announcement.parse(event) for event in events}
            theirs = json.loads(bob.ngit("repo", "--json"))["confirmed_maintainers"]
            assert set(theirs) == {member.npub for member in members}
            assert maintainers_by_owner(siblings)[alice.pubkey] == {
                member.pubkey for member in members
            }


@loopback_only
def test_a_long_series_of_patches_is_paced_within_ngits_patience(tmp_path):
    # Lower than the default, so that the last few have to wait.
    with Server(tmp_path / "data", events_per_minute=180) as server, server.connect() as relay:
        alice = User(tmp_path / "alice", server)
        alice.start_repository(server)
        alice.git("switch", "--create", "series")
        for number in range(200):
            alice.commit(str(number))
        alice.ngit("send", "--force", "--force-patch", "--no-cover-letter", "-d", "HEAD~200")
        assert relay.count({"kinds": [1617]}) == 200


@pytest.mark.timeout(300)
@loopback_only
def test_ngit_lists_thousands_of_issues_and_sees_updates_to_them(tmp_path):
    with Server(tmp_path / "data", **UNHURRIED) as server, server.connect() as relay:
        alice = User(tmp_path / "alice", server)
        alice.start_repository(server)

        def publish(events):
            for event in events:
                relay.send("EVENT", event)
            assert all(relay.expect("OK")[2] for _ in events)

        def lists(status, count, before=0):
            found = len(json.loads(alice.ngit("issue", "list", "--json", "--status", status)))
            # ngit stops after 45 s and keeps what it has; a debug build needs longer than that.
            return found == count or (found > before and lists(status, count, found))

        publish(issues := [alice.issue(alice, "demo", str(number)) for number in range(3000)])
        assert lists("open", 3000)
        about = ("a", alice.coordinate("demo"))
        publish([alice.event(1632, ("e", issue.id, "", "root"), about) for issue in issues[:600]])
        assert lists("closed", 600)
