"""The tap on the actors' messages, and tests that freeze time."""

import logging
from datetime import UTC, datetime

import pytest
from freezegun import freeze_time

import purgatorio
from purgatorio import (
    AwaitIdle,
    ClearAll,
    CountHeld,
    FellBehind,
    FetchOutcome,
    FetchResult,
    GetQueueSize,
    HoldEvent,
    PurgatorioError,
    Released,
    Settings,
    SettingsError,
)
from purgatorio.testing import FrozenSystem, ScriptedFetcher, settle

A = "https://a.example/repo.git"


def test_a_trace_follows_an_event_from_arrival_to_release(engine, alice):
    with engine.system.trace() as trace:
        state, _ = engine.want(alice, "repo", A, offered=True)
        engine.advance(0.5)
    messages = list(trace)

    way = ("TryFetch", "Fetch", "CapacityFreed", "FetchFinished")
    fetch = [one for one in messages if one.name in way]
    assert [(one.sender, one.name, one.receiver) for one in fetch] == [
        ("PurgatoryActor", "TryFetch", "ThrottleActor(a.example)"),
        ("ThrottleActor(a.example)", "Fetch", "PoolActor"),
        ("PoolActor", "Fetch", "FetchWorker(1)"),
        ("FetchWorker(1)", "CapacityFreed", "ThrottleActor(a.example)"),
        (fetch[-1].sender, "FetchFinished", "PurgatoryActor"),
    ]
    assert {(one.identifier, one.domain, one.at) for one in fetch} == {
        ("repo", "a.example", 1893456000.5)
    }
    of_state = [one.name for one in messages if one.event == state.id]
    assert (of_state[0], of_state[-2:]) == ("SubmitEvent", ["Held", "Released"])
    assert engine.messages[-len(messages) :] == messages


def test_the_debug_log_has_a_line_for_each_message_and_nothing_private(engine, alice, caplog):
    caplog.set_level(logging.DEBUG, "purgatorio")
    url, before = "https://a.example/secret-token/repo.git", len(engine.messages)
    engine.fetcher.script(url, FetchOutcome(FetchResult.FAILED, "secret words of the host"))
    engine.want(alice, "repo", url)
    engine.submit(alice.issue(alice, "repo", content="secret"))
    engine.submit(alice.announce("secret" * 1000))
    engine.advance(1)

    messages = engine.messages[before:]
    assert sorted(caplog.messages) == sorted(map(str, messages))
    assert "PoolActor -> FetchWorker(1): Fetch repo at a.example" in caplog.messages
    assert "secret" not in repr(messages)


def test_a_listener_that_falls_behind_is_cut_off_alone(engine, alice):
    slow = engine.system.trace(backlog=5)
    state, _ = engine.want(alice, "repo", A, offered=True)
    engine.advance(1)
    assert len(slow.drain()) == 6
    with pytest.raises(FellBehind):
        slow.get()
    assert state.id in [one.event for one in engine.messages if one.name == "Released"]


def test_a_trace_ends_with_its_system(tmp_path):
    with purgatorio.start(Settings(data=tmp_path)) as system:
        trace = system.trace()
        system.ask(CountHeld())
    assert "CountHeld" in [one.name for one in trace]
    assert list(system.trace()) == []


def test_settle_runs_what_a_tick_has_made_due_in_each_system(tmp_path, alice):
    first, second = ScriptedFetcher(), ScriptedFetcher()
    first.block(A)
    with (
        freeze_time("2031-02-03") as clock,
        purgatorio.start(Settings(data=tmp_path / "1"), fetcher=first) as one,
        purgatorio.start(Settings(data=tmp_path / "2"), fetcher=second) as other,
    ):
        for system in (one, other):
            system.ask(HoldEvent(alice.state("repo", "1" * 40), 180, [A]))
        for seconds, counts in ((179.9, [0, 0]), (0.1, [1, 1]), (20, [1, 2])):
            clock.tick(seconds)
            settle(one)
            settle(other)
            assert [len(first.calls), len(second.calls)] == counts


def test_the_kit_takes_a_start_time(tmp_path):
    with FrozenSystem(Settings(data=tmp_path), start="2040-05-06") as kit:
        kit.advance(60)
        assert datetime.now(UTC).isoformat() == "2040-05-06T00:01:00+00:00"


def test_the_kit_shares_the_clock_of_a_freeze_around_it(tmp_path, alice):
    with freeze_time("2031-02-03") as clock, FrozenSystem(Settings(data=tmp_path)) as kit:
        kit.ask(HoldEvent(alice.state("repo", "1" * 40), 10, [A]))
        clock.tick(10)
        kit.settle()
        kit.advance(20)
        start = datetime(2031, 2, 3, tzinfo=UTC).timestamp()
        assert [call.at - start for call in kit.fetcher.calls] == [10, 30]


def test_a_second_kit_is_refused_while_the_first_runs(tmp_path):
    second = FrozenSystem(Settings(data=tmp_path / "2"))
    with FrozenSystem(Settings(data=tmp_path / "1")) as kit:
        with pytest.raises(PurgatorioError, match="one FrozenSystem at a time"), second:
            pass
        kit.advance(1)
    with second:
        assert second.ask(CountHeld()).events == 0


def test_a_fetch_that_hangs_in_another_system_does_not_end_settling_early(engine, alice):
    engine.fetcher.hang(A)
    engine.ask(HoldEvent(alice.state("hung", "1" * 40), 0, [A]))
    engine.ask(ClearAll())
    engine.restart()
    for number in range(10):
        commit, url = engine.fetcher.commit(str(number)), f"https://b.example/{number}"
        engine.fetcher.offer(url, commit)
        engine.ask(HoldEvent(alice.state(str(number), commit), 0, [url]))
        assert len(engine.told(Released)) == number + 1
    engine.fetcher.unblock(A)


def test_the_kit_refuses_the_settings_that_start_refuses(tmp_path):
    settings = Settings(data=tmp_path, webhooks=("https://ci.example",))
    with pytest.raises(SettingsError, match="webhooks"), FrozenSystem(settings):
        pass


def test_idleness_is_answered_before_the_retries_that_are_due(tmp_path, alice):
    with freeze_time() as clock, FrozenSystem(Settings(data=tmp_path)) as kit:
        for n in range(5):
            kit.ask(HoldEvent(alice.state(f"r{n}", "1" * 40), 0, [A]))
        clock.tick(20)
        idle = kit.system.ask_later(AwaitIdle())
        kit.system.ask(GetQueueSize())
        assert idle.done()
        kit.settle()
        assert len(kit.fetcher.calls) == 10
