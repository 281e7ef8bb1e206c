"""`mirror` on a directory from which files have gone, or in which they have changed."""

import os
import shutil
import time

import pytest

from purgatorio.cli.demo.host import GitHost
from tests.mirror.nights import DAY, purgatorio_at
from tests.support.cli import purgatorio, write_events
from tests.support.events import Author
from tests.support.forked import Forked
from tests.support.git import Work, git, refs_of
from tests.support.server import wait_for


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


def remove(pattern):
    def harm(copy):
        paths = list(copy.glob(pattern))
        assert paths
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    return harm


def remove_first_pack(copy):
    """The tip is still there, but not its history."""
    first = min(copy.glob("objects/pack/*.pack"), key=lambda path: path.stat().st_mtime_ns)
    remove(f"objects/pack/{first.stem}.*")(copy)


def overwrite_a_byte(copy):
    pack = max(copy.glob("objects/pack/*.pack"))
    content = bytearray(pack.read_bytes())
    content[40] ^= 0xFF
    pack.chmod(0o644)
    pack.write_bytes(content)


HARMS = {
    "its folder": shutil.rmtree,
    **{name: remove(name) for name in ("packed-refs", "HEAD", "refs", "git-daemon-export-ok")},
    "every index": remove("objects/pack/*.idx"),
    "the first pack": remove_first_pack,
    "a byte": overwrite_a_byte,
    "a moved branch": lambda copy: git(copy, "update-ref", "refs/heads/main", "main~"),
}


def test_what_goes_from_the_copy_is_mended(backup, work, host, bob):
    """Each harm has a repository of its own, so that they can share the runs."""
    owners = {name: Author() for name in HARMS}
    first, signed, proposed = (work.commit(text) for text in ("one", "two", "three"))
    announcements = [owner.announce(f"r{n}", host.clone) for n, owner in enumerate(owners.values())]

    def states(commit):
        return [owner.state(f"r{n}", commit) for n, owner in enumerate(owners.values())]

    backup.run(announcements + states(first))
    events = announcements + states(signed)
    events += [bob.pull_request(one, f"r{n}", proposed) for n, one in enumerate(owners.values())]
    backup.run(events, "--max-per-minute=1000")
    copies = {name: backup.path(owners[name], f"r{n}") for n, name in enumerate(HARMS)}
    refs = {name: refs_of(copy) for name, copy in copies.items()}

    def check():
        status, report = backup.report(events, "--max-per-minute=1000")
        assert (status, len(report["mended"])) == (0, len(HARMS))
        for name, copy in copies.items():
            assert refs_of(copy) == refs[name], name
            assert git(copy, "symbolic-ref", "HEAD") == "refs/heads/main", name
            git(copy, "fsck", "--full")

    for name, harm in HARMS.items():
        harm(copies[name])
    check()
    shutil.rmtree(backup.data / "git")
    check()


def test_what_cannot_be_mended_is_named_every_night_unless_it_is_left_out(backup, work, alice):
    events = [alice.announce("repo"), alice.state("repo", work.commit("one"))]
    backup.run(events, "--from", work.path)
    shutil.rmtree(backup.path(alice))

    for _ in range(2):
        status, report = backup.report(events)
        assert (status, [one["repo"] for one in report["damaged"]]) == (1, [f"{alice.npub}/repo"])
    assert backup.run(events, "--deny-repos", "repo").returncode == 0


def test_a_former_state_that_is_lost_is_named_once(backup, work, host, alice):
    former = work.commit("one")
    events = [alice.announce("repo", host.clone), alice.state("repo", former)]
    backup.run(events)
    work.git("checkout", "--quiet", "--orphan", "anew")
    events[1] = alice.state("repo", work.commit("two"))
    backup.run(events)
    remove_first_pack(backup.path(alice))

    status, report = backup.report(events)
    assert (status, report["damaged"][0]["problem"]) == (
        1,
        "the objects of 1 former state are lost",
    )
    assert backup.run(events).returncode == 0
    assert backup.run(events, "--from", work.path).returncode == 0
    assert git(backup.path(alice), "show", f"{former}:README") == "one"


def test_a_broken_ledger_costs_a_warning_and_hides_no_damage(backup, work, host, alice):
    events = [alice.announce("repo", host.clone), alice.state("repo", work.commit("one"))]
    backup.run(events)
    (backup.data / "mirror.json").write_bytes(b'{"checked": \xff')
    overwrite_a_byte(backup.path(alice))

    done = backup.run(events)

    assert (done.returncode, "cannot read mirror.json" in done.stderr) == (0, True)
    assert f"Mended {alice.npub}/repo" in done.stdout


