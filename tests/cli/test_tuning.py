import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest

from purgatorio.cancel import Cancel
from purgatorio.cli import tuning
from purgatorio.git.command import after_spawn, spawn_git
from tests.support.cli import ROOT


def test_git_has_every_processor_when_we_keep_to_one(tmp_path, request):
    request.addfinalizer(after_spawn.clear)

    def confined():
        tuning.stay_on_one_processor()
        with spawn_git(tmp_path, ["hash-object", "--stdin"], Cancel()) as git:
            return os.sched_getaffinity(0), os.sched_getaffinity(git.pid)

    with ThreadPoolExecutor(1) as thread:
        ours, gits = thread.submit(confined).result()
    assert len(ours) == 1
    assert gits == os.sched_getaffinity(0)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc")
def test_large_blocks_stay_off_the_heap():
    script = """
        import ctypes, sys
        from purgatorio.cli import tuning
        libc = ctypes.CDLL(None)
        libc.sbrk.restype = ctypes.c_size_t
        if sys.argv[1] == "apart":
            tuning.map_large_blocks_apart()
        bytearray(1 << 20)  # Freeing this is what raises the threshold.
        before = libc.sbrk(ctypes.c_long(0))
        blocks = [bytearray(256 << 10) for _ in range(40)]
        print(libc.sbrk(ctypes.c_long(0)) - before)
    """
    default, apart = (
        int(subprocess.check_output([sys.executable, "-c", dedent(script), how], cwd=ROOT))
        for how in ("default", "apart")
    )
    assert apart < 1 << 20 < default
