"""The programs in examples/, and `purgatorio changes`, run as their users would."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

from purgatorio.cli.demo.host import GitHost
from tests.support.cli import COMMAND, ROOT, purgatorio
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import Server, wait_for


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout
        finally:
            process.kill()


def test_changes_prints_the_feed_beside_a_server(tmp_path):
    alice, work, data = Author(), Work(tmp_path / "work"), tmp_path / "data"
    with Server(data) as server, running(*COMMAND, "changes", "--follow", "--data", data) as feed:
        commit = work.commit("one")
        server.host_repository(alice, "tool", work)
        assert [json.loads(next(feed))["event"]["kind"] for _ in range(2)] == [0, 10002]
        assert json.loads(next(feed)) == {
            "seq": 3,
            "type": "refs",
            "repo": f"{alice.npub}/tool",
            "updates": [{"ref": "refs/heads/main", "old": None, "new": commit}],
        }
        work.commit("two")
        state = server.push(alice, "tool", work)
    rest = purgatorio("changes", "--after", "6", "--data", data).stdout
    last = {"seq": 7, "type": "released", "id": state.id, "event": state.to_dict()}
    assert json.loads(rest) == last


def test_each_new_commit_of_the_chosen_repository_is_built_once(tmp_path):
    alice, work, state_file = Author(), Work(tmp_path / "work"), tmp_path / "ci.json"
    with Server(tmp_path / "data") as server:
        trigger = (sys.executable, ROOT / "examples/ci_trigger.py", "--repo", f"{alice.npub}/tool")
        trigger += (server.data, state_file, "git", "diff", "--quiet")
        work.commit("before there was CI")
        server.host_repository(alice, "tool", work)
        with running(*trigger) as builds:
            wait_for(state_file.exists)
            work.commit("by a stranger")
            server.host_repository(Author(), "tool", work)
            first = work.commit("one")
            work.git("branch", "same")
            server.push(alice, "tool", work)
            assert next(builds).split()[:2] == ["passed", first]
        work.git("branch", "same-again")
        server.push(alice, "tool", work)
        second = work.commit("two")
        server.push(alice, "tool", work)
        with running(*trigger) as builds:
            assert next(builds).split()[:2] == ["passed", second]


def test_the_trigger_explains_itself_and_ends_quietly(tmp_path):
    script, state_file = (sys.executable, ROOT / "examples/ci_trigger.py"), tmp_path / "ci.json"
    assert "DATA STATE_FILE COMMAND" in subprocess.run(script, capture_output=True).stderr.decode()
    purgatorio("mirror", "-", "--data", tmp_path)
    trigger = (*script, "--repo=tool", tmp_path, state_file, "true")
    with subprocess.Popen(trigger, stderr=subprocess.PIPE) as process:
        try:
            wait_for(state_file.exists)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.stderr.read() == b"tool is not hosted here yet\n"


def test_a_server_of_ones_own_holds_fetches_receives_and_drops(tmp_path):
    alice, fetched, pushed = Author(), Work(tmp_path / "fetched"), Work(tmp_path / "pushed")
    commits = {"a": fetched.commit("one"), "b": pushed.commit("two"), "c": "1" * 40}
    a, b, c = (alice.state(*pair) for pair in commits.items())
    pushed.git("repack", "-adq")
    (pack,) = pushed.git_dir.glob("objects/pack/*.pack")
    with GitHost("127.0.0.2") as host:
        requests = [
            {"hold": a.to_dict(), "urls": [host.add("a.git", fetched.git_dir)]},
            *({"hold": state.to_dict(), "urls": []} for state in (b, c)),
            {"hold": {"id": 7}, "urls": []},
            {"push": str(pack), "owner": alice.pubkey, "identifier": "b"},
            {"drop": c.id},
            {"hunt": "a"},
        ]
        command = [sys.executable, ROOT / "examples/own_server.py", tmp_path / "data"]
        lines = "\n".join(map(json.dumps, requests))
        done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    assert {f"released {a.id}", f"released {b.id}", f"cleared {c.id}"} <= {*done.stdout.split("\n")}
    assert "malformed event" in done.stderr
