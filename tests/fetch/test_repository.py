from purgatorio.git import packs
from tests.support.git import Work


def test_objects_are_found_although_a_repack_takes_their_pack_away(tmp_path, monkeypatch):
    work = Work(tmp_path / "work")
    first = work.commit("One")
    work.git("repack", "-adq")
    second, load = work.commit("Two"), packs.load_pack_index

    def repack_first(*arguments):
        work.git("repack", "-adq")
        return load(*arguments)

    monkeypatch.setattr(packs, "load_pack_index", repack_first)
    found = packs.objects_present(work.git_dir / "objects/pack", [first, second, "1" * 40])
    assert found == {first, second}
