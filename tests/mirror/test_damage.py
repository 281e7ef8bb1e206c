"""`mirror` on a directory in which a pack is cut short."""

import os

from purgatorio.cli.demo.host import GitHost
from tests.support.cli import purgatorio, write_events
from tests.support.events import Author
from tests.support.git import Work, git


def test_damage_is_named_until_a_clone_or_a_listed_host_mends_it(tmp_path):
    work, alice = Work(tmp_path / "work"), Author()
    copy = tmp_path / f"data/git/{alice.npub}/repo.git"
    events = [alice.announce("repo"), alice.state("repo", work.commit("one"))]

    def mirror(*flags):
        file = write_events(tmp_path / "events", events)
        return purgatorio("mirror", file, *flags, cwd=tmp_path)

    def cut_short():
        (pack,) = copy.glob("objects/pack/*.pack")
        pack.chmod(0o644)
        os.truncate(pack, 100)

    mirror("--from", work.path)
    cut_short()
    done = mirror()
    assert done.returncode == 1 and f"Damaged: {alice.npub}/repo" in done.stderr
    assert "git clone" not in done.stdout

    assert mirror("--from", work.path).returncode == 0
    assert git(copy, "show", "main:README") == "one"

    cut_short()
    with GitHost("127.0.0.2") as host:
        url = host.add("repo.git", work.git_dir)
        events += [alice.announce("repo", url), alice.state("repo", work.commit("two"))]
        assert mirror("--allow-private-hosts").returncode == 0
    assert git(copy, "show", "main~:README") == "one"
