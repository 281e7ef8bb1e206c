import pytest

from tests.soak.soak import Usage, run, still_growing


@pytest.mark.timeout(300)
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
