"""Sync in both directions with ngit-grasp, the other GRASP server."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import Work, git
from tests.support.netns import loopback_only
from tests.support.server import UNHURRIED, Server, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("ngit-grasp"), reason="needs ngit-grasp")


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex((server.host, server.port)) == 0


@contextmanager
def ngit_grasp(directory, *flags, domain=None):
    """Yields a `Server` that was never started, for its helpers. Any port is free in here."""
    rival = Server(directory, host="127.0.0.3", port=7334)
    directory.mkdir()
    command = [
        *(
            "ngit-grasp",
            "serve",
            "--domain",
            domain or rival.address,
            "--bind-address",
            rival.address,
        ),
        *("--sync-allow-non-global-targets", "--sync-plus-enabled=false"),
        *("--user-index-relays=", "--sync-plus-fallback-relays=", "--sync-base-backoff-secs=1"),
        *flags,
    ]
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory)}
    with (directory / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
    try:
        wait_for(lambda: is_listening(rival))
        yield rival
    finally:
        process.kill()
        process.wait()
        print((directory / "log").read_text()[-5000:])


@loopback_only
def test_repositories_and_discussion_travel_both_ways(tmp_path):
    owner, work = Author(), Work(tmp_path / "work")
    commit = work.commit("shared")
    with (
        ngit_grasp(tmp_path / "rival") as rival,
        Server(tmp_path / "ours", "--allow-private-hosts", host="127.0.0.2", **UNHURRIED) as ours,
    ):
        both = (ours, rival)
        announcements = {
            name: owner.announce(
                name, *(one.clone_url(owner, name) for one in both), relays=[ours.ws, rival.ws]
            )
            for name in ("from-us", "from-them")
        }
        history = []
        for name, origin in (("from-us", ours), ("from-them", rival)):
            origin.publish(announcements[name])
            state = origin.push(owner, name, work)
            issue = owner.issue(owner, name)
            origin.publish(issue, reply := owner.reply(issue))
            history += [announcements[name], state, issue, reply]
        wait_for(lambda: all(one.serves(event) for one in both for event in history), 50)
        for one in both:
            for name in announcements:
                assert git(tmp_path, "ls-remote", one.clone_url(owner, name), "main").startswith(
                    commit
                )

        commit = work.commit("while both listen")
        live = [ours.push(owner, "from-them", work), rival.push(owner, "from-us", work)]
        for one in both:
            live.append(owner.issue(owner, "from-us"))
            one.publish(live[-1])
        wait_for(lambda: all(one.serves(event) for one in both for event in live), 50)
        for number, (one, name) in enumerate([(rival, "from-them"), (ours, "from-us")]):
            git(tmp_path, "clone", one.clone_url(owner, name), f"clone{number}")
            assert git(tmp_path / f"clone{number}", "rev-parse", "HEAD") == commit

        copy = tmp_path / "copy"
        done = purgatorio("mirror", rival.ws, "--data", copy, "--allow-private-hosts")
        assert done.returncode == 0 and "10 released, 0 held" in done.stdout, done
        assert git(copy / "git" / owner.npub / "from-us.git", "rev-parse", "main") == commit
