from random import Random

import pytest
from dulwich.pack import write_pack_index_v2

from purgatorio.git.packs import PackIndex


@pytest.fixture
def written(tmp_path):
    chance = Random(0)
    offsets = {
        chance.randbytes(20): chance.randrange(1 << chance.choice((30, 34))) for _ in range(300)
    }
    with (tmp_path / "x.idx").open("wb") as file:
        write_pack_index_v2(file, [(*entry, 0) for entry in sorted(offsets.items())], bytes(20))
    return tmp_path / "x.idx", offsets


def test_it_reads_what_dulwich_writes_also_beyond_two_gibibytes(written):
    path, offsets = written
    with PackIndex(path) as index:
        assert {name: index.offset_of(name) for name in index} == offsets
        assert bytes(20) not in index and b"\xff" * 20 not in index


@pytest.mark.parametrize("length", [0, 7, 1030, 9000])
def test_one_that_is_cut_short_is_refused(written, length):
    path, _ = written
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"cut short|empty"):
        PackIndex(path)
