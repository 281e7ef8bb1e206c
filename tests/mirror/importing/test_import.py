import asyncio
import json
import signal
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest

from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.mirror.harvest import read_everything
from purgatorio.mirror.importing.disk import GitDirectory
from purgatorio.mirror.importing.moving import adopt_key
from purgatorio.nostr.bech32 import encode
from purgatorio.nostr.event import newest_first
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.nostr_url import parse_relay
from purgatorio.settings import Settings
from tests.mirror.importing.old import OldDisk, fingerprint, interrupt_import, packs, run_import
from tests.peers.relay import OddRelay
from tests.server.private.conftest import PrivateServer
from tests.support.cli import purgatorio, write_events
from tests.support.events import Author
from tests.support.git import Work, git, refs_of
from tests.support.server import UNHURRIED, Server

MAIN = "refs/heads/main"
alice, bob = Author(), Author()


@pytest.fixture
def disk(tmp_path):
    return OldDisk(tmp_path / "old")


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path / "work")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def test_a_whole_server_moves_and_a_second_run_catches_up(tmp_path, disk, work, data):
    first, key = work.commit("one"), Author()
    work.git("tag", "--annotate", "--message", "One", "v1")
    (key_file := tmp_path / "nsec").write_text(encode("nsec", key.secret))
    with Server(tmp_path / "theirs", "--contributor-repos", **UNHURRIED) as old:
        for name in ("demo", "a: b"):
            old.host_repository(alice, name, work)
        disk.add(alice.npub, "a: b", work, work.refs(), shared=False)
        signed, tip = work.refs(), work.commit("proposal")
        fork = f"{old.url}/prs{old.path(bob, 'demo')}"
        request, issue = bob.pull_request(alice, "demo", tip, fork), bob.issue(alice, "demo")
        asset, reply = alice.event(3063, ("a", alice.coordinate("demo"))), alice.reply(issue)
        old.publish(request, issue, reply, asset, bob.event(0, content="{}"))
        proposed = {f"refs/nostr/{request.id}": tip}
        work.git("push", fork, f"{tip}:refs/nostr/{request.id}")
        view = disk.add(alice.npub, "demo", work, signed | proposed)
        disk.add(f"prs/{bob.pubkey}", "demo", work, proposed)
        away = bob.pull_request(alice, "away", tip, f"{old.url}/prs{old.path(bob, 'away')}")
        old.publish(away)
        work.git("push", away.value("clone"), f"{tip}:refs/nostr/{away.id}")
        disk.add(f"prs/{bob.pubkey}", "away", work, {f"refs/nostr/{away.id}": tip})
        secret = work.commit("deleted long ago")
        disk.add(".archive", "demo", work, {MAIN: secret})
        (view / "config").write_text("git cannot read this")
        (disk.path / "purgatory-state.json").write_text("{}")

        before = fingerprint(disk.path)
        flags = ("--domain", old.address, "--contributor-repos", "--key-file", key_file)
        report = run_import(old.ws, disk.path, data, *flags)
        counts = {one["kind"]: one["here"] for one in report["events"]}
        assert counts.items() >= {1111: 1, 1618: 2, 1621: 1, 3063: 1, 30617: 2, 30618: 2}.items()
        assert report["repositories"] == 4 and fingerprint(disk.path) == before
        ours = data / "git" / alice.npub / "demo.git"
        assert refs_of(ours) == signed | proposed
        assert secret not in git(ours, "cat-file", "--batch-all-objects", "--batch-check")
        assert (data / "operator.key").stat().st_mode & 0o777 == 0o600

        work.git("reset", "--hard", first)
        second, copied = work.commit("two"), packs(data)
        old.push(alice, "demo", work)
        old.publish(alice.delete(reply))
        disk.add(alice.npub, "new", work, work.refs())
        old.host_repository(alice, "new", work)
        (view / "config").unlink()
        disk.add(alice.npub, "demo", work, work.refs() | proposed)
        assert run_import(old.ws, disk.path, data, *flags)["only_here"] == []
        assert {pack.parts[-4] for pack in packs(data) - copied} == {"demo.git", "new.git"}

    with Server(data) as new:
        assert new.serves(issue) and new.serves(request) and not new.serves(reply)
        assert git(tmp_path, "ls-remote", new.clone_url(alice, "demo"), "HEAD").startswith(second)
        about = json.loads(new.get("/", {"Accept": "application/nostr+json"}).data)
        assert about["pubkey"] == key.pubkey
        new.assert_verifies()


@pytest.mark.parametrize("flags", [(), ("--ignore-deletions",)])
def test_a_deleted_states_objects_are_copied_only_for_an_archive(tmp_path, disk, work, data, flags):
    state = alice.state("demo", work.commit("one"))
    disk.add(alice.npub, "demo", work, work.refs())
    source = write_events(tmp_path / "events", [alice.announce("demo"), state, alice.delete(state)])
    run_import(source, disk.path, data, *flags, status=0 if flags else 1)
    assert bool(packs(data)) == bool(flags)


