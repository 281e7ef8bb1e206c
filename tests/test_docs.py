"""The examples in the docs run, and their links lead somewhere."""

import os
import re
import signal
import socket
import subprocess
import sys

import pytest

import purgatorio
from purgatorio import (
    FetchBegan,
    FetchEnded,
    FetchResult,
    HoldEvent,
    Origin,
    Released,
    RemoveFromQueue,
    Settings,
    SubmitEvent,
)
from purgatorio.cli.demo.host import GitHost
from purgatorio.testing import FrozenSystem
from tests.server.private.conftest import PrivateServer
from tests.support import cli
from tests.support.cli import ROOT
from tests.support.events import Author
from tests.support.git import Work


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def example(page, name):
    names = {}
    exec("".join(examples(page)), names)
    return names[name]


def test_the_readme_example_mirrors_a_repository(tmp_path):
    (program,) = examples("README.md")
    work, alice = Work(tmp_path / "work"), Author()
    with GitHost("127.0.0.2") as host:
        url = host.add("x", work.git_dir)
        events = [alice.announce("repo", url), alice.state("repo", work.commit("one"))]
        done = subprocess.run(
            [sys.executable, "-c", program.replace("hosts=False", "hosts=True")],
            input=b"not \xff JSON\n\n" + b"\n".join(event.to_json() for event in events),
            cwd=tmp_path,
            capture_output=True,
        )
    assert done.stdout.decode().splitlines()[2:] == [f"released {e.id}" for e in events], (
        done.stderr
    )


def test_the_readme_example_tells_parked_events_from_held_ones(tmp_path):
    (program,), alice = examples("README.md"), Author()
    early = alice.issue(alice, "unannounced")
    done = subprocess.run(
        [sys.executable, "-c", program], input=early.to_json(), cwd=tmp_path, capture_output=True
    )
    last = done.stdout.decode().splitlines()[-1]
    assert last.startswith(f"parked {early.id}") and alice.coordinate("unannounced") in last


def test_the_first_example_returns_what_is_served(tmp_path):
    alice = Author()
    empty = alice.state("repo", {})  # It needs no commit, while the announcement waits for one.
    mirror = example("docs/library.md", "mirror")
    assert mirror([alice.announce("repo"), empty], tmp_path / "data") == [empty]


def test_the_fetcher_example_delivers(tmp_path):
    work, alice = Work(tmp_path / "work"), Author()
    state = alice.state("repo", work.commit("one"))
    fetcher = example("docs/library.md", "FromCache")(work.path)
    with FrozenSystem(Settings(data=tmp_path / "data"), fetcher) as kit:
        for event in (alice.announce("repo", "https://git.example/x"), state):
            kit.ask(SubmitEvent(event, Origin.FILE))
        kit.advance(0.5)
    assert Released(state, 0.5) in kit.notices


def test_the_fetcher_example_ends_when_it_is_cancelled(tmp_path, caplog):
    work, alice = Work(tmp_path / "work"), Author()
    state = alice.state("repo", work.commit("one"))
    os.mkfifo(work.git_dir / "objects/info/alternates")  # Git waits for ever to read it.
    fetcher = example("docs/library.md", "FromCache")(work.path)
    with purgatorio.start(Settings(data=tmp_path / "data"), fetcher=fetcher) as system:
        notices = system.subscribe(FetchBegan, FetchEnded)
        system.ask(HoldEvent(state, 0, ["https://git.example/x"]))
        notices.get(30)
        system.ask(RemoveFromQueue("repo"))
        assert notices.get(30).outcome.result is FetchResult.CANCELLED
    assert caplog.messages == []


@pytest.mark.parametrize(
    "name",
    [
        "test_freed_capacity_starts_the_fetch_that_was_enqueued",
        "test_an_entry_with_nothing_pending_leaves_the_queue",
    ],
)
def test_a_frozen_time_example_passes(tmp_path, name):
    example("docs/watching.md", name)(tmp_path)


