"""Nothing that a calling program does can stall or kill the engine, and its mistakes are named."""

import asyncio
import subprocess
import sys
import threading
from fractions import Fraction

import pytest

import purgatorio
from purgatorio import (
    CountHeld,
    Directory,
    EnqueueSync,
    Explain,
    FellBehind,
    FetchOutcome,
    FetchResult,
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
from purgatorio.testing import FrozenSystem, ScriptedFetcher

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
        (lambda system: system.subscribe(HoldEvent), "expected classes of notices"),
        (lambda system: purgatorio.start("data"), "settings must be"),
        (lambda system: purgatorio.start(system.settings, fetcher=print), "fetcher must have"),
        (lambda system: purgatorio.receive_pack(system, "repo", b""), "of type RepoAddress"),
        (lambda system: Directory(system.settings.data).repository("repo"), "of type RepoAddress"),
        (lambda system: FrozenSystem(system.settings).ask(CountHeld()), "with FrozenSystem"),
        (lambda _: ScriptedFetcher().offer(A, "first verse"), "expected an id"),
        (lambda _: ScriptedFetcher().script(A, FetchResult.FAILED), "of type FetchOutcome"),
        (lambda system: system.subscribe(backlog=-1), "backlog must be"),
        (lambda system: system.ask(Explain(limit=-1)), "limit must be"),
        (lambda system: system.ask(GetQueue("all")), "limit must be"),
        (lambda system: system.tell(SubmitEvent({"kind": 1})), "event must be of type Event"),
        (lambda system: system.tell(EnqueueSync("repo", float("nan"))), "delay must be"),
        (lambda system: system.ask_later(EnqueueSync(None)), "identifier must be"),
        (lambda system: system.tell(EnqueueSync("\udcff")), "identifier must be valid Unicode"),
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


def test_a_blocked_callback_holds_up_no_asyncio_caller(tmp_path, alice):
    fetcher, over = ScriptedFetcher(), threading.Event()
    fetcher.block(A)

    async def wait_beside_it(system):
        idle = asyncio.create_task(system.ask_async(AwaitIdle(), 10))
        await asyncio.sleep(0)
        system.tell(RemoveFromQueue("repo"))
        await idle

    with purgatorio.start(Settings(data=tmp_path), fetcher=fetcher) as system:
        hunt(system, alice)
        system.ask_later(AwaitIdle()).add_done_callback(lambda _: over.wait(30))
        try:
            asyncio.run(wait_beside_it(system))
        finally:
            over.set()


STOPS_AT_EXIT = """
import atexit, sys, threading
from pathlib import Path
import purgatorio

began, interrupted = threading.Event(), threading.Event()

class Waiting:
    def fetch(self, request, transfer):
        with transfer.cancel.interrupting(interrupted.set):
            began.set()
            interrupted.wait(60)
        return purgatorio.FetchOutcome()

system = purgatorio.start(purgatorio.Settings(data=Path(sys.argv[1])), fetcher=Waiting())
atexit.register(lambda: print(system.stop() or interrupted.wait(5)))
for text in sys.argv[2:]:
    system.ask(purgatorio.HoldEvent(purgatorio.Event.from_json(text), 0))
began.wait(30)
"""


def test_a_stop_at_exit_still_cancels_fetches(tmp_path, alice):
    events = [e.to_json() for e in (alice.announce("repo", A), alice.state("repo", "1" * 40))]
    command = [sys.executable, "-c", STOPS_AT_EXIT, tmp_path, *events]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (ended.stdout, ended.stderr) == ("True\n", "")


def test_any_real_number_is_a_delay(engine):
    engine.ask(EnqueueSync("repo", Fraction(1, 2)))
    assert engine.entry("repo").due_in == 0.5


def test_a_setting_that_the_library_would_ignore_is_refused(tmp_path):
    settings = Settings(data=tmp_path / "data", webhooks=("https://ci.example",), log_level="debug")
    with pytest.raises(purgatorio.SettingsError, match=r"log_level: .*\nwebhooks: only"):
        purgatorio.start(settings)
    assert not settings.data.exists()
    purgatorio.start(Settings(data=tmp_path, domain="here.example", sync=False)).stop()


def test_the_directory_remembers_that_a_program_made_it_private(tmp_path):
    purgatorio.start(Settings(data=tmp_path, private=True)).stop()
    with purgatorio.start(Settings(data=tmp_path)) as system:
        assert system.settings.private
