"""A command loads only what it needs, since imports are most of a short command's time."""

import os
import subprocess

from tests.support.cli import COMMAND
from tests.support.server import Server


def imported(*arguments):
    listing = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*COMMAND, *arguments], env=listing, capture_output=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}


def test_help_and_status_beside_a_server_load_no_engine(tmp_path):
    with Server(tmp_path / "data", command=COMMAND) as server:
        for arguments in (["--help"], ["status", "--data", server.data]):
            assert not imported(*arguments) & {"pykka", "aiohttp", "requests"}
    assert "pykka" in imported("status", "--data", server.data)


def test_help_lists_a_commands_settings_by_group():
    shown = subprocess.run([*COMMAND, "mirror", "--help"], capture_output=True, text=True).stdout
    places = [shown.index(one) for one in ("--follow", "\nFetching:", "--max-concurrent N")]
    assert places == sorted(places)
