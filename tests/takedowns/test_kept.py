"""Taking one thing away leaves everything else."""

import os
import sqlite3
from contextlib import closing

import pytest
from dulwich.objects import Blob

from purgatorio import Settings
from purgatorio.admin import purge as purging
from purgatorio.admin.bans import ban, unban
from purgatorio.errors import PurgatorioError
from purgatorio.messages.requests import RunUpkeep
from purgatorio.settings import DAY
from tests.actors.conftest import HERE, listing_us
from tests.admin.conftest import problems, run, serving, sql
from tests.admin.controls.conftest import Hosted, holders, whole_feed
from tests.owners.conftest import advance
from tests.support.events import Author
from tests.support.git import Work, git
from tests.support.server import wait_for
from tests.takedowns.conftest import MAIN, can_fetch, join, main_of


def test_purging_a_maintainer_leaves_what_was_on_the_teams_branches(hosted, server):
    partner, work = Author(), hosted.work
    join(hosted, partner)
    theirs = work.commit("by the partner")
    work.git("tag", "v1")
    state = server.push(partner, hosted.name, work)

    said = hosted.run("ban", partner.npub).out
    assert f"{hosted.target} {MAIN}: {theirs} -> {hosted.tip}" in said
    assert f"{hosted.target} refs/tags/v1: {theirs} -> deleted" in said
    hosted.run("purge", partner.npub, "--yes")
    assert holders(server.data, state.sig) == []
    assert theirs in hosted.run("history", hosted.target).out
    git(hosted.path, "fsck", "--full", theirs)

    server.publish(hosted.owner.state(hosted.name, theirs))
    wait_for(lambda: main_of(server, hosted.owner, hosted.name) == theirs)
    assert can_fetch(hosted.url, theirs)


def test_a_purge_long_after_the_ban_leaves_what_was_on_the_teams_branches(engine, alice, bob):
    first = engine.host(alice, "repo", maintainers=[bob])
    advance(engine, bob, theirs := engine.fetcher.commit("second", first), owner=alice)
    ban(engine.system, bob.npub, "", "command", "a test")
    engine.restart(down_for=31 * DAY)
    engine.ask(RunUpkeep())
    purging.purge(engine.system, bob.npub, False, True, "a test")
    assert engine.repository(alice, "repo").present([theirs])


def test_purging_a_fork_leaves_what_a_hidden_repository_has_inherited(engine, alice, bob, carol):
    first = engine.host(alice, "repo", maintainers=[bob])
    state = advance(engine, bob, last := engine.fetcher.commit("second", first), owner=alice)
    engine.publish(listing_us(alice, "repo"), bob.delete(state), listing_us(carol, "repo"))
    advance(engine, carol, last)
    ban(engine.system, alice.npub, "", "command", "a test")
    purging.purge(engine.system, f"{carol.npub}/repo", False, True, "a test")
    unban(engine.system, alice.npub, "a test")
    assert engine.refs(alice, "repo") == {MAIN: last}


def test_a_repository_that_was_banned_for_long_returns_with_its_history(engine, alice):
    former = engine.host(alice, "repo")
    advance(engine, alice, engine.fetcher.commit("forced"))
    ban(engine.system, alice.npub, "", "command", "a test")
    engine.restart(down_for=31 * DAY)
    engine.ask(RunUpkeep())
    unban(engine.system, alice.npub, "a test")
    engine.system.stop()
    assert former in run(engine.data.root, "history", f"{alice.npub}/repo").out


@pytest.fixture
def purge_beside_a_reader(engine):
    def purge(target, unreachable=False):
        with closing(sqlite3.connect(engine.data.database)) as reader:
            reader.executescript("BEGIN; SELECT * FROM events")
            with pytest.raises(PurgatorioError, match="keeps reading"):
                purging.purge(engine.system, target, unreachable, True, "a test", patience=0)
        assert list(engine.data.root.glob("purge-*"))

    return purge


