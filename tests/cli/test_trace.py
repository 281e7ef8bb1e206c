"""`trace`, and `status` about the actors, beside a program's own system and beside `import`."""

import json
import re
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import pytest

import purgatorio
from purgatorio import (
    AwaitIdle,
    CountHeld,
    FetchOutcome,
    FetchResult,
    HasPendingEvents,
    HoldEvent,
    Settings,
)
from purgatorio.messages.base import Call
from purgatorio.messages.store import Read
from purgatorio.testing import ScriptedFetcher
from tests.admin.conftest import run
from tests.mirror.importing.old import OldDisk
from tests.support.cli import COMMAND, write_events
from tests.support.server import wait_for

A = "https://a.example/repo.git"
ODD = "a;b#c<i>%%"


@contextmanager
def tracing(data, *arguments):
    command = [*COMMAND, "trace", *arguments, "--data", data]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stderr.readline().startswith("Tracing")
            yield process
        finally:
            process.kill()


def test_each_form_shows_what_happened_until_the_engine_stops(tmp_path, alice):
    data, timeline, fetcher = tmp_path / "data", tmp_path / "timeline.json", ScriptedFetcher()
    commit = fetcher.commit("one")
    fetcher.offer(A, commit)
    fetcher.script(A, FetchOutcome(FetchResult.RATE_LIMITED, retry_after=1))
    first, second = alice.state("tool", commit), alice.state(ODD, commit)
    with purgatorio.start(Settings(data=data), fetcher=fetcher) as system, ExitStack() as commands:
        commands.enter_context(purgatorio.taking_commands(system))
        with (
            tracing(data, first.id) as lines,
            tracing(data, "--json", "A.example:443") as as_json,
            tracing(data, "--mermaid") as mermaid,
            tracing(data, "--timeline", timeline) as drawing,
        ):
            for state in (first, second):
                system.ask(HoldEvent(state, 0, [A]))
                system.ask(AwaitIdle())
            system.ask(HasPendingEvents("tool"))
            commands.close()
            processes = (lines, as_json, mermaid, drawing)
            text, objects, diagram, _ = (one.communicate(timeout=30)[0] for one in processes)
    assert [one.returncode for one in processes] == [0] * 4

    words = [line.split()[1:] for line in text.splitlines()]
    assert ["PoolActor", "->", "FetchWorker(1)", "Fetch", "tool", "at", "a.example"] in words
    assert ODD not in text

    objects = list(map(json.loads, objects.splitlines()))
    keys = ("at", "sender", "receiver", "name", "identifier", "domain")
    assert {(tuple(one), one["domain"]) for one in objects} == {(keys, "a.example")}
    freed = [one["identifier"] for one in objects if one["name"] == "CapacityFreed"]
    assert freed == ["tool", "tool", ODD]

    assert diagram.startswith("sequenceDiagram\n")
    assert "HasPendingEvents" in text and "HasPendingEvents" not in diagram
    assert ": TryFetch a#59;b#35;c#60;i#62;#37;#37;\n" in diagram

    events = json.loads(timeline.read_text())["traceEvents"]
    tracks = {one["tid"]: one["args"]["name"] for one in events if one["name"] == "thread_name"}
    spans = {(tracks[one["tid"]], one["name"]): one for one in events if one["ph"] == "X"}
    wait = spans["ThrottleActor(a.example)", "wait tool at a.example"]
    fetch = spans["FetchWorker(1)", "fetch tool at a.example"]
    assert 0 < wait["ts"] < wait["ts"] + wait["dur"] <= fetch["ts"]
    assert fetch["args"]["outcome"] == "had everything that was asked for"


def test_an_event_that_is_served_stands_for_its_identifier(tmp_path, alice):
    state = alice.state("tool", {})
    with purgatorio.start(Settings(data=tmp_path)) as system, purgatorio.taking_commands(system):
        for event in (alice.announce("tool"), state):
            system.ask(HoldEvent(event))
        system.ask(purgatorio.AwaitOutcome(state.id))
        with tracing(tmp_path, state.id) as trace:
            system.ask(HasPendingEvents("tool"))
            system.stop()
            assert "HasPendingEvents tool" in trace.communicate(timeout=30)[0]


def test_ctrl_c_ends_a_trace_with_its_diagram_and_the_engine_goes_on(tmp_path):
    with purgatorio.start(Settings(data=tmp_path)) as system, purgatorio.taking_commands(system):
        threads = threading.active_count()
        with tracing(tmp_path, "--mermaid", "nothing") as trace:
            trace.send_signal(signal.SIGINT)
            diagram, said = trace.communicate(timeout=30)
        assert diagram.startswith("sequenceDiagram") and "No message concerned nothing" in said
        assert trace.returncode == 0
        wait_for(lambda: threading.active_count() <= threads)
        assert system.ask(CountHeld()).events == 0


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["a/b/c"], "is not a target"),
        (["\udcff"], "not valid UTF-8"),
        (["--json", "--mermaid"], "choose one"),
        (["--timeline", "no/such/folder"], "cannot write no/such/folder"),
    ],
)
def test_a_mistake_is_named(tmp_path, arguments, told):
    with purgatorio.start(Settings(data=tmp_path)) as system, purgatorio.taking_commands(system):
        assert told in run(tmp_path, "trace", *arguments, status=2).err
    assert "nothing to trace" in run(tmp_path, "trace", status=2).err


def test_status_names_an_actor_that_is_stuck(tmp_path):
    over = threading.Event()
    with purgatorio.start(Settings(data=tmp_path)) as system, purgatorio.taking_commands(system):
        actors = run(tmp_path, "status", "--json").json["actors"]
        assert {"PurgatoryActor", "FetchWorker(16)"} < {one["name"] for one in actors}
        assert not any(one["stuck"] for one in actors)
        try:
            system._wiring.store.tell(Call(-1, Read(lambda _: over.wait(60))))
            system.tell(CountHeld())
            shown = run(tmp_path, "status").out
        finally:
            over.set()
    assert "Stuck: StoreActor has been handling Read for" in shown
    assert re.search(r"StoreActor +[1-9] +Read", shown)


def test_commands_reach_a_running_import(tmp_path, alice):
    data, old, state = tmp_path / "data", tmp_path / "old", alice.state("tool", "1" * 40)
    OldDisk(old).bare(f"{alice.npub}/tool.git")
    with socket.create_server(("127.0.0.1", 0)) as silent_host:
        url = f"http://127.0.0.1:{silent_host.getsockname()[1]}/tool.git"
        events = write_events(tmp_path / "events", [alice.announce("tool", url), state])
        arguments = [events, "--from", old, "--data", data, "--allow-private-hosts"]
        with subprocess.Popen([*COMMAND, "import", *arguments]) as importing:
            try:
                silent_host.settimeout(60)
                with silent_host.accept()[0], tracing(data, "tool") as trace:
                    assert run(data, "status", "--json").json["held"]["states"] == 1
                    assert url in run(data, "why", state.id).out
                    run(data, "retry", "tool")
                    importing.terminate()
                    assert "HuntNow" in trace.communicate(timeout=30)[0]
            finally:
                importing.kill()
