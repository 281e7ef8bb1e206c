"""`export`, and the recipes of docs/mirror.md, run as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.peers.test_rival import ngit_grasp
from tests.server.test_ngit import User
from tests.support.cli import COMMAND, ROOT, purgatorio
from tests.support.git import ENV, git, refs_of
from tests.support.netns import loopback_only
from tests.support.server import Server


def recipe(containing, server=None, **places):
    """The block of the page with that text, for this server and these directories."""
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/mirror.md").read_text(), re.DOTALL)
    (text,) = (block for block in blocks if containing in block)
    if server:
        text = text.replace("wss://git.example.org", server.ws)
        text = text.replace("https://git.example.org", server.url)
    text = text.replace("examples/", f"{ROOT}/examples/").replace("/opt/purgatorio/bin/", "")
    return re.sub(r"/var/lib/\S+", str(places.get("data")), text)


def shell(script, folder, **variables):
    """The status is that of the last line."""
    programs = f'purgatorio() {{ {" ".join(COMMAND)} "$@"; }}\n'
    programs += f'python() {{ {sys.executable} "$@"; }}'
    environment = ENV | {"PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX", "")}
    done = subprocess.run(
        ["bash", "-c", f"{programs}\n{script}"],
        cwd=folder,
        env=environment | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def served(server):
    with server.connect() as relay:
        return set(relay.ids({}))


@pytest.fixture
def world(backup, work, alice, bob, carol):
    commit, issue = work.commit("one"), carol.issue(alice, "repo")
    thread = [issue, reply := bob.reply(issue), alice.reply(reply)]
    team = [alice.announce("repo", maintainers=[bob]), bob.announce("repo", maintainers=[alice])]
    team += [bob.state("repo", commit), *thread, carol.pull_request(alice, "repo", commit)]
    others = [carol.announce("repo"), carol.state("repo", commit), carol.announce("second")]
    assert backup.run([*team, *others], "--from", work.path).returncode == 0
    return SimpleNamespace(team=team, thread=thread, others=others)


def test_export_gives_one_target_in_an_order_that_a_relay_takes(backup, world, alice, carol):
    def exported(*target):
        done = purgatorio("export", *target, "--data", backup.data)
        assert done.returncode == (0 if done.stdout else 1)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def as_dicts(events):
        return [event.to_dict() for event in events]

    assert exported(f"{alice.npub}/repo.git") == as_dicts(world.team)
    assert exported(world.thread[0].id[:12]) == as_dicts(world.thread)
    assert {one["id"] for one in exported(carol.npub)} == {one.id for one in world.others}
    assert len(exported("repo")) == len(world.team) + 2
    assert exported("absent") == []
    everything = [one["kind"] for one in exported()]
    assert everything[:6] == [30617] * 4 + [30618] * 2
    assert len(everything) == len(world.team) + len(world.others)


def test_export_names_a_directory_that_is_none(tmp_path):
    done = purgatorio("export", cwd=tmp_path)
    assert (done.returncode, "not a data directory" in done.stderr) == (2, True)


def back_up(server, folder, owner):
    """Return the variables that the recipes for restoring use."""
    unit = recipe("[Service]", server, data=folder / "backup")
    shell(unit.partition("ExecStart=")[2].rstrip() + " --allow-private-hosts", folder)
    variables = {"backup": folder / "backup", "repo": f"{owner.npub}/my-repo"}
    shell(recipe("purgatorio export"), folder, **variables)
    return variables


def test_a_lost_server_is_restored_from_its_nightly_backup(tmp_path, work, alice, bob):
    work.commit("one")
    work.git("tag", "--annotate", "--message=One", "v1")
    with Server(tmp_path / "old") as old:
        old.host_repository(alice, "my-repo", work)
        request = bob.pull_request(alice, "my-repo", work.commit("proposed"))
        work.git("push", old.clone_url(alice, "my-repo"), f"HEAD:refs/nostr/{request.id}")
        old.publish(request, issue := bob.issue(alice, "my-repo"), alice.reply(issue))
        events, refs = served(old), refs_of(old.repository(alice, "my-repo"))
        variables = back_up(old, tmp_path, alice)

    shell(recipe("mirror events.jsonl", data=tmp_path / "direct"), tmp_path, **variables)
    assert refs_of(tmp_path / f"direct/git/{alice.npub}/my-repo.git") == refs

    (tmp_path / "all").write_text(purgatorio("export", "--data", tmp_path / "backup").stdout)
    done = purgatorio("import", "all", "--from", "backup/git", "--data", "whole", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert refs_of(tmp_path / f"whole/git/{alice.npub}/my-repo.git") == refs

    with Server(tmp_path / "new", port=old.port) as new:
        shell(recipe("push --mirror", new), tmp_path, **variables)
        assert served(new) >= {request.id, issue.id} and len(served(new)) == len(events)
        assert refs_of(new.repository(alice, "my-repo")) == refs


@pytest.mark.skipif(
    not (shutil.which("ngit") and shutil.which("ngit-grasp")), reason="needs ngit and ngit-grasp"
)
@loopback_only
def test_a_project_is_restored_on_an_ngit_grasp_under_another_name(tmp_path, work, bob):
    with ngit_grasp(tmp_path / "rival") as rival:
        alice = User(tmp_path / "alice", rival)
        work.commit("one")
        work.git("tag", "--annotate", "--message=One", "v1")
        work.git("branch", "side")
        with Server(tmp_path / "old") as old:
            old.host_repository(alice, "my-repo", work)
            request = bob.pull_request(alice, "my-repo", work.commit("proposed"))
            work.git("push", old.clone_url(alice, "my-repo"), f"HEAD:refs/nostr/{request.id}")
            old.publish(request, issue := bob.issue(alice, "my-repo"))
            refs = refs_of(old.repository(alice, "my-repo"))
            variables = back_up(old, tmp_path, alice)

        settings = f"cd {tmp_path}\n" + "".join(f"{k}={v}\n" for k, v in variables.items())
        alice.run("bash", "-ec", settings + recipe("ngit init", rival))
        shell(recipe("push --mirror", rival), tmp_path, **variables)

        assert served(rival) >= {request.id, issue.id}
        git(tmp_path, "clone", "--mirror", rival.clone_url(alice, "my-repo"), "clone")
        assert refs_of(tmp_path / "clone") == refs
