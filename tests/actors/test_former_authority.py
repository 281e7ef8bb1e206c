"""Branches that the first release moved for somebody who may not. Never rewrite the fixture."""

import json
import tarfile
from pathlib import Path

import pytest

from purgatorio import Explain
from purgatorio.messages.requests import RunUpkeep
from tests.support.cli import purgatorio
from tests.support.events import Author

MAIN = "refs/heads/main"
ALICE, BOB = (Author(bytes([n]) * 32) for n in (1, 2))


@pytest.mark.parametrize("by_repair", [False, True])
def test_an_upgrade_judges_them_again_and_loses_no_commit(start, tmp_path, by_repair):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/former-authority.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    commits = json.loads((tmp_path / "commits.json").read_text())
    if by_repair:
        assert purgatorio("verify", "--repair", "--data", tmp_path / "data").returncode == 0
    engine = start(domain="git.example")

    def check():
        for role in ("left", "moderator", "invited"):
            replaced, alone = f"{role}-replaced", f"{role}-alone"
            assert engine.refs(ALICE, replaced) == {MAIN: commits["alice"]}
            assert engine.refs(ALICE, alone) == {MAIN: commits["bob"]}
            for name in (replaced, alone):
                assert engine.repository(ALICE, name).present([commits["bob"]])
        assert engine.ask(Explain()) == ()

    check()
    assert not engine.publish(BOB.state("left-alone", {})).accepted
    engine.restart(down_for=100 * 86400)
    engine.ask(RunUpkeep())
    check()
    assert purgatorio("verify", "--data", tmp_path / "data").returncode == 0