def test_a_purge_that_is_finished_later_spares_newer_history(engine, alice, purge_beside_a_reader):
    def force_push(text):
        commit = engine.fetcher.commit(text)
        engine.publish(alice.state("repo", commit))
        engine.push(alice, "repo", {MAIN: commit})
        return commit

    secret = engine.host(alice, "repo")
    later = force_push("clean")
    purge_beside_a_reader(f"{alice.npub}/repo", unreachable=True)
    force_push("a mistake")
    purging.finish_purges(engine.system)
    assert not list(engine.data.root.glob("purge-*"))
    assert engine.repository(alice, "repo").present([secret, later]) == {later}


def test_unban_ends_a_purge_that_was_cut_short(engine, alice, purge_beside_a_reader):
    engine.host(alice, "repo")
    purge_beside_a_reader(alice.npub)
    unban(engine.system, alice.npub, "a test")
    commit = engine.host(alice, "repo")
    engine.publish(issue := alice.issue(alice, "repo"))
    purging.finish_purges(engine.system)
    assert engine.is_served(issue) and engine.refs(alice, "repo") == {MAIN: commit}


def test_a_setting_that_keeps_data_holds_until_it_is_given_again(start, alice):
    engine = start(ignore_deletions=True, feed_days=400)
    engine.host(alice, "repo")
    engine.publish(issue := alice.issue(alice, "repo"), alice.delete(issue))
    feed = whole_feed(engine.data.root)

    engine.settings = Settings(data=engine.data.root, domain=HERE)
    engine.restart(down_for=40 * DAY)
    engine.ask(RunUpkeep())
    assert engine.is_served(issue) and whole_feed(engine.data.root) == feed


def test_a_held_pull_request_returns_with_the_second_repository_that_it_names(engine, alice, bob):
    engine.host(alice, "repo")
    request = bob.pull_request(alice, "repo", "1" * 40, tags=[("a", bob.coordinate("fork"))])
    engine.publish(request)
    engine.publish(alice.event(5, ("a", alice.coordinate("repo"))))
    assert not engine.is_held(request)
    engine.host(bob, "fork")
    assert engine.is_held(request)


def test_a_copy_that_has_become_a_project_of_its_own_outlasts_its_original(
    engine, alice, bob, carol
):
    tip = engine.host(alice, "repo", maintainers=[carol])
    engine.publish(listing_us(bob, "repo", maintainers=[alice]))
    engine.publish(listing_us(bob, "repo"))
    assert engine.refs(bob, "repo") == {MAIN: tip}
    engine.publish(alice.event(5, ("a", alice.coordinate("repo"))))
    assert engine.refs(bob, "repo") == {MAIN: tip}


def test_a_backup_has_the_settings(tmp_path):
    (config := tmp_path / "settings.toml").write_text(f'deny-authors = ["{Author().npub}"]')
    with serving(tmp_path / "data", config=config):
        run(tmp_path / "data", "backup", tmp_path / "copy")
    kept = tmp_path / "copy/served-with.toml"
    assert kept.read_text() == config.read_text() and kept.stat().st_mode & 0o077 == 0


def test_purging_a_namesake_leaves_shared_packs_shared(hosted, server, tmp_path):
    hosted.work.commit(os.urandom(200_000), "large")
    server.push(hosted.owner, hosted.name, hosted.work)
    join(hosted, Author())
    stranger = Hosted(server, Work(tmp_path / "other"), hosted.name)
    hosted.run("purge", stranger.target, "--yes")
    packs = server.data.glob(f"git/*/{hosted.name}.git/objects/pack/*.pack")
    assert (
        200_000 < sum({(s := pack.stat()).st_ino: s.st_size for pack in packs}.values()) < 300_000
    )


def cut_short(data, event):
    row = "SELECT seq FROM events WHERE id = ?"
    cut = f"UPDATE bodies SET json = substr(json, 1, 50) WHERE seq = ({row})"
    sql(data, cut, bytes.fromhex(event.id))


