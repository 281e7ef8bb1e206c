"""Ordinary set-ups and mishaps that must not go unnoticed."""

import tempfile
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from purgatorio import PurgatorioError, Settings
from purgatorio.settings import DAY
from purgatorio.web.clients import SETTINGS, client_address
from tests.admin.conftest import flip_byte, packs
from tests.support.git import git


@pytest.mark.parametrize(
    ("forwarded", "address"),
    [
        ("203.0.113.7:50123", "203.0.113.7"),
        ("203.0.113.7:50123, 10.0.0.2:443", "203.0.113.7"),
        ("[2001:db8::7]:50123", "2001:db8::/64"),
        ("[2001:db8::7]", "2001:db8::/64"),
    ],
)
def test_a_client_whose_proxy_adds_its_port_counts_as_itself(forwarded, address):
    app = web.Application()
    app[SETTINGS] = Settings(trusted_proxies=("10.0.0.0/8",))
    request = make_mocked_request("GET", "/", {"X-Forwarded-For": forwarded}, app=app)
    assert client_address(request.clone(remote="10.0.0.1")) == address


@pytest.mark.parametrize("folder", ["git", "tmp"])
def test_a_folder_on_another_file_system_stops_the_start(start, tmp_path, folder):
    memory = Path("/dev/shm")
    if not memory.is_dir() or memory.stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs a second file system")
    with tempfile.TemporaryDirectory(dir=memory) as elsewhere:
        (tmp_path / "data").mkdir()
        (tmp_path / "data" / folder).symlink_to(elsewhere)
        with pytest.raises(PurgatorioError, match=f"{folder} is on another file system"):
            start()


def test_upkeep_finds_a_flipped_bit_and_fetches_the_objects_again(engine, alice):
    engine.want(alice, "repo", "https://a.example/repo.git", offered=True)
    engine.advance(600)
    repository = engine.repository(alice, "repo").path
    flip_byte(packs(repository)[0], 20)
    engine.advance(DAY)
    git(repository, "fsck", "--full")
    assert git(repository, "show", "main:README") == "repo"
