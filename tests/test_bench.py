import os
import shutil
import subprocess
import sys

from tests.support.cli import ROOT


def test_benchmarks_do_their_work_and_print_figures(tmp_path):
    """Timings are not judged here. The rival is kept off the PATH."""
    (tmp_path / "git").symlink_to(shutil.which("git"))
    names = ["large", "slot", "heavy-mirror"]
    command = [sys.executable, "-m", "bench", "--quick", f"--cache={tmp_path / 'cache'}", *names]
    environment = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for figure in ("a running engine / git", "99th percentile", "peak memory"):
        assert figure in done.stdout