@pytest.mark.parametrize("name", ["request", "announcement"])
def test_a_hidden_row_that_is_damaged_stops_no_takedown(tmp_path, name):
    with serving(data := tmp_path / "data") as server:
        hosted = Hosted(server, Work(tmp_path / "work"), "demo")
        hosted.run("ban", hosted.target)
    cut_short(data, damaged := getattr(hosted, name))
    assert damaged.id in run(data, "verify", status=1).out
    run(data, "ban", hosted.guest.npub)
    run(data, "unban", hosted.target)
    run(data, "unban", hosted.guest.npub)
    run(data, "purge", hosted.target, "--yes")
    assert not problems(data) and not holders(data, hosted.tip, *(e.sig for e in hosted.events))


def test_an_expired_row_that_is_damaged_stops_no_tidying(engine, alice, caplog):
    engine.host(alice, "repo")
    requests = [alice.pull_request(alice, "repo", digit * 40) for digit in "ab"]
    engine.publish(*requests)
    engine.advance(DAY)
    cut_short(engine.data.root, requests[0])
    engine.advance(8 * DAY)
    assert sql(engine.data.root, "SELECT * FROM events WHERE kind = 1618") == []
    assert "is damaged; run `purgatorio verify`" in caplog.text


def test_what_is_withdrawn_is_erased_in_the_end_unless_its_owner_still_wants_it(engine, alice, bob):
    issues = {name: alice.issue(alice, name) for name in ("deleted", "private")}
    for name, issue in issues.items():
        engine.host(alice, name, maintainers=[bob])
        engine.publish(issue)
    engine.publish(alice.event(5, ("a", alice.coordinate("deleted"))))
    engine.publish(listing_us(bob, "private", maintainers=[alice], tags=[("private", "true")]))
    assert not any(map(engine.is_served, issues.values()))

    engine.restart(down_for=91 * DAY)
    engine.ask(RunUpkeep())
    engine.publish(*(listing_us(alice, name) for name in issues))
    assert [name for name, issue in issues.items() if engine.is_served(issue)] == ["private"]
    assert engine.refs(alice, "private") and not engine.refs(alice, "deleted")


def test_a_merged_patch_is_not_named_just_because_a_namesake_lacks_its_commit(engine, alice, bob):
    first = engine.host(alice, "repo")
    engine.publish(alice.event(1617, ("a", alice.coordinate("repo")), ("commit", first)))
    advance(engine, alice, engine.fetcher.commit("second", first))
    target = f"{alice.npub}/repo"
    assert purging.purge(engine.system, target, True, False, "a test").patches == []
    engine.publish(listing_us(bob, "repo"))
    advance(engine, bob, engine.fetcher.commit("unrelated"))
    assert purging.purge(engine.system, target, True, False, "a test").patches == []


@pytest.mark.parametrize("has_lead_pushed", [False, True])
def test_purging_a_new_lead_leaves_the_founders_repository(engine, alice, bob, has_lead_pushed):
    founded = [("M", alice.pubkey), ("m", bob.pubkey)]
    handed_over = [("M", bob.pubkey), ("m", alice.pubkey)]
    tip = engine.host(alice, "repo", tags=founded)
    engine.advance(60)
    engine.publish(listing_us(bob, "repo", tags=founded))
    engine.publish(listing_us(bob, "repo", tags=handed_over))
    engine.publish(listing_us(alice, "repo", tags=handed_over))
    if has_lead_pushed:
        advance(engine, bob, tip := engine.fetcher.commit("more", tip))
    engine.publish(listing_us(bob, "repo", tags=[("M", bob.pubkey)]))
    assert engine.refs(alice, "repo") == {MAIN: tip}
    purging.purge(engine.system, bob.npub, False, True, "a test")
    assert engine.repository(alice, "repo").exists()
    assert engine.repository(alice, "repo").present([tip])