def test_a_lost_database_is_named_until_a_source_has_filled_it_again(backup, work, host, alice):
    events = [alice.announce("repo", host.clone), alice.state("repo", work.commit("one"))]
    backup.run(events)
    for file in backup.data.glob("events.sqlite*"):
        file.unlink()

    for given in ([], events):
        status, report = backup.report(given)
        assert status == 1 and report["damaged"][0]["problem"].startswith("the database has lost")
    assert backup.run(events).returncode == 0


def test_the_daily_upkeep_finds_a_bit_that_has_flipped_silently(backup, work, host, alice):
    events = [alice.announce("repo", host.clone), alice.state("repo", work.commit("one"))]
    backup.run(events)
    (pack,) = backup.path(alice).glob("objects/pack/*.pack")
    before = pack.stat()
    overwrite_a_byte(backup.path(alice))
    os.utime(pack, ns=(before.st_atime_ns, before.st_mtime_ns))
    backup.wait_a_day()

    done = backup.run(events, "--quiet")

    assert (done.returncode, "is damaged" in done.stderr) == (0, True)
    git(backup.path(alice), "fsck", "--full")


@pytest.mark.parametrize("rotten", [b"hellO", b'hell"'])
def test_a_rotten_event_fails_every_run_until_it_is_repaired(backup, alice, rotten):
    issue = alice.event(1621, ("a", alice.coordinate("repo")), content="hello")
    events, database = [alice.announce("repo"), issue], backup.data / "events.sqlite"
    backup.run(events)
    database.write_bytes(database.read_bytes().replace(b"hello", rotten))
    backup.wait_a_day()

    for _ in range(2):
        status, report = backup.report(events)
        assert status == 1 and "1 damaged event" in report["incomplete"][0]
    purgatorio("verify", "--repair", "--data", backup.data)
    assert backup.run(events).returncode == 0


def test_a_withdrawn_repository_is_checked_when_it_comes_back(backup, work, host, alice):
    events = [alice.announce("repo", host.clone), alice.state("repo", work.commit("one"))]
    backup.run(events)
    backup.run([alice.event(5, ("e", events[0].id))])
    overwrite_a_byte(backup.data / f"withdrawn/{alice.npub}/repo.git")
    events[0] = alice.announce("repo", host.clone)

    assert [backup.run(events).returncode for _ in range(2)] == [1, 0]
    git(backup.path(alice), "fsck", "--full")


def test_a_run_that_follows_looks_at_the_copy_when_it_ends(backup, alice, tmp_path):
    log = tmp_path / "log"
    log.touch()
    backup.run([alice.announce("repo")])
    following = Forked(["mirror", backup.file, "--follow", "--data", backup.data], os.environ, log)
    with following.stdout:
        try:
            wait_for(lambda: "following" in log.read_text())
            shutil.rmtree(backup.path(alice))
        finally:
            following.terminate()
        assert following.wait(60) == 1
    assert f"Damaged: {alice.npub}/repo" in log.read_text()


def test_damaged_packs_go_after_keep_days_unless_objects_are_lacking(backup, work, alice):
    events = [alice.announce("repo"), alice.state("repo", work.commit("one"))]
    backup.run(events, "--from", work.path, "--keep-days=7")
    overwrite_a_byte(backup.path(alice))
    backup.run(events)
    aside = backup.data / f"damaged/{alice.npub}/repo.git"

    def is_kept(days, *flags):
        os.utime(aside, (time.time() - days * DAY,) * 2)
        backup.run(events, *flags)
        return aside.exists()

    assert [is_kept(8), is_kept(6, "--from", work.path), is_kept(8)] == [True, True, False]


def test_a_repository_that_cannot_be_written_holds_up_no_other(backup, work, host, alice, bob):
    events = [alice.announce("repo", host.clone), alice.state("repo", work.commit("one"))]
    backup.run(events)
    shutil.rmtree(backup.path(alice).parent)
    backup.path(alice).parent.touch()

    for name in ("second", "third"):
        events += [bob.announce(name, host.clone), bob.state(name, work.commit(name))]
        status, report = backup.report(events, "--timeout=60")
        assert report["incomplete"] == ["repo: could not update the repository: File exists"]
        assert status == 1 and refs_of(backup.path(bob, name))
    backup.path(alice).parent.unlink()
    assert backup.run(events).returncode == 0 and refs_of(backup.path(alice))


def test_a_clock_that_is_far_ahead_for_one_run_destroys_nothing(backup, alice):
    events = [alice.announce("repo")]
    backup.run(events)
    backup.run([alice.event(5, ("e", events[0].id))])
    withdrawn, next_year = backup.data / f"withdrawn/{alice.npub}/repo.git", time.time() + 365 * DAY

    def is_kept():
        assert purgatorio_at(next_year, "mirror", backup.file, "--data", backup.data)[0] == 0
        return withdrawn.exists()

    assert [is_kept(), is_kept()] == [True, False]
