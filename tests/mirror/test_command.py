"""`purgatorio mirror` and `demo`, as a user runs them."""

import json
import os
import pty
import shlex
import signal
import subprocess
import threading
from contextlib import suppress

import nostr_sdk
import pytest
from msgspec.structs import replace

from purgatorio.store.database import reading
from tests.support.cli import COMMAND, purgatorio, write_events
from tests.support.events import Author
from tests.support.git import git, refs_of
from tests.support.server import wait_for


def mirror(data, *arguments, **options):
    done = purgatorio(
        "mirror", "--data", data, "--allow-private-hosts", "--json", *arguments, **options
    )
    return done.returncode, json.loads(done.stdout)


def ids(*events):
    return sorted(event.id for event in events)


def test_events_signed_by_nostr_sdk_become_a_repository_that_passes_fsck(tmp_path, work, host):
    work.commit("one")
    work.git("tag", "--annotate", "--message=First", "v1")
    tip = work.commit("two")
    work.git("branch", "side", "HEAD~")
    signed = work.refs()
    proposed = work.commit("three")
    keys = nostr_sdk.Keys.generate()

    def sign(kind, *tags):
        builder = nostr_sdk.EventBuilder(nostr_sdk.Kind(kind), "")
        return builder.tags([nostr_sdk.Tag.parse(list(tag)) for tag in tags]).sign_with_keys(keys)

    about = ("a", f"30617:{keys.public_key().to_hex()}:repo")
    request = sign(1618, about, ("c", proposed))
    events = [
        sign(1111, ("E", request.id().to_hex())),
        request,
        sign(1621, about),
        sign(30618, ("d", "repo"), ("HEAD", "ref: refs/heads/main"), *signed.items()),
        sign(30617, ("d", "repo"), ("clone", host.clone)),
    ]

    status, report = mirror(tmp_path / "data", "-", stdin="\n".join(e.as_json() for e in events))

    assert (status, report["released"]) == (0, sorted(e.id().to_hex() for e in events))
    repository = tmp_path / "data/git" / keys.public_key().to_bech32() / "repo.git"
    assert refs_of(repository) == signed | {f"refs/nostr/{request.id().to_hex()}": proposed}
    git(tmp_path, "clone", "--no-local", repository, "clone")
    git(tmp_path / "clone", "fsck", "--strict", "--full")
    assert git(tmp_path / "clone", "rev-parse", "HEAD") == tip


def test_every_event_is_accounted_for_whatever_the_order(tmp_path, work, host):
    alice, bob = Author(), Author()
    old, new = work.commit("one"), work.commit("two")
    superseded = [alice.announce("repo"), alice.state("repo", old)]
    deleted = bob.issue(alice, "repo")
    released = [alice.announce("repo", host.clone), alice.state("repo", new), bob.delete(deleted)]
    released += [alice.announce("stateless"), bob.issue(alice, "stateless")]
    held = [
        alice.announce("lost", host.clone),
        alice.state("lost", "9" * 40),
        bob.issue(alice, "lost"),
    ]
    held.append(bob.reply(held[-1]))
    unrelated, unauthorised = bob.event(1, content="gm"), bob.state("repo", old)
    forged = replace(released[1], sig="0" * 128)
    events = [forged, unauthorised, *superseded, deleted, unrelated, *released, *held]

    status, report = mirror(tmp_path / "a", write_events(tmp_path / "all", events), "--details")

    assert status == 1
    assert report["released"] == ids(*released)
    assert report["ignored"] == ids(*superseded, deleted, unrelated)
    assert [(item["id"], item["line"]) for item in report["rejected"]] == [
        (forged.id, 1),
        (unauthorised.id, 2),
    ]
    assert sorted(item.pop("id") for item in report["held"]) == ids(*held)
    attempt = {"url": host.clone, "outcome": "does not have the objects"}
    assert (
        report["held"] == [{"identifier": "lost", "missing": ["9" * 40], "attempts": [attempt]}] * 4
    )

    assert report["missing_refs"] == [{"id": held[1].id, "ref": "refs/heads/main", "oid": "9" * 40}]

    halves = [write_events(tmp_path / str(n), events[::-1][n:] * 2) for n in (5, 0)]
    _, again = mirror(tmp_path / "b", *halves)
    assert (again["released"], again["ignored"]) == (report["released"], report["ignored"])
    assert len(again["held"]) == 4