def test_a_copy_that_is_announced_anew_keeps_its_owners_own_commits(engine, alice, bob):
    lead = [("M", alice.pubkey)]
    engine.host(alice, "repo", tags=lead)
    engine.publish(listing_us(bob, "repo"))
    advance(engine, bob, own := engine.fetcher.commit("never in the original"))
    engine.publish(listing_us(bob, "repo", tags=[*lead, ("m", bob.pubkey)]))
    engine.publish(alice.event(5, ("a", alice.coordinate("repo"))))
    assert not engine.repository(bob, "repo").exists()
    engine.publish(listing_us(bob, "repo"))
    assert engine.refs(bob, "repo") == {MAIN: own}


def test_a_dropped_maintainer_who_announces_anew_keeps_what_they_signed(engine, alice, bob):
    lead, both = [("M", alice.pubkey)], [("M", alice.pubkey), ("m", bob.pubkey)]
    first = engine.host(alice, "repo", tags=both)
    engine.publish(listing_us(bob, "repo", tags=both))
    advance(engine, bob, own := engine.fetcher.commit("also in the original", first))
    engine.publish(listing_us(alice, "repo", tags=lead))
    engine.publish(alice.event(5, ("a", alice.coordinate("repo"))))
    engine.publish(listing_us(bob, "repo"))
    assert engine.refs(bob, "repo") == {MAIN: own}


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_copy_that_is_announced_anew_keeps_what_was_proposed_to_it(
    engine, alice, bob, carol, is_merged
):
    tip = engine.host(alice, "repo", maintainers=[carol])
    engine.publish(listing_us(bob, "repo", maintainers=[alice]))
    commit = engine.fetcher.commit("proposal", tip)
    engine.publish(request := Author().pull_request(bob, "repo", commit))
    engine.push(bob, "repo", {f"refs/nostr/{request.id}": commit})
    if is_merged:
        advance(engine, alice, commit)
    engine.publish(alice.event(5, ("a", alice.coordinate("repo"))))
    engine.publish(listing_us(bob, "repo", maintainers=[alice]))
    engine.publish(listing_us(alice, "repo", maintainers=[carol]))
    assert engine.is_served(request) and engine.repository(bob, "repo").present([commit])


def test_a_mirrored_copy_that_is_announced_anew_outlives_its_original(engine, alice, bob, carol):
    url, elsewhere = "https://a.example/x.git", "https://b.example/x.git"
    engine.fetcher.offer(url, tip := engine.fetcher.commit("x"))
    engine.submit(alice.announce("repo", url, maintainers=[carol]), alice.state("repo", tip))
    engine.advance(5)
    engine.submit(copy := bob.announce("repo", elsewhere, maintainers=[alice]))
    engine.submit(alice.event(5, ("a", alice.coordinate("repo"))))
    assert engine.refs(bob, "repo") == {MAIN: tip}
    engine.submit(bob.delete(copy))
    engine.submit(bob.announce("repo", elsewhere, maintainers=[alice]))
    assert engine.repository(bob, "repo").present([tip])


def test_a_patch_whose_file_survives_the_rewrite_is_not_named(engine, alice, bob):
    commit, repo = engine.fetcher.commit, ("a", alice.coordinate("repo"))
    clean = engine.host(alice, "repo")
    advance(engine, alice, commit("applied", commit("secret", clean)))
    applied, secret = (Blob.from_string(text).id.decode()[:7] for text in (b"applied", b"secret"))
    innocent, adding, removing = (
        bob.event(1617, repo, content=f"index {old}..{new}\n")
        for old, new in (("0" * 7, applied), ("0" * 7, secret), (secret, applied))
    )
    engine.publish(innocent, adding, removing)
    advance(engine, alice, commit("applied", clean))
    purged = purging.purge(engine.system, f"{alice.npub}/repo", True, False, "a test")
    assert purged.patches == sorted([adding.id, removing.id])
