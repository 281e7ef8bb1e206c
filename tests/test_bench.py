import os
import shutil
import subprocess
import sys

import pytest

from tests.support.cli import ROOT


@pytest.mark.parametrize(
    "figures",
    [
        {
            "large": "a running engine / git",
            "slot": "99th percentile",
            "heavy-mirror": "peak memory",
        },
        {"crowded-hold": "250 held", "crowded-push": "250 pull requests"},
    ],
    ids=", ".join,
)
def test_benchmarks_do_their_work_and_print_figures(tmp_path, figures):
    """Timings are not judged here. The rival is kept off the PATH."""
    (tmp_path / "git").symlink_to(shutil.which("git"))
    command = [sys.executable, "-m", "bench", "--quick", f"--cache={tmp_path / 'cache'}", *figures]
    environment = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for figure in figures.values():
        assert figure in done.stdout