def test_every_difference_is_named(tmp_path, disk, work, data):
    signed, unsigned = work.commit("one"), work.commit("two")
    disk.add(alice.npub, "demo", work, {MAIN: unsigned, "refs/heads/stray": signed})
    disk.add(alice.npub, "unannounced", work, {MAIN: signed})
    disk.bare("nobody/demo.git")
    usurped, lost = bob.state("demo", unsigned), bob.pull_request(alice, "demo", "1" * 40)
    events = [alice.announce("demo"), alice.state("demo", signed), usurped, lost]
    source = write_events(tmp_path / "events", events)
    source.write_bytes(source.read_bytes() + b"{broken\n")

    report = run_import(source, disk.path, data, status=1)
    assert {"kind": 30618, "old": 2, "here": 1} in report["events"]
    left = {one["id"]: one for one in report["left_behind"]}
    assert left.keys() == {usurped.id, lost.id, None} and left[None]["line"] == 5
    assert "not authorized" in left[usurped.id]["reason"]
    assert f"missing {'1' * 40}" in left[lost.id]["reason"]
    assert [(one["ref"], one["old"], one["here"]) for one in report["refs"]] == [
        (MAIN, unsigned, signed),
        ("refs/heads/stray", signed, None),
    ]
    places = {one["path"] for one in report["directories"]}
    assert places == {f"{alice.npub}/unannounced.git", "nobody/demo.git"}
    ours = data / "git" / alice.npub / "demo.git"
    assert unsigned not in git(ours, "cat-file", "--batch-all-objects", "--batch-check")

    said = purgatorio("import", source, "--from", disk.path, "--data", data).stdout
    assert all(word in said for word in (usurped.id, lost.id, "stray", "unannounced", "line 5"))
    assert said.endswith("Compared 4 events and 1 repository: 7 differences\n")


def test_a_repeat_counts_what_is_here_but_not_a_forgery_under_its_id(tmp_path, disk, data):
    events = [alice.announce("demo"), issue := bob.issue(alice, "demo", "Genuine")]
    source = write_events(tmp_path / "events", events)
    run_import(source, disk.path, data)
    source.write_bytes(issue.to_json().replace(b"Genuine", b"Forged") + b"\n" + source.read_bytes())
    report = run_import(source, disk.path, data, status=1)
    assert [(one["id"], one["line"]) for one in report["left_behind"]] == [(issue.id, 1)]
    assert {"kind": 1621, "old": 1, "here": 1} in report["events"]


def test_what_the_old_server_served_needs_no_relation(tmp_path, disk, data):
    orphan, protected = bob.reply(alice.event(1111)), bob.event(1, ("-",))
    events = [orphan, protected, Author().event(0, content="{}"), Author().event(10002)]
    report = run_import(write_events(tmp_path / "events", events), disk.path, data)
    assert sum(one["here"] for one in report["events"]) == 4


def test_only_what_the_disk_lacks_is_hunted_and_an_interruption_costs_nothing(
    tmp_path, disk, work, data
):
    commit = work.commit("one")
    with Server(tmp_path / "host") as host:
        host.host_repository(alice, "gone", work)
        disk.add(alice.npub, "here", work, {MAIN: commit})
        events = [alice.announce("gone", host.clone_url(alice, "gone")), alice.announce("here")]
        events += [alice.state(name, commit) for name in ("gone", "here")]
        arguments = (write_events(tmp_path / "events", events), disk.path, data)
        host.process.send_signal(signal.SIGSTOP)
        try:
            served = data / "git" / alice.npub / "here.git/git-daemon-export-ok"
            status, said = interrupt_import(
                *arguments, "--allow-private-hosts", signal=signal.SIGINT, when=served.exists
            )
        finally:
            host.process.send_signal(signal.SIGCONT)
        assert status == 1 and said.endswith("run the same command again to carry on.\n")
        copied = packs(data)
        run_import(*arguments, "--allow-private-hosts")
    assert [pack.parts[-4] for pack in packs(data) - copied] == ["gone.git"]


def test_history_may_be_split_between_a_repository_and_its_family(tmp_path, disk, work, data):
    name = 'odd: "näme"'
    view = disk.add(alice.npub, name, work, {MAIN: work.commit("one")})
    commit = work.commit("two")
    pack = ("pack-objects", "--quiet", "--revs", view / "objects/pack/pack")
    work.git(*pack, stdin="HEAD\n^HEAD~\n")
    (view / "refs/heads/main").write_text(f"{commit}\n")
    events = [alice.announce(name), alice.state(name, commit)]
    assert run_import(write_events(tmp_path / "events", events), disk.path, data)["repositories"]


def test_a_private_server_needs_a_members_key_and_stays_private(tmp_path, disk, work, data):
    disk.add(alice.npub, "plans", work, {MAIN: work.commit("one")})
    (key_file := tmp_path / "member").write_text(alice.secret.hex())
    with PrivateServer(tmp_path / "theirs", alice) as old:
        old.host_repository(alice, "plans", work)
        with pytest.raises(PurgatorioError, match="--auth-key-file"):
            harvest_of(old)
        run_import(old.ws, disk.path, data, "--auth-key-file", key_file)
    assert DataDirectory(data).is_private


