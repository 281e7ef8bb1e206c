"""A small pack must not cost the one repacker much time, or the disk much space."""

import random

import pytest
from dulwich.pack import OFS_DELTA

from purgatorio import Cancel, RepoAddress, Settings, start
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import repack
from purgatorio.settings import KIB
from tests.git.test_bounds import BLOB, entry, pack_of, varint
from tests.support.git import git

REPO = RepoAddress("a" * 64, "repo")


def deep_chain():
    """80 KiB, which become megabytes when git cuts the chain at every fiftieth file."""
    size = 64 * KIB
    entries = [entry(BLOB, random.Random(1).randbytes(size) + b"00000")]
    for number in range(1, 1500):
        delta = varint(size + 5) * 2 + b"\x80\5%05d" % number
        entries.append(entry(OFS_DELTA, delta, len(entries[-1])))
    return pack_of(*entries)


def objects_of(repository):
    return git(repository.path, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")


@pytest.mark.parametrize(("wanted", "prune"), [(True, True), (False, False), (False, True)])
def test_packs_that_would_swell_are_joined_as_they_are(tmp_path, wanted, prune):
    settings, data = Settings(data=tmp_path), DataDirectory(tmp_path)
    start(settings).stop()
    repository = data.ensure(REPO)

    def add(pack, guest):
        quarantine = Quarantine(settings, REPO, guest=guest)
        quarantine.receive([pack], Cancel())
        quarantine.publish()

    for text in (b"one", b"two"):
        add(pack_of(entry(BLOB, text)), guest=False)
    signed = objects_of(repository).split()
    add(deep_chain(), guest=True)
    add(pack_of(entry(BLOB, b"three")), guest=True)
    everything, size = objects_of(repository).split(), repository.size()

    repack(settings, REPO, everything * wanted, Cancel(), signed).swap(data, prune)

    is_kept = wanted or not prune
    assert objects_of(repository).split() == (everything if is_kept else signed)
    assert repository.size() < 1.1 * size
    assert (len(repository.packs()), len(repository.guest_packs())) == (1 + is_kept, is_kept)
