import subprocess
import sys

import pytest

from purgatorio.settings import MIB
from tests.crash import kills
from tests.crash.full_disk import on_a_small_disk
from tests.support.cli import ROOT

pytestmark = pytest.mark.timeout(300)


def test_nothing_acknowledged_is_lost_to_a_kill(tmp_path):
    tally = kills.run(tmp_path, kills=3)
    assert tally["kills under load"] == 3
    assert tally["pushes acknowledged"] and tally["issues acknowledged"]
    assert tally["entries of the feed"] > tally["issues acknowledged"]


@pytest.mark.parametrize("floor", [4 * MIB, 0])
def test_a_full_disk_is_explained_and_needs_no_repair(floor, tmp_path):
    if on_a_small_disk(tmp_path) is None:
        pytest.skip("cannot mount a tmpfs in a private namespace here")
    command = [sys.executable, "-m", "tests.crash.full_disk", "--rounds=2", f"--floor={floor}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
