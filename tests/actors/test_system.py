"""Starting, stopping, subscribing, and what happens when things break."""

import asyncio
import os
import sqlite3
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import pykka
import pytest

import purgatorio
from purgatorio import (
    CountHeld,
    DirectoryInUse,
    EnqueueSync,
    Explain,
    FellBehind,
    GetQueueSize,
    Held,
    HuntEnded,
    Origin,
    PurgatorioError,
    Released,
    Request,
    Settings,
    Standing,
    Stopped,
    SubmitEvent,
)
from purgatorio.actors.flows import Flows
from purgatorio.messages.base import Done, Failure
from purgatorio.messages.packer import DeleteWithdrawn
from purgatorio.messages.requests import Realign
from purgatorio.nostr.nip34.policy import ProfileTerms
from purgatorio.store.database import open_for_writing
from purgatorio.store.writer import Writer
from purgatorio.testing import ScriptedFetcher
from tests.actors.conftest import listing_us, unwritable
from tests.support.server import wait_for

A = "https://a.example/repo.git"


@contextmanager
def failing_inserts(engine):
    with closing(sqlite3.connect(engine.data.database, isolation_level=None)) as database:
        rows = database.execute("SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE%'")
        tables = [name for (name,) in rows if not name.startswith("sqlite_")]
        fails = "BEGIN SELECT * FROM lost; END"
        for table in tables:
            database.execute(f"CREATE TRIGGER no_{table} BEFORE INSERT ON {table} {fails}")
        yield
        for table in tables:
            database.execute(f"DROP TRIGGER no_{table}")


@contextmanager
def stalled_disk(repository):
    """Its HEAD is a pipe. Yields a call that returns once a reader is stuck there."""
    head, spare = repository.path / "HEAD", repository.path / "HEAD.spare"
    head.rename(spare)
    os.mkfifo(head)
    with ExitStack() as stack:
        try:
            yield lambda: stack.enter_context(head.open("wb")).write(spare.read_bytes())
        finally:
            spare.rename(head)


def test_time_is_frozen_inside_actors(engine, alice):
    engine.want(alice, "repo", A)
    engine.advance(0.5)
    assert engine.fetcher.calls[0].at == time.time() == 1893456000.5


def test_a_jump_of_the_wall_clock_moves_no_deadline(engine, alice, monkeypatch):
    state, _ = engine.want(alice, "repo", A)
    frozen = time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: frozen() + 10**6)
        engine.advance(0.4)
        assert (engine.is_held(state), engine.urls()) == (True, [])


def test_asyncio_producers_and_subscribers(tmp_path, alice):
    fetcher = ScriptedFetcher()
    commit = fetcher.commit("one")
    fetcher.offer(A, commit)
    events = [alice.announce("repo", A), alice.state("repo", commit)]

    async def mirror(system):
        with system.subscribe(Released, HuntEnded) as notices:
            for event in events:
                receipt = await system.ask_async(SubmitEvent(event, Origin.FILE))
                assert receipt.standing is Standing.HELD
            return [await anext(notices) for _ in range(3)]

    with purgatorio.start(Settings(data=tmp_path), fetcher=fetcher) as system:
        *released, ended = asyncio.run(mirror(system))
    assert [notice.event for notice in released] == events
    assert ended == HuntEnded("repo", complete=True)


