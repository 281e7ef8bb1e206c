import os
import shutil
import subprocess
import sys
from random import Random
from textwrap import dedent

import pytest

from purgatorio import RepoAddress
from purgatorio.git import packs
from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from tests.support.git import Work, git, refs_of


def test_objects_are_found_although_a_repack_takes_their_pack_away(tmp_path):
    work = Work(tmp_path / "work")
    first, directory = work.commit("One"), work.git_dir / "objects/pack"
    work.git("repack", "-adq")
    listed, second = packs.packs_in(directory), work.commit("Two")
    work.git("repack", "-adq")
    found = packs.objects_present(directory, [first, second, "1" * 40], listed)
    assert found == {first, second}


def test_refs_changed_a_few_at_a_time_are_what_git_reads(tmp_path):
    work, random = Work(tmp_path / "work"), Random(1)
    commits = [work.commit(text) for text in "ab"]
    git(tmp_path, "clone", "--bare", work.git_dir, "bare.git")
    repository = Repository(tmp_path / "bare.git")
    expected = repository.refs()
    names = [
        f"refs/{kind}/{name}"
        for kind in ("heads", "tags", "nostr")
        for name in ["a", "a-b", "a0", "b/c", "é"]
    ]
    for _ in range(30):
        changes = {name: random.choice([None, *commits]) for name in random.sample(names, 3)}
        repository.update(changes)
        expected = {name: oid for name, oid in (expected | changes).items() if oid}
        assert refs_of(repository.path) == expected
        unpulled = {name: oid for name, oid in expected.items() if "/nostr/" not in name}
        assert repository.branches_and_tags() == unpulled


@pytest.mark.parametrize("by_offset", ["true", "false"])
def test_the_type_of_a_delta_is_that_of_its_base(tmp_path, by_offset):
    work = Work(tmp_path / "work")
    for number in range(8):
        (work.git_dir.parent / "text").write_text("line\n" * 500 + str(number))
        work.git("add", "text")
        work.git("commit", "-m", "long message " * 100 + str(number))
    work.git("-c", f"repack.useDeltaBaseOffset={by_offset}", "repack", "-adfq")
    listed = work.git("cat-file", "--batch-all-objects", "--batch-check").splitlines()
    types = dict(line.split()[:2] for line in listed)
    odd = packs.survey(work.git_dir / "objects/pack", types)[1]
    assert odd == {oid for oid, kind in types.items() if kind != "commit"}


def test_a_name_that_was_written_in_the_locales_encoding_is_still_found(tmp_path):
    make_locale = ["localedef", "--force", "-i", "C", "-f", "ISO-8859-1", tmp_path / "latin"]
    if not shutil.which("localedef") or subprocess.run(make_locale).returncode > 1:
        pytest.skip("needs localedef and its sources")
    data = DataDirectory(tmp_path / "data")
    folder = data.repository(RepoAddress("1" * 64, "any")).path.parent
    os.makedirs(os.fsencode(folder) + "/ré.git".encode("latin-1"))
    program = """
        import sys
        from purgatorio.git.directory import DataDirectory, RepoAddress
        data = DataDirectory(sys.argv[1])
        old, new = (RepoAddress("1" * 64, name) for name in ("r\\xe9", "n\\xe9"))
        data.repository(new).path.mkdir()
        assert data.repository(old).exists() and data.everywhere() == {old, new}
    """
    latin = {"LOCPATH": str(tmp_path), "LC_ALL": "latin", "PYTHONUTF8": "0"}
    command = [sys.executable, "-c", dedent(program), data.root]
    subprocess.run(command, env=os.environ | latin, check=True)
    assert set(os.listdir(os.fsencode(folder))) == {b"r\xe9.git", "né.git".encode()}
