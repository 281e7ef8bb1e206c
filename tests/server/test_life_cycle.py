import json
import socket
import subprocess
import sys

import pytest

from purgatorio.server.serving import welcome
from purgatorio.settings import Settings
from tests.server.wire import commands, pack
from tests.support.cli import ROOT, purgatorio, write_events
from tests.support.git import git, refs_of
from tests.support.server import Server, wait_for


def operator(server):
    return json.loads(server.get("/", {"Accept": "application/nostr+json"}).data)["pubkey"]


def test_what_was_acknowledged_survives_a_kill_and_a_stop(alice, work, tmp_path):
    with Server(tmp_path / "data") as server:
        key, state = operator(server), alice.state("demo", work.refs())
        server.publish(server.announcement(alice, "demo"), state, listing := alice.event(10317))
        server.kill()
        server.start()
        assert operator(server) == key
        assert (server.data / "operator.key").stat().st_mode & 0o777 == 0o600
        assert (server.serves(listing), server.serves(state)) == (True, False)

        tip = work.git("rev-parse", "HEAD")
        body = commands(("refs/heads/main", tip)) + pack(work, tip)
        head = f"POST {server.path(alice, 'demo')}/git-receive-pack HTTP/1.1\r\nHost: x\r\n"
        with (
            server.connect() as client,
            socket.create_connection((server.host, server.port)) as push,
        ):
            push.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:-30])
            wait_for(lambda: list(server.data.glob("tmp/*/log")))
            assert server.stop() == 0
            with pytest.raises(ConnectionError, match="1001"):
                client.receive()
        assert f"ngit init --defaults --grasp-server {server.ws}\n" in server.output
        assert not list(server.data.glob("tmp/*/log"))

        server.start()
        work.git("push", server.clone_url(alice, "demo"), "main")
        assert server.serves(state)


def test_data_comes_from_another_clone_url_if_the_push_does_not(server, alice, work, url, tmp_path):
    with Server(tmp_path / "data", "--allow-private-hosts", "--no-sync", sync_delay=0) as second:
        state = alice.state("demo", work.refs())
        second.publish(second.announcement(alice, "demo", url), state)
        wait_for(lambda: second.serves(state))
        assert refs_of(second.repository(alice, "demo")) == work.refs()


def test_a_mirror_can_be_served_as_it_is(alice, work, url, tmp_path):
    events = [alice.announce("demo", url), alice.state("demo", work.refs())]
    source = write_events(tmp_path / "events.jsonl", events)
    mirrored = purgatorio("mirror", source, "--data", tmp_path / "data", "--allow-private-hosts")
    assert mirrored.returncode == 0, mirrored.stderr
    with Server(tmp_path / "data") as served:
        assert all(map(served.serves, events))
        git(tmp_path, "clone", "--bare", served.clone_url(alice, "demo"), "copy")
    assert refs_of(tmp_path / "copy") == work.refs()
    with Server(tmp_path / "data", deny_repos="demo") as denying:
        assert denying.get(denying.path(alice, "demo")).status == 404


def test_what_stops_start_up_is_named(server, tmp_path):
    def complaint(data, listen):
        done = purgatorio("serve", "--data", data, "--listen", listen)
        assert (done.returncode, done.stdout) == (2, "")
        return done.stderr

    assert f"listen on {server.address}: Address already in use" in complaint(
        tmp_path, server.address
    )
    assert "in use by another purgatorio" in complaint(server.data, "127.0.0.1:0")
    (tmp_path / "operator.key").write_text("nonsense")
    assert "operator.key must hold" in complaint(tmp_path, "127.0.0.1:0")


def test_the_server_exits_with_an_error_if_an_actor_dies(tmp_path):
    program = """
import pykka, sys, threading
from purgatorio.cli import main

def sabotage():
    sys.stdin.readline()
    pykka.ActorRegistry.get_by_class_name("StoreActor")[0].stop()

threading.Thread(target=sabotage, daemon=True).start()
main()
"""
    command = [
        sys.executable,
        "-c",
        program,
        "serve",
        "--data",
        tmp_path,
        "--listen",
        "127.0.0.1:0",
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as process:
        try:
            assert process.stdout.readline().startswith("Listening")
            _, log = process.communicate("\n", timeout=30)
        finally:
            process.kill()
    assert process.returncode == 2
    assert "StoreActor died" in log
    assert "Traceback" not in log


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"domain": "git.example"}, "--grasp-server wss://git.example"),
        ({"domain": "localhost:7334"}, "--grasp-server ws://localhost:7334"),
        ({"listen": "0.0.0.0:7334"}, "--domain"),
        ({"archive_all": True}, "read-only archive"),
    ],
)
def test_the_welcome_fits_the_settings(settings, advice):
    assert advice in welcome(Settings(**settings))
