"""Nothing that a calling program does can stall or kill the engine, and its mistakes are named."""

import threading

import pytest

import purgatorio
from purgatorio import (
    CountHeld,
    EnqueueSync,
    Explain,
    FellBehind,
    FetchOutcome,
    GetQueue,
    HoldEvent,
    PurgatorioError,
    Released,
    RemoveFromQueue,
    Settings,
    Stopped,
    SubmitEvent,
)
from purgatorio.messages.requests import AwaitIdle, HuntNow
from purgatorio.testing import ScriptedFetcher

A = "https://a.example/repo.git"


def hunt(system, alice):
    for event in (alice.announce("repo", A), alice.state("repo", "1" * 40)):
        system.ask(HoldEvent(event))
    system.ask(HuntNow("repo"))


def test_a_callback_may_block_and_ask_again(tmp_path, alice):
    fetcher, answered = ScriptedFetcher(), threading.Event()
    fetcher.block(A)
    with purgatorio.start(Settings(data=tmp_path), fetcher=fetcher) as system:
        hunt(system, alice)
        idle = system.ask_later(AwaitIdle())
        idle.add_done_callback(lambda _: system.ask(CountHeld(), 20) and answered.set())
        system.ask(RemoveFromQueue("repo"))
        assert answered.wait(10)


def test_a_fetch_that_is_slow_to_cancel_stalls_nobody(tmp_path, alice):
    began, interrupted, over = threading.Event(), threading.Event(), threading.Event()

    class Stubborn:
        def fetch(self, request, transfer):
            with transfer.cancel.interrupting(lambda: interrupted.set() or over.wait(30)):
                began.set()
                over.wait(30)
            return FetchOutcome()

    with purgatorio.start(Settings(data=tmp_path), fetcher=Stubborn()) as system:
        try:
            hunt(system, alice)
            assert began.wait(10)
            system.tell(RemoveFromQueue("repo"))
            assert interrupted.wait(10)
            assert system.ask(CountHeld(), 10).states == 1
        finally:
            over.set()


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        (lambda system: system.subscribe([Released]), "expected classes"),
        (lambda system: system.subscribe(backlog=-1), "backlog must be"),
        (lambda system: system.ask(Explain(limit=-1)), "limit must be"),
        (lambda system: system.ask(GetQueue("all")), "limit must be"),
        (lambda system: system.tell(SubmitEvent({"kind": 1})), "event must be of type Event"),
        (lambda system: system.tell(EnqueueSync("repo", float("nan"))), "delay must be"),
        (lambda system: system.ask_later(EnqueueSync(None)), "identifier must be"),
        (lambda system: system.ask(CountHeld), "expected a message"),
    ],
)
def test_a_wrong_argument_fails_in_the_caller(engine, alice, mistake, told):
    with pytest.raises(PurgatorioError, match=told):
        mistake(engine.system)
    engine.host(alice, "repo")
    assert len(engine.told(Released)) == 2


def test_every_tell_to_a_stopped_system_raises(tmp_path):
    with purgatorio.start(Settings(data=tmp_path)) as system:
        pass
    for _ in range(300):
        with pytest.raises(Stopped):
            system.tell(CountHeld())


def test_drain_gives_what_came_before_the_subscriber_fell_behind(engine, alice):
    engine.host(alice, "repo")
    slow = engine.system.subscribe(Released, backlog=1)
    issues = [alice.issue(alice, "repo") for _ in range(5)]
    engine.publish(*issues)
    assert [notice.event for notice in slow.drain()] == issues[:2]
    with pytest.raises(FellBehind):
        slow.drain()