def test_the_table_says_what_is_missing_and_what_each_source_answered(tmp_path, host):
    alice = Author()
    name = "[red]\x1b[2J"
    events = [
        alice.announce(name, host.clone),
        alice.state(name, "9" * 40),
        alice.announce("empty"),
    ]
    source = write_events(tmp_path / "events", events)
    with source.open("a") as file:
        file.write("oops\n")

    done = purgatorio("mirror", source, "--data", tmp_path / "data")

    assert done.returncode == 1
    for text in (
        r"[red]\x1b[2J",
        f"missing {'9' * 40}",
        "--allow-private-hosts",
        "line 4",
        "no valid state",
    ):
        assert text in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_stopped_is_carried_on_by_the_next(tmp_path, work, host, stop):
    alice, commit = Author(), work.commit("one")
    slow = host.add("slow.git", work.git_dir)
    events = [alice.announce("quick", host.clone), alice.state("quick", commit)]
    later = [alice.announce("slow", slow), alice.state("slow", commit)]
    data, asked, stalled, go_on = tmp_path / "data", [], threading.Event(), threading.Event()
    assert mirror(data, write_events(tmp_path / "first", events))[0] == 0

    host.quirk = lambda _: stalled.set() or go_on.wait(60)
    source = write_events(tmp_path / "all", events + later)
    command = [*COMMAND, "mirror", source, "--data", data, "--allow-private-hosts"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert stalled.wait(60)
        process.send_signal(stop)
        _, errors = process.communicate(timeout=20)
    go_on.set()
    assert b"Traceback" not in errors
    assert process.returncode == (1 if stop == signal.SIGINT else -stop)

    # Even without its events, the next run knows what was held.
    host.quirk = lambda exchange: asked.append(exchange.path)
    assert mirror(data, tmp_path / "first")[0] == 0
    assert asked == ["/slow.git/git-upload-pack"]
    assert refs_of(data / "git" / alice.npub / "slow.git") == {"refs/heads/main": commit}


def test_a_terminal_shows_progress_until_the_time_limit(tmp_path, host):
    alice, go_on = Author(), threading.Event()
    host.quirk = lambda _: go_on.wait(60)
    events = [alice.announce("repo", host.clone), alice.state("repo", "9" * 40)]
    command = [*COMMAND, "mirror", write_events(tmp_path / "events", events), "--timeout", "3"]
    command += ["--data", tmp_path / "data", "--allow-private-hosts"]
    screen, terminal = pty.openpty()
    shown = b""
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        with suppress(OSError):
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    go_on.set()
    assert process.returncode == 1
    for text in (f"fetching repo from {host.clone}", "Timed out", "is still being asked"):
        assert text.encode() in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.jsonl"], "cannot read absent.jsonl"),
        (["-", "--max-concurrent", "x"], "max-concurrent"),
    ],
)
def test_bad_usage_exits_with_two_and_creates_nothing(tmp_path, arguments, cause):
    done = purgatorio("mirror", *arguments, cwd=tmp_path, stdin="")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert cause in done.stderr


def test_the_demo_ends_with_a_clone_command_that_works(tmp_path):
    done = purgatorio("demo", "--data", tmp_path / "demo data")
    for text in ("only some of the objects", "HTTP 429", "releases the state of paradiso"):
        assert text in done.stdout
    git(tmp_path, *shlex.split(done.stdout.splitlines()[-1])[1:])
    assert (tmp_path / "inferno/canto-1.txt").read_text() == "Canto 1\n"


@pytest.mark.parametrize("limit", ["--max-held-events", "--max-held-per-author"])
def test_more_repositories_than_purgatory_holds_are_mirrored_in_turns(tmp_path, work, host, limit):
    alice, commit = Author(), work.commit("one")
    names = [f"repo{number}" for number in range(5)]
    events = [alice.announce(name, host.clone) for name in ("stateless", *names)]
    events += [alice.state(name, commit) for name in names]
    file = write_events(tmp_path / "events.jsonl", events)

    status, report = mirror(tmp_path / "data", file, limit, 2)

    assert (status, report["released"]) == (0, ids(*events))
    for name in names:
        repository = tmp_path / f"data/git/{alice.npub}/{name}.git"
        assert refs_of(repository) == {"refs/heads/main": commit}


def test_following_takes_what_found_no_room_as_room_is_made(tmp_path, work, host):
    alice, commit = Author(), work.commit("one")
    names = [f"repo{number}" for number in range(3)]
    empty = [f"stateless{number}" for number in range(5)]
    events = [alice.announce(name, host.clone) for name in (*names, *empty)]
    events += [alice.state(name, commit) for name in names]
    data = tmp_path / "data"
    flags = ["--follow", "--allow-private-hosts", "--max-held-events", "2", "--data", data]
    command = [*COMMAND, "mirror", write_events(tmp_path / "events.jsonl", events), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: (data / "git").exists() and served(data) == len(events))
        finally:
            process.terminate()
    assert process.returncode == 0


def served(data):
    with reading(data / "events.sqlite") as database:
        return database.execute("SELECT count(*) FROM served").fetchone()[0]


def test_the_demo_keeps_out_of_a_directory_with_held_events(tmp_path):
    alice = Author()
    events = [alice.announce("repo"), alice.state("repo", "1" * 40)]
    mirror(tmp_path / "data", write_events(tmp_path / "events.jsonl", events))
    done = purgatorio("demo", "--data", tmp_path / "data")
    assert done.returncode == 2 and "another --data" in done.stderr


def test_an_ascii_locale_keeps_other_names_in_utf_8(tmp_path, work, host):
    alice, data, commit = Author(), tmp_path / "data", work.commit("one")
    events = [alice.announce("ré", host.clone), alice.state("ré", {"refs/heads/ü": commit})]
    file = write_events(tmp_path / "events.jsonl", events)
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for command in (["mirror", file, "--allow-private-hosts"], ["verify"], ["why", events[1].id]):
        subprocess.run([*COMMAND, *command, "--data", data], env=ascii_only, check=True)
    assert refs_of(data / f"git/{alice.npub}/ré.git") == {"refs/heads/ü": commit}
