from random import Random

import pytest

from purgatorio.git import packs
from purgatorio.git.repository import Repository
from tests.support.git import Work, git, refs_of


def test_objects_are_found_although_a_repack_takes_their_pack_away(tmp_path, monkeypatch):
    work = Work(tmp_path / "work")
    first = work.commit("One")
    work.git("repack", "-adq")
    second, load = work.commit("Two"), packs.PackIndex

    def repack_first(*arguments):
        work.git("repack", "-adq")
        return load(*arguments)

    monkeypatch.setattr(packs, "PackIndex", repack_first)
    found = packs.objects_present(work.git_dir / "objects/pack", [first, second, "1" * 40])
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
