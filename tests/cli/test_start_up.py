"""A command loads only what it needs, since imports are most of a short command's time."""

import sys

import pytest

from tests.support import cli
from tests.support.server import Server


@pytest.fixture
def imported(monkeypatch):
    monkeypatch.setattr(cli, "COMMAND", [sys.executable, "-X", "importtime", *cli.COMMAND[1:]])

    def imported(*arguments):
        done = cli.purgatorio(*arguments)
        assert done.returncode == 0
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    return imported


def test_help_and_status_beside_a_server_load_no_engine(imported, tmp_path):
    with Server(tmp_path / "data") as server:
        for arguments in (["--help"], ["status", "--data", server.data]):
            assert not imported(*arguments) & {"pykka", "aiohttp", "requests"}
    assert "pykka" in imported("status", "--data", server.data)
