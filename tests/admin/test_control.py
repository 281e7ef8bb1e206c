"""Reaching the engine: through the socket, without it, and not at all."""

import json
import signal
import socket
import stat
import subprocess
from contextlib import ExitStack

import pytest

from purgatorio.actors.system import start
from purgatorio.admin.control import socket_address, taking_commands
from purgatorio.errors import Stopped
from purgatorio.messages.requests import HoldEvent
from purgatorio.settings import Settings
from tests.admin.conftest import run, serving
from tests.support.cli import COMMAND, purgatorio

COMMANDS = ["status", "why x", "retry x", "history x", "verify", "status --watch"]


def test_the_socket_is_private_at_any_depth_and_outlives_no_server(tmp_path, alice):
    data = tmp_path / ("deep " * 30) / "data"
    with serving(data) as server:
        server.publish(server.announcement(alice, "tool"))
        assert stat.S_IMODE((data / "control.sock").stat().st_mode) == 0o600
        assert json.loads(purgatorio("status", "--json", "--data", data).stdout)["running"]

        server.kill()
        assert (data / "control.sock").exists()
        stopped = run(data, "status", "--json").json
        assert (stopped["running"], stopped["held"]["announcements"]) == (False, 1)

        server.start()
        assert run(data, "status", "--json").json["running"]
    assert not (data / "control.sock").exists()


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"\xff{",
        b'{"name": "fly", "arguments": {}}',
        b'{"name": "why", "arguments": {}}',
        b'{"name": "why", "arguments": {"text": 1}}',
    ],
)
def test_a_wrong_command_costs_the_server_nothing(shared, line):
    with socket.socket(socket.AF_UNIX) as connection, socket_address(shared.data) as address:
        connection.connect(address)
        connection.sendall(line + b"\n")
        with connection.makefile() as stream:
            assert "the command is wrong" in json.loads(stream.readline())["error"]
    assert "Running" in run(shared.data, "status").out


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_creates_a_data_directory(tmp_path, command):
    ran = run(tmp_path / "typo", *command.split(), status=2)
    assert "is not a data directory" in ran.err
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize("target", ["", "a/b/c", "npub1typo/tool", "..", "\udcff"])
def test_a_malformed_target_is_named(shared, target):
    assert "is not a target" in run(shared.data, "why", target, status=2).err


def test_a_program_that_holds_the_lock_is_named_but_can_be_verified_and_copied(tmp_path):
    data = tmp_path / "data"
    with start(Settings(data=data)):
        assert "takes no commands" in run(data, "status", status=2).err
        assert "no differences" in run(data, "verify").out
        assert "Backed up" in run(data, "backup", tmp_path / "copy").out


def test_watching_follows_a_server_through_a_restart(server, alice):
    command = [*COMMAND, "status", "--watch", "--json", "--data", server.data]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            frames = map(json.loads, watch.stdout)
            assert next(frames)["held"]["announcements"] == 0
            server.publish(server.announcement(alice, "tool"))
            server.stop()
            assert any(not frame["running"] for frame in frames)
            server.start()
            assert next(frame for frame in frames if frame["running"])["held"]["announcements"] == 1
        finally:
            watch.send_signal(signal.SIGINT)
            watch.communicate()  # It may be in the middle of a frame.
    assert watch.returncode == 0


def test_commands_reach_a_programs_own_system_while_it_takes_them(tmp_path, alice):
    data, state = tmp_path / "data", alice.state("tool", "1" * 40)
    with start(Settings(data=data)) as system:
        with taking_commands(system):
            system.ask(HoldEvent(state, sources=[]))
            assert run(data, "status", "--json").json["held"]["states"] == 1
            assert f"Held: state {state.id}" in run(data, "why", "tool").out
            assert "Hunting for tool now" in run(data, "retry", "tool").out
            assert "only a server reloads" in run(data, "reload", status=2).err
        assert not (data / "control.sock").exists()


def test_a_stopped_system_leaves_its_successors_socket_alone(tmp_path):
    with start(Settings(data=tmp_path)) as old, ExitStack() as of_old:
        of_old.enter_context(taking_commands(old))
        old.stop()
        with start(Settings(data=tmp_path)) as new, taking_commands(new):
            of_old.close()
            with pytest.raises(Stopped), taking_commands(old):
                pass
            assert run(tmp_path, "status", "--json").json["running"]
