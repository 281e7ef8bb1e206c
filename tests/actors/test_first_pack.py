"""A repository from a file or a peer is made once, with its first pack."""

import logging

import pytest

from purgatorio import Cancel, FetchOutcome, Origin, RepoAddress, SubmitEvent
from purgatorio.actors.holding.rounds import MAX_IDLE_FAMILIES
from purgatorio.admin.backup import back_up
from purgatorio.admin.purge import purge
from purgatorio.admin.verify import audit
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import Quarantine
from purgatorio.messages.base import JobId
from purgatorio.messages.repositories import PublishFetch
from purgatorio.messages.requests import Realign, RunUpkeep, SubmitEvents
from purgatorio.store.inspection import dirty_repositories
from tests.actors.conftest import listing_us

URL = "https://a.example/repo.git"


def send(engine, alice, announcement=None, origin=Origin.FILE):
    commit = engine.fetcher.commit("repo")
    events = announcement or alice.announce("repo", URL), alice.state("repo", commit)
    engine.ask(SubmitEvents([SubmitEvent(event, origin) for event in events]))
    return commit


def is_marked(engine):
    with engine.system.reading() as database:
        return bool(dirty_repositories(database))


@pytest.mark.parametrize("origin", [Origin.FILE, Origin.PEER])
def test_it_appears_with_its_pack(start, alice, origin):
    engine = start(archive_all=True)
    commit = send(engine, alice, origin=origin)
    assert not engine.repository(alice, "repo").exists()
    engine.fetcher.offer(URL, commit)
    engine.advance(1)
    assert engine.refs(alice, "repo") == {"refs/heads/main": commit}
    assert not is_marked(engine)
    files = {"HEAD", "config", "git-daemon-export-ok", "objects", "packed-refs", "refs"}
    assert {file.name for file in engine.repository(alice, "repo").path.iterdir()} == files


@pytest.mark.parametrize(("origin", "exists"), [(Origin.PEER, False), (Origin.CLIENT, True)])
def test_it_waits_for_a_later_state_unless_a_client_sends_that(start, alice, origin, exists):
    engine = start(archive_all=True)
    engine.submit(alice.announce("repo", URL), origin=Origin.PEER)
    assert not engine.repository(alice, "repo").exists()
    engine.submit(alice.state("repo", engine.fetcher.commit("repo")), origin=origin)
    assert engine.repository(alice, "repo").exists() == exists != is_marked(engine)


def test_one_that_a_client_may_push_to_is_made_at_once(start, alice, bob):
    engine = start(archive_all=True)
    send(engine, alice, origin=Origin.CLIENT)
    send(engine, bob, listing_us(bob, "repo"), Origin.PEER)
    assert engine.repository(alice, "repo").exists() and engine.repository(bob, "repo").exists()


@pytest.mark.parametrize("then", ["a minute", "a restart", "a push"])
def test_it_is_made_empty_if_no_pack_comes(engine, alice, then):
    commit = send(engine, alice)
    if then == "a minute":
        engine.advance(60)
    elif then == "a restart":
        engine.restart()
    else:
        engine.begin_push(RepoAddress(alice.pubkey, "repo"), {"refs/heads/main": commit})
    assert engine.repository(alice, "repo").exists() and not is_marked(engine)


def test_it_waits_no_longer_than_a_minute_even_if_its_family_has_left_memory(start, alice):
    engine = start(archive_all=True)
    engine.submit(alice.announce("repo", URL), origin=Origin.PEER)
    for number in range(MAX_IDLE_FAMILIES):
        engine.system.ask(Realign(f"other-{number}"))
    assert "repo" not in engine.core.holding.rounds.families
    engine.advance(60)
    assert engine.repository(alice, "repo").exists() and not is_marked(engine)


def test_a_late_pack_does_not_bring_back_one_that_was_deleted(engine, alice):
    announcement = alice.announce("repo", URL)
    commit = send(engine, alice, announcement)
    repo = RepoAddress(alice.pubkey, "repo")
    quarantine = Quarantine(engine.system.settings, repo)
    quarantine.receive([engine.fetcher.pack(commit)], Cancel())
    engine.submit(alice.delete(announcement))
    late = PublishFetch(JobId(0, "repo", "a.example"), FetchOutcome(), 0, quarantine)
    engine.core.wiring.repository("repo").tell(late)
    engine.advance(1)
    assert not engine.repository(alice, "repo").exists()


def test_a_backup_a_check_and_upkeep_find_no_fault_while_it_waits(engine, alice, tmp_path, caplog):
    commit = send(engine, alice)
    assert not audit(engine.data).differences
    assert not back_up(engine.data, backup := DataDirectory(tmp_path / "backup")).damaged
    assert not audit(backup).differences
    engine.ask(RunUpkeep())
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    engine.fetcher.offer(URL, commit)
    engine.advance(60)
    assert engine.refs(alice, "repo") == {"refs/heads/main": commit}


def test_one_that_is_purged_while_it_waits_is_never_made(engine, alice):
    engine.fetcher.offer(URL, send(engine, alice))
    purge(engine.system, alice.npub, unreachable=False, really=True, who="a test")
    engine.advance(120)
    assert not engine.data.everywhere() and not is_marked(engine)


def test_siblings_that_wait_together_are_made_by_one_pack(engine, alice, bob):
    commit = engine.fetcher.commit("repo")
    engine.fetcher.offer(URL, commit)
    events = (
        alice.announce("repo", URL, maintainers=[bob]),
        bob.announce("repo", URL, maintainers=[alice]),
        alice.state("repo", commit),
    )
    engine.ask(SubmitEvents([SubmitEvent(event, Origin.FILE) for event in events]))
    assert not engine.data.everywhere()
    engine.advance(1)
    assert engine.refs(alice, "repo") == engine.refs(bob, "repo") == {"refs/heads/main": commit}
    assert len(engine.urls()) == 1 and not is_marked(engine)


def test_further_events_do_not_put_off_its_making(start, alice):
    engine = start(archive_all=True)
    send(engine, alice, origin=Origin.PEER)
    engine.advance(59)
    engine.submit(alice.state("repo", engine.fetcher.commit("next")), origin=Origin.PEER)
    engine.advance(1)
    assert engine.repository(alice, "repo").exists() and not is_marked(engine)