def test_threads_that_outrun_the_actors_are_made_to_wait(tmp_path):
    depths = []

    def produce(system, number):
        for n in range(1500):
            system.tell(EnqueueSync(f"{number}-{n}"))
            depths.append(system.actors()[0].inbox)

    with purgatorio.start(Settings(data=tmp_path)) as system:
        threads = [threading.Thread(target=produce, args=(system, n)) for n in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert system.ask(GetQueueSize()) == 3000
    assert max(depths) < 800


def test_a_subscriber_that_stops_reading_is_cut_off_alone(engine, alice):
    slow = engine.system.subscribe(Held, backlog=2)
    engine.submit(*(alice.announce(f"repo{n}", A) for n in range(6)))
    with pytest.raises(FellBehind):
        list(slow)
    assert len(engine.told(Held)) == 6


def test_a_failing_handler_costs_only_its_message(engine, expect_traceback):
    class Unknown(Request):
        pass

    engine.system.tell(Unknown())
    with pytest.raises(AssertionError, match="unreachable"):
        engine.ask(Unknown())
    assert engine.ask(CountHeld()).events == 0


def test_something_that_is_no_message_is_refused_at_the_door(engine, alice):
    with pytest.raises(TypeError, match="SubmitEvent"):
        engine.system.tell(alice.announce("repo"))


def test_stopping_cancels_fetches_ends_every_actor_and_answers_everyone(tmp_path, alice):
    before = set(pykka.ActorRegistry.get_all())
    fetcher = ScriptedFetcher()
    fetcher.block(A)
    with purgatorio.start(Settings(data=tmp_path), fetcher=fetcher) as system:
        notices = system.subscribe(purgatorio.FetchBegan)
        for event in (alice.announce("repo", A), alice.state("repo", "1" * 40)):
            system.tell(SubmitEvent(event, Origin.FILE))
        notices.get(30)
        waiting = system.ask_later(purgatorio.AwaitIdle())
        actors = set(pykka.ActorRegistry.get_all()) - before

    assert all(actor.actor_stopped.wait(30) for actor in actors)
    assert isinstance(waiting.exception(30), Stopped)
    assert list(notices) == []
    with pytest.raises(Stopped):
        system.ask(CountHeld())
    with purgatorio.start(Settings(data=tmp_path), fetcher=fetcher) as system:
        assert system.ask(CountHeld()).events == 2


def test_the_death_of_an_owner_stops_the_system_and_tells_its_owner(tmp_path):
    others = set(pykka.ActorRegistry.get_all())
    system = purgatorio.start(Settings(data=tmp_path))
    (store,) = set(pykka.ActorRegistry.get_by_class_name("StoreActor")) - others
    store.stop()
    with pytest.raises(Stopped, match="StoreActor died"), system:
        system.stopped.exception(30)
    with purgatorio.start(Settings(data=tmp_path)) as again:
        assert again.ask(GetQueueSize()) == 0


def test_a_second_writer_is_told_so(tmp_path):
    with purgatorio.start(Settings(data=tmp_path)), pytest.raises(DirectoryInUse):
        purgatorio.start(Settings(data=tmp_path))


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "events.sqlite").write_text("not a database, but long enough to look at" * 10)
    with pytest.raises(PurgatorioError, match=r"events\.sqlite"):
        purgatorio.start(Settings(data=tmp_path))


def test_a_failing_store_is_reported_and_caught_up_with(engine, alice):
    announcement = listing_us(alice, "repo")
    with failing_inserts(engine):
        for _ in range(2):
            receipt = engine.publish(announcement)
            assert receipt.message == "error: could not store it: no such table: main.lost"
    engine.advance(5)
    engine.restart()
    assert engine.publish(announcement).message == "duplicate: in purgatory"


def test_a_failed_deletion_is_tried_again(engine, alice):
    engine.publish(listing_us(alice, "repo"))
    scratch = engine.data.root / "tmp"  # A repository is moved there before it is deleted.
    aside = scratch.rename(engine.data.root / "aside")
    engine.advance(1810)
    assert engine.repository(alice, "repo").exists()
    aside.rename(scratch)
    engine.advance(5)
    assert not engine.repository(alice, "repo").exists()


def test_a_stop_between_event_and_refs_is_mended_at_start_up(engine, alice):
    commit = engine.host(alice, "repo")
    state = alice.state("repo", {"refs/heads/other": commit})
    repository = engine.repository(alice, "repo")
    with unwritable(repository.path / "packed-refs"):
        assert not engine.publish(state).accepted
        assert not engine.is_served(state)
        engine.system.stop()
    debris = [repository.path / "packed-refs.lock", repository.pack_directory / "tmp_pack_x"]
    debris.append(engine.data.scratch() / "pack")
    for path in debris:
        path.touch()

    engine.restart()

    assert engine.is_served(state)
    assert repository.refs() == {"refs/heads/other": commit}
    assert not any(path.exists() for path in debris)