def harvest_of(relay, key=None, **settings):
    with TemporaryDirectory() as data, System(Settings(data=data, **settings)) as system:
        entries, gaps = asyncio.run(read_everything(system, [parse_relay(relay.ws)], key))
    return SimpleNamespace(entries=entries, gaps=gaps)


@pytest.mark.parametrize("negentropy", [True, "error"])
def test_a_second_that_fills_a_page_is_reconciled_or_else_reported(negentropy):
    events = [bob.event(1, content=str(n), at=1000) for n in range(12)]
    events += [bob.event(1, at=at) for at in range(990, 1010) if at != 1000]
    with OddRelay(events, cap=5, negentropy=negentropy) as relay:
        harvest = harvest_of(relay)
    if negentropy is True:
        assert sorted(entry.id for entry in harvest.entries) == sorted(e.id for e in events)
        assert harvest.gaps == []
    else:
        assert len(harvest.entries) == 24 and "1970-01-01 00:16:40 UTC" in harvest.gaps[0]


@pytest.mark.parametrize("negentropy", [True, "notice"])
@pytest.mark.parametrize(("kind", "newest"), [(1, 1100), (1621, 10**9), (5, 10**9)])
def test_a_run_of_expired_events_hides_no_older_ones(negentropy, kind, newest):
    events = [bob.event(kind, at=999), bob.event(kind, at=1000), bob.event(1, at=newest)]
    expired = [bob.event(1, ("expiration", "1"), at=at) for at in range(1001, 1070)]

    def drop_after_the_limit(frame):
        if frame[0] != "REQ":
            return None
        matches = filter(Filter.parse(frame[2]).matches, events + expired)
        page = sorted(matches, key=newest_first)[:50]
        return [*(["EVENT", frame[1], one] for one in page if one in events), ["EOSE", frame[1]]]

    with OddRelay(events, negentropy=negentropy, quirk=drop_after_the_limit) as relay:
        harvest = harvest_of(relay)
    assert {entry.event for entry in harvest.entries} == set(events)
    assert any("behind expired ones" in gap for gap in harvest.gaps) == (negentropy is not True)


def test_a_private_server_is_read_over_loopback_under_its_own_name(tmp_path):
    with PrivateServer(tmp_path / "theirs", alice, domain="git.example") as old:
        with pytest.raises(PurgatorioError, match="give the old --domain"):
            harvest_of(old, alice)
        harvest = harvest_of(old, alice, domain="git.example")
    assert {entry.event.kind for entry in harvest.entries} == {0, 10002}


def test_a_relay_that_refuses_or_is_down_is_an_error():
    def refuse(frame):
        return [["CLOSED", frame[1], "blocked: no"]] if frame[0] == "REQ" else None

    with OddRelay(quirk=refuse) as relay, pytest.raises(PurgatorioError, match="blocked: no"):
        harvest_of(relay)
    with pytest.raises(PurgatorioError, match=f"cannot read {relay.ws}"):
        harvest_of(relay)


def test_a_different_key_is_never_replaced(data):
    (data / "tmp").mkdir(parents=True)
    for _ in range(2):
        adopt_key(DataDirectory(data), alice)
    with pytest.raises(PurgatorioError, match=f"holds another key, {alice.npub}"):
        adopt_key(DataDirectory(data), bob)
    assert (data / "operator.key").read_text().strip() == alice.secret.hex()


def test_the_old_servers_directory_is_never_the_data_directory(tmp_path):
    """Both programs default to `data`."""
    (tmp_path / "data/git").mkdir(parents=True)
    before = fingerprint(tmp_path)
    done = purgatorio("import", "-", "--from", "data/git", cwd=tmp_path, stdin="")
    assert done.returncode == 2 and "overlap" in done.stderr and fingerprint(tmp_path) == before


@pytest.mark.parametrize("place", ["absent", "work/README", "work", "work/.git", "old/.."])
def test_a_wrong_git_directory_is_refused(tmp_path, disk, work, place):
    work.commit("one")
    disk.bare(f"{alice.npub}/demo.git")
    with pytest.raises(PurgatorioError, match=r"cannot (read|use)"):
        GitDirectory(tmp_path / place, DataDirectory(tmp_path.with_name("elsewhere")))


def test_a_crowd_of_siblings_does_not_hide_a_repositorys_own_objects(disk, data):
    repos = sorted((RepoAddress(Author().pubkey, "demo") for _ in range(40)), key=str)
    for repo in repos:
        (disk.path / f"{repo}.git/objects/ab/loose").mkdir(parents=True)
    lent = GitDirectory(disk.path, DataDirectory(data)).lend(repos, Cancel())[repos[-1]]
    assert disk.path / f"{repos[-1]}.git/objects" in lent and len(lent) == 32
