"""What can go wrong before a command does any work."""

import os
import subprocess
import sys

import pytest

from tests.support.cli import COMMAND
from tests.support.git import Work, git
from tests.support.server import Server

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")

AS_INSTALLED = "from purgatorio.cli import main; main()"
INTERRUPTED = """
import signal, sys

class Descriptor:
    def __set_name__(self, *_):
        signal.raise_signal(signal.SIGINT)

class Finder:
    def find_spec(name, *_):
        if name == {module!r}:
            {interrupt}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder)
"""
PLAINLY = "signal.raise_signal(signal.SIGINT)"
# Python 3.11 wraps what is raised there, as it is for each member of an enum, in another error.
IN_A_CLASS = "type('Class', (), {'member': Descriptor()})"


def start(prelude, directory, *arguments):
    command = [sys.executable, "-c", f"{prelude}\n{AS_INSTALLED}", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("module", "interrupt"),
    [("pykka", PLAINLY), ("typer", IN_A_CLASS), ("aiohttp", PLAINLY), ("aiohttp", IN_A_CLASS)],
)
def test_ctrl_c_during_the_imports_exits_quietly(tmp_path, module, interrupt):
    prelude = INTERRUPTED.format(module=module, interrupt=interrupt)
    done = start(prelude, tmp_path, "serve", "--listen", "127.0.0.1:0")
    assert (done.returncode, done.stderr.strip()) == (130, "")


@pytest.mark.parametrize("command", ["--help", "status", "demo"])
def test_a_system_without_fcntl_is_told_which_are_supported(tmp_path, command):
    done = start("import sys; sys.modules['fcntl'] = None", tmp_path, command)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "Linux" in line and "WSL" in line


@as_root
def test_a_data_directory_that_another_user_owns_is_served(tmp_path, alice):
    work = Work(tmp_path / "work")
    work.commit("one")
    with Server(tmp_path / "data", "--no-sync") as server:
        server.host_repository(alice, "tool", work)
        server.stop()
        subprocess.run(["chown", "-R", "54321:54321", server.data], check=True)
        server.start()
        tip = work.commit("two")
        server.push(alice, "tool", work)
        git(tmp_path, "clone", "--quiet", server.clone_url(alice, "tool"), "clone")
        assert git(tmp_path / "clone", "rev-parse", "HEAD") == tip
        server.assert_verifies()


@as_root
def test_what_the_server_cannot_write_to_is_named_at_the_start(tmp_path, monkeypatch):
    theirs = tmp_path / "data/git"
    theirs.mkdir(parents=True)
    os.chown(theirs, 54321, 54321)
    as_anyone = ["setpriv", "--bounding-set=-dac_override", *COMMAND]
    monkeypatch.setattr("tests.support.server.COMMAND", as_anyone)
    with Server(theirs.parent, "--no-sync") as server:
        assert server.log.count("cannot write to") == 1
        assert f"cannot write to {theirs};" in server.log
