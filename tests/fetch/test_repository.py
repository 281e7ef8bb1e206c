import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from purgatorio import processors
from purgatorio.cancel import Cancel
from purgatorio.git import repository
from purgatorio.git.command import spawn_git
from tests.support.git import Work


def test_objects_are_found_although_a_repack_takes_their_pack_away(tmp_path, monkeypatch):
    work = Work(tmp_path / "work")
    first = work.commit("One")
    work.git("repack", "-adq")
    second, load = work.commit("Two"), repository.load_pack_index

    def repack_first(*arguments):
        work.git("repack", "-adq")
        return load(*arguments)

    monkeypatch.setattr(repository, "load_pack_index", repack_first)
    found = repository.objects_present(work.git_dir / "objects", [first, second, "1" * 40])
    assert found == {first, second}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux assigns processors")
def test_git_has_every_processor_when_we_keep_to_one(tmp_path, monkeypatch):
    monkeypatch.setattr(processors, "_given_up", set())

    def confined():
        processors.stay_on_one()
        with spawn_git(tmp_path, ["hash-object", "--stdin"], Cancel()) as git:
            return os.sched_getaffinity(0), os.sched_getaffinity(git.pid)

    with ThreadPoolExecutor(1) as thread:
        ours, gits = thread.submit(confined).result()
    assert len(ours) == 1
    assert gits == os.sched_getaffinity(0)