def test_a_stop_between_a_deletion_and_its_effect_is_mended_at_start_up(engine, alice):
    engine.host(alice, "repo")
    engine.system.stop()
    with closing(open_for_writing(engine.data.database)) as database:
        deletion = alice.event(5, ("a", alice.coordinate("repo")))
        Writer(database, Settings()).admit(deletion, Origin.CLIENT, ProfileTerms())
    engine.restart()
    assert not engine.repository(alice, "repo").exists()


def test_below_the_floor_on_free_space_only_deletions_get_in(start, alice, bob):
    engine = start()
    engine.publish(announcement := listing_us(alice, "repo"))
    engine.settings = replace(engine.settings, min_free_bytes=1 << 60)
    engine.restart()
    assert "disk is full" in engine.publish(listing_us(alice, "other")).message
    assert "disk is full" in engine.publish(bob.delete(announcement)).message
    assert engine.publish(alice.delete(announcement)).accepted


def test_the_directory_stays_locked_while_a_writer_outlasts_the_stop(tmp_path, alice):
    def can_start():
        with suppress(DirectoryInUse), purgatorio.start(Settings(data=tmp_path)):
            return True

    system = purgatorio.start(Settings(data=tmp_path))
    system.ask(SubmitEvent(alice.announce("repo"), Origin.FILE))
    (repository,) = purgatorio.Directory(tmp_path).repositories()
    with stalled_disk(repository) as until_stuck:
        system.tell(SubmitEvent(alice.state("repo", {}), Origin.FILE))
        until_stuck()
        system.stop()
        assert not can_start()
    wait_for(can_start)


def test_explain_works_while_an_incomplete_repository_goes(engine, alice, bob):
    engine.host(alice, "repo")
    held = listing_us(bob, "repo")
    engine.publish(held)
    for file in engine.repository(alice, "repo").pack_directory.iterdir():
        file.unlink()
    engine.ask(Realign("repo"))
    commit = engine.host(alice, "verse")  # It shares its actor with the other.
    assert len({one.receiver for one in engine.messages if one.name == "Align"}) == 1
    with stalled_disk(engine.repository(alice, "verse")) as until_stuck:
        engine.system.tell(SubmitEvent(alice.state("verse", {"refs/heads/other": commit})))
        until_stuck()
        with engine.system.trace() as messages:
            engine.system.tell(SubmitEvent(alice.event(5, ("a", alice.coordinate("repo")))))
            next(one for one in messages if one.receiver.startswith("RepositoryActor"))
        assert [one.id for one in engine.system.ask(Explain())] == [held.id]


def test_what_is_cleared_as_it_arrives_is_not_acknowledged(engine, alice, bob):
    commit, system = engine.host(alice, "repo"), engine.system
    events = bob.pull_request(alice, "repo", "1" * 40), alice.state("repo", "1" * 40)
    with stalled_disk(engine.repository(alice, "repo")) as until_stuck:
        system.tell(SubmitEvent(bob.pull_request(alice, "repo", commit)))
        until_stuck()
        receipts = [system.ask_later(SubmitEvent(event)) for event in events]
        system.tell(purgatorio.ClearAll())
        system.ask(CountHeld())  # By now all three wait for the same round.
    assert [receipt.result(30).standing for receipt in receipts] == [Standing.REFUSED] * 2


def test_a_failed_write_that_nobody_waits_for_is_logged_but_not_at_each_repeat(
    engine, alice, caplog
):
    with failing_inserts(engine):
        for _ in range(5):
            engine.system.tell(SubmitEvent(alice.issue(alice, "unknown")))
        engine.settle()
    assert caplog.messages == ["could not store it: no such table: main.lost"]


def test_a_failed_request_that_no_flow_waits_for_is_logged_once(caplog):
    calls = []
    flows = Flows(calls.append)
    for cause in ("Permission denied", "No space") * 3:
        flows.ask(DeleteWithdrawn(at=0.0))
        flows.done(Done(calls[-1].token, Failure(cause)))
    assert caplog.messages == ["Permission denied", "No space"]
