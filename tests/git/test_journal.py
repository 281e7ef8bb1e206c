import errno
import os

import pytest

from purgatorio.git import journal
from tests.git.fetch.conftest import REPO


def test_a_change_of_packs_that_is_cut_short_is_finished_at_start_up(
    client, serve, work, monkeypatch
):
    url = serve().clone
    first = work.commit("one")
    client.turn(url, first)
    client.turn(url, work.commit("two"), haves=[first])
    old = client.repository.packs()
    work.git("repack", "-adq")
    (merged,) = (work.git_dir / "objects/pack").glob("*.pack")
    unlink, calls = os.unlink, []

    def die_half_way(*arguments, **options):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        unlink(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "unlink", die_half_way)
        journal.change_packs(client.data, REPO, [merged.with_suffix("")], old)
    assert len(client.repository.packs()) == 2

    journal.replay_journal(client.data)
    assert client.repository.packs() == {merged.stem}
    assert list(client.data.journal.iterdir()) == []


def test_a_change_of_packs_that_fails_is_undone(client, work, monkeypatch):
    for text in "ab":
        work.commit(text)
        work.git("repack", "-dq")
    packs = [path.with_suffix("") for path in (work.git_dir / "objects/pack").glob("*.pack")]
    link = os.link

    def run_out_of_room(source, target):
        is_into_repository = os.path.dirname(target) == str(client.repository.pack_directory)
        if is_into_repository and client.repository.packs():
            raise OSError(errno.ENOSPC, "No space left on device")
        link(source, target)

    monkeypatch.setattr(os, "link", run_out_of_room)
    with pytest.raises(OSError, match="No space"):
        journal.change_packs(client.data, REPO, packs)
    assert [*client.repository.pack_directory.iterdir(), *client.data.journal.iterdir()] == []