def test_the_diagram_is_what_the_demo_draws(tmp_path):
    def arrows(diagram):
        """On a slow machine, pauses differ, and a first hunt may end before the state has come."""
        lines = diagram.splitlines()
        return [line for line in lines if not re.search(r"s later|HuntEnded \(complete", line)]

    (shown,) = re.findall(r"(?s)```mermaid\n(.*?)```", (ROOT / "docs/watching.md").read_text())
    assert arrows(cli.purgatorio("demo", "--mermaid", "--data", tmp_path).stdout) == arrows(shown)

    again = cli.purgatorio("demo", "--data", tmp_path)
    assert again.returncode == 2 and "called inferno already" in again.stderr


@pytest.mark.parametrize(
    "program", [ROOT / "run.py", *sorted(ROOT.glob("examples/*.py"))], ids=lambda path: path.name
)
def test_a_program_that_lacks_its_libraries_gives_a_hint(program):
    done = subprocess.run([sys.executable, "-S", program], capture_output=True, text=True)
    assert done.returncode and "./dev" in done.stderr and "Traceback" not in done.stderr


def test_the_example_server_gives_its_usage_and_stops_at_ctrl_c(tmp_path):
    command, pipe = [sys.executable, ROOT / "examples/own_server.py"], subprocess.PIPE
    assert subprocess.run(command, capture_output=True, text=True).stderr.startswith("usage:")
    with subprocess.Popen([*command, tmp_path], stdin=pipe, stderr=pipe) as server:
        server.stdin.write(b"nonsense\n")
        server.stdin.flush()
        assert b"bad request" in server.stderr.readline()
        server.send_signal(signal.SIGINT)
        assert (server.wait(30), server.stderr.read()) == (130, b"")


def test_the_example_publisher_stops_at_ctrl_c(tmp_path):
    (events := tmp_path / "events.jsonl").touch()
    with socket.create_server(("127.0.0.1", 0)) as silent_relay:
        silent_relay.settimeout(60)
        url = f"ws://127.0.0.1:{silent_relay.getsockname()[1]}"
        command = [sys.executable, ROOT / "examples/publish.py", url, events]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as program, silent_relay.accept()[0]:
            program.send_signal(signal.SIGINT)
            assert (program.wait(30), program.stderr.read()) == (130, b"")


def test_the_profile_example_publishes_for_members_alone(tmp_path, alice):
    def publish(key):
        command = [sys.executable, ROOT / "examples/publish_profile.py", server.ws, "Alice"]
        return subprocess.run(command, input=key, capture_output=True, text=True)

    with PrivateServer(tmp_path / "data", alice) as server, server.connect() as relay:
        assert publish(alice.secret.hex()).returncode == 0
        (profile,) = relay.query({"kinds": [0], "authors": [alice.pubkey]})
        assert profile["content"] == '{"name": "Alice"}'
        assert publish(Author().secret.hex()).stderr.startswith("refused:")
        assert "must hold a secret key" in publish("nonsense").stderr


def test_the_tutorial_replaces_each_of_ngits_lists_of_public_relays():
    (lists,) = re.findall(r"for list in (.*); do", (ROOT / "docs/getting-started.md").read_text())
    relays = ("DEFAULT", "ANNOUNCEMENT_INDEXER", "BLASTER", "SIGNER_FALLBACK")
    assert set(lists.split()) == {"GRASP_DEFAULT", *(f"RELAY_{name}" for name in relays)}


def test_every_public_message_is_documented():
    page = (ROOT / "docs/library.md").read_text()
    modules = {name: getattr(purgatorio, name).__module__ for name in purgatorio.__all__}
    messages = [
        n
        for n, module in modules.items()
        if module in ("purgatorio.messages.requests", "purgatorio.messages.notices")
    ]
    assert messages
    assert [name for name in messages if f"`{name}" not in page] == []


def test_links_between_pages_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]

    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, file)
