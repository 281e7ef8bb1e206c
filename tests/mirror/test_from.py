"""`mirror --from`: objects from the user's own clones and remotes."""

import os

import pytest

from purgatorio import Origin, PurgatorioError, Settings, SubmitEvent, start
from purgatorio.mirror.event_files import SourceItem
from purgatorio.mirror.lenders import lender_at
from purgatorio.mirror.mirror_run import MirrorRun, OutOfTime
from purgatorio.mirror.report import classify
from purgatorio.mirror.supply import Supply
from tests.support.cli import purgatorio, write_events
from tests.support.events import Author
from tests.support.git import Work, git, refs_of, try_git
from tests.support.server import wait_for

MAIN = "refs/heads/main"


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path / "my: work")


@pytest.fixture
def alice():
    return Author()


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    """Sets what the user's git runs in place of ssh. Nothing is dialled."""

    def configure(script):
        (tmp_path / "ssh").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "ssh").chmod(0o755)

    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "absent"))  # As in a hook.
    config = f"[core]\nsshCommand = {tmp_path}/ssh\n[ssh]\nvariant = simple\n"
    (tmp_path / ".gitconfig").write_text(config)
    return configure


def mirror(tmp_path, events, *places, timeout=60, **settings):
    settings = Settings(data=tmp_path / "data", **settings)
    lenders = [lender_at(str(place), settings) for place in places]
    with start(settings) as system, Supply(system, lenders) as lent:
        run = MirrorRun(system, timeout, lent)
        run.add(SourceItem("events", 1, event, event.id, "") for event in events)
        run.finish()
        return classify(system, run)


def copy_of(tmp_path, owner):
    return tmp_path / f"data/git/{owner.npub}/repo.git"


def test_a_clone_gives_what_was_signed_and_nothing_else(tmp_path, work, alice):
    bob, signed, proposed = Author(), work.commit("one"), work.commit("two")
    unsigned = work.commit("three")
    request = Author().pull_request(alice, "repo", proposed)
    events = [
        alice.announce("repo", "git@git.example:repo.git", maintainers=[bob]),
        bob.announce("repo", maintainers=[alice]),
        alice.state("repo", signed),
        request,
    ]
    git(tmp_path, "init", "--bare", "empty")
    places = ["--from", "empty", "--from", work.path.name]

    done = purgatorio("mirror", write_events(tmp_path / "e", events), *places, cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    assert refs_of(copy_of(tmp_path, alice)) == {MAIN: signed, f"refs/nostr/{request.id}": proposed}
    assert refs_of(copy_of(tmp_path, bob))[MAIN] == signed
    assert try_git(copy_of(tmp_path, alice), "cat-file", "-e", unsigned).returncode != 0
    git(copy_of(tmp_path, alice), "fsck", "--strict")


def test_a_remote_is_fetched_by_the_users_git_and_only_for_what_is_new(tmp_path, work, alice, ssh):
    ssh(f'sh -c "$2" | tee {tmp_path}/sent')
    remote, sent = f"me@git.invalid:{work.path}", tmp_path / "sent"
    events = [alice.announce("repo"), alice.state("repo", work.commit(os.urandom(100_000), "big"))]
    assert mirror(tmp_path, events, remote).is_clean and sent.stat().st_size > 100_000
    tip = work.commit("two")
    assert mirror(tmp_path, [alice.state("repo", tip)], remote).is_clean
    assert sent.stat().st_size < 10_000
    assert refs_of(copy_of(tmp_path, alice)) == {MAIN: tip}
    assert [path.name for path in (tmp_path / "data/tmp").iterdir()] == ["empty.git"]
    git(copy_of(tmp_path, alice), "fsck", "--strict")


def test_each_says_why_it_did_not_help_and_the_next_is_asked(tmp_path, work, alice, ssh):
    ssh('[ "$1" = mute.invalid ] && exec sleep 60; echo "Permission denied" >&2; exit 255')
    work.commit("one")
    events = [alice.announce("repo"), alice.state("repo", work.commit("two"))]
    git(tmp_path, "clone", "--depth=1", work.path.as_uri(), "shallow")
    git(tmp_path, "init", "empty")
    places = ["shut.invalid:x", tmp_path / "shallow", tmp_path / "empty"]

    attempts = mirror(tmp_path, events, *places).held[0].behind.sources
    attempts += (
        mirror(tmp_path, events, "mute.invalid:x", fetch_idle_seconds=1).held[0].behind.sources
    )

    causes = ("denied", "shallow", "not have", "silent")
    for attempt, cause in zip(attempts, causes, strict=True):
        assert cause in attempt.answer
    work.git("bundle", "create", tmp_path / "bundle", "main")
    assert mirror(tmp_path, events, *places, tmp_path / "bundle").is_clean


def test_the_time_limit_ends_a_remote_that_hangs(tmp_path, alice, ssh):
    ssh("exec sleep 60")
    events = [alice.announce("repo"), alice.state("repo", "9" * 40)]
    with pytest.raises(OutOfTime):
        mirror(tmp_path, events, "mute.invalid:x", timeout=0.5)
    wait_for(lambda: not list(tmp_path.glob("data/tmp/tmp*")), 10)


def test_objects_that_come_after_their_state_are_found_later(tmp_path, work, alice):
    commit, settings = work.commit("one"), Settings(data=tmp_path / "data")
    git(tmp_path, "init", "--bare", "late")
    lenders = [lender_at(str(tmp_path / "late"), settings)]
    with start(settings) as system, Supply(system, lenders, again_seconds=0.05) as lent:
        for event in (alice.announce("repo"), alice.state("repo", commit)):
            system.ask(SubmitEvent(event, Origin.FILE))
        lent.ask_later().result(60)
        work.git("push", tmp_path / "late", "main")
        wait_for(lambda: refs_of(copy_of(tmp_path, alice)) == {MAIN: commit})


def test_a_path_with_no_repository_is_refused_and_a_password_is_not_shown(tmp_path, work):
    (work.path / "inside").mkdir()
    for place, cause in ((tmp_path / "absent", "no such"), (work.path / "inside", "not a git")):
        with pytest.raises(PurgatorioError, match=cause):
            lender_at(str(place), Settings())
    assert lender_at("https://me:pw@git.invalid/x", Settings()).name == "https://git.invalid/x"
