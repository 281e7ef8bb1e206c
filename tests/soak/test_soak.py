import platform
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.soak.soak import Usage, run, still_growing
from tests.support.cli import ROOT


@pytest.mark.timeout(300)
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_short_soak_leaks_no_descriptors(tmp_path):
    """Too short for pools and caches to fill, so threads and memory are left to the long run."""
    samples, tally = run(tmp_path, seconds=6, connections=100, git_pause=0.3)
    assert tally["query"] and tally["push"]
    assert 100 < min(usage.descriptors for usage in samples[-30:]) < 100 + 60


def test_a_slow_leak_is_told_from_warming_up():
    warming = [Usage(30 + min(n, 20), 1040, 80 + min(n, 20)) for n in range(120)]
    leaking = [Usage(30 + n // 10, 1040 + n, 80 + n / 4) for n in range(120)]
    assert still_growing(warming) == []
    assert still_growing(leaking) == ["threads", "descriptors", "mebibytes"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc")
def test_large_blocks_stay_off_the_heap():
    script = """
        import ctypes, sys
        from purgatorio import heap
        libc = ctypes.CDLL(None)
        libc.sbrk.restype = ctypes.c_size_t
        if sys.argv[1] == "apart":
            heap.map_large_blocks_apart()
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
