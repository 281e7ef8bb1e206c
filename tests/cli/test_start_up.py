"""A command loads only what it needs, since imports are most of a short command's time."""

import os
import subprocess

from purgatorio.store.database import FORMAT_VERSION
from tests.support.cli import COMMAND
from tests.support.server import Server

LIBRARIES = {"click", "msgspec", "wallycore", "pykka", "dulwich", "cachetools"}
LIBRARIES |= {"asyncio", "requests", "rich", "aiohttp", "jinja2", "prometheus_client"}


def imported(*arguments):
    """The package's own modules, and the libraries. Those of Python differ between versions."""
    listing = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*COMMAND, *arguments], env=listing, capture_output=True, check=True)
    names = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    return {name for name in names if name.startswith("purgatorio")}, names & LIBRARIES


def test_help_imports_no_command():
    own, libraries = imported("--help")
    assert (len(own), libraries) == (5, {"click"})


def test_status_beside_a_server_imports_no_engine(tmp_path):
    with Server(tmp_path / "data") as server:
        own, libraries = imported("status", "--data", server.data)
    assert len(own) <= 29, sorted(own)
    assert libraries == {"click", "msgspec", "wallycore"}
    assert "pykka" in imported("status", "--data", server.data)[1]


def test_a_mirror_that_fetches_nothing_imports_only_the_engine(tmp_path):
    (tmp_path / "events").write_bytes(b"")
    own, libraries = imported("mirror", tmp_path / "events", "--data", tmp_path / "data")
    assert len(own) <= 164, sorted(own)
    assert libraries <= {"click", "msgspec", "wallycore", "pykka", "cachetools"}


def test_help_lists_a_commands_settings_by_group():
    shown = subprocess.run([*COMMAND, "mirror", "--help"], capture_output=True, text=True).stdout
    places = [shown.index(one) for one in ("--follow", "\nFetching:", "--max-concurrent N")]
    assert places == sorted(places)


def test_releases_with_different_data_formats_have_different_versions():
    shown = subprocess.check_output([*COMMAND, "--version"], text=True)
    major, minor, _ = map(int, shown.removeprefix("purgatorio ").split("."))
    assert (major, minor) >= (0, FORMAT_VERSION)


def test_a_mirrors_report_needs_no_further_library(tmp_path):
    (tmp_path / "events").write_bytes(b"")
    command = ("mirror", tmp_path / "events", "--data", tmp_path / "data")
    assert imported(*command)[1] == imported(*command, "--json")[1]
