"""`mirror` as a backup that nobody watches."""

import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from purgatorio import Settings
from purgatorio.actors.system import System
from purgatorio.mirror.event_files import SourceItem
from purgatorio.mirror.mirror_run import MirrorRun
from tests.git.fetch.proxy import Proxy
from tests.peers.relay import OddRelay
from tests.support.cli import COMMAND, purgatorio, write_events
from tests.support.git import refs_of
from tests.support.server import Server

HOPELESS = "9" * 40


@pytest.fixture
def commit(work):
    return work.commit("one")


@pytest.fixture
def project(host, commit, alice):
    return lambda name, tip=commit: [alice.announce(name, host.clone), alice.state(name, tip)]


def unseen(report):
    return [one["repo"].partition("/")[2] for one in report.get("unseen", [])]


def test_a_file_may_hold_just_the_news_but_not_nothing(backup, project):
    first, second = project("first"), project("second")
    backup.run(first + second)

    status, report = backup.report(second)
    assert (status, unseen(report)) == (0, ["first"])
    status, report = backup.report([])
    assert (status, unseen(report)) == (1, ["first", "second"])
    assert report["unseen"][0]["source"] == str(backup.file)


def test_a_relay_that_loses_some_fails_one_night_and_all_every_night(backup, project, alice):
    first, second = project("first"), project("second")
    with OddRelay(first + second) as relay:
        backup.run(relay.ws)
        nights = []
        for events in (second, second, [], [], first + second):
            relay.events = events
            status, report = backup.report(relay.ws)
            nights.append((status, len(unseen(report))))
        relay.events = []
        done = backup.run(relay.ws, "--quiet")

    assert nights == [(1, 1), (0, 1), (1, 2), (1, 2), (0, 0)]
    assert f"Not seen in {relay.ws}: {alice.npub}/first" in done.stdout
    assert refs_of(backup.path(alice, "first"))


def test_deletions_can_be_ignored_and_the_directory_remembers_it(backup, project, alice, commit):
    events = project("repo")
    with OddRelay(events) as relay:
        backup.run(relay.ws)
        relay.events = [alice.event(5, ("a", alice.coordinate("repo")), ("e", events[1].id))]
        for flags in (["--ignore-deletions"], []):
            done = backup.run(relay.ws, *flags)
            assert (done.returncode, "deleted by its owner" in done.stderr) == (0, bool(flags))
            assert refs_of(backup.path(alice)) == {"refs/heads/main": commit}
        assert backup.run(relay.ws, "--no-ignore-deletions").returncode == 0
    assert not backup.path(alice).exists()


@pytest.mark.parametrize("from_relay", [False, True])
def test_a_hopeless_repository_can_be_left_out(backup, project, host, bob, alice, from_relay):
    good, issue = project("good"), bob.issue(alice, "hopeless")
    hopeless = [*project("hopeless", HOPELESS), issue, bob.reply(issue)]
    hopeless.append(bob.pull_request(alice, "hopeless", HOPELESS))
    asked = []
    with OddRelay(good + hopeless) as relay:
        source = relay.ws if from_relay else good + hopeless
        assert backup.run(source).returncode == 1
        host.quirk = asked.append
        for flag in ("--deny-repos=hopeless", "--allow-repos=good"):
            status, report = backup.report(source, flag)
            assert (status, report["released"], asked) == (0, sorted(one.id for one in good), [])


def test_an_allowed_repository_brings_its_maintainers_and_no_namesake(
    backup, host, commit, alice, bob, carol
):
    team = [
        alice.announce("repo", host.clone, maintainers=[bob]),
        bob.announce("repo", maintainers=[alice]),
        bob.state("repo", commit),
    ]
    namesake = [carol.announce("repo"), carol.state("repo", HOPELESS)]

    status, report = backup.report(team + namesake, f"--allow-repos={alice.npub}/repo")

    assert (status, report["ignored"]) == (0, sorted(one.id for one in namesake))
    assert refs_of(backup.path(alice)) == {"refs/heads/main": commit}
    assert not backup.path(carol).exists()


def test_an_allowed_name_that_matches_nothing_is_named(backup, alice):
    done = backup.run([alice.announce("repo")], "--allow-repos=repo,rpeo", "--quiet")
    assert done.stderr.count("allow-repos") == 1 and "rpeo" in done.stderr
    status, report = backup.report([], "--allow-repos=rpeo")
    assert (status, report["incomplete"]) == (1, ["allow-repos names rpeo, and no source has it"])


def test_a_repository_that_has_moved_fails_one_night_and_is_named_on_each(backup, project, alice):
    staying = project("staying")
    with OddRelay(project("repo") + staying) as relay:
        backup.run(relay.ws)
        relay.events = [*staying, alice.announce("repo", relays=["ws://127.0.0.9:1"])]
        nights = [backup.run(relay.ws, "--quiet") for _ in range(2)]
    assert [done.returncode for done in nights] == [1, 0]
    assert all("mirror it from ws://127.0.0.9:1" in done.stderr for done in nights)


def test_a_strangers_hopeless_pull_request_can_be_left_out(backup, project, alice, bob):
    request = bob.pull_request(alice, "repo", HOPELESS)
    status, report = backup.report([*project("repo"), request], "--deny-authors", bob.npub)
    assert (status, report["ignored"]) == (0, [request.id])


def test_packs_do_not_pile_up(backup, project, work, alice):
    for night in range(4):
        events = project("repo", work.commit(f"night {night}"))
        assert backup.run(events, "--max-packs=3").returncode == 0
        assert len(list(backup.path(alice).glob("objects/pack/*.pack"))) < 3


def test_a_quiet_run_prints_only_what_changed_or_went_wrong(backup, project, alice, bob):
    def night():
        done = backup.run(events, "--quiet")
        return (done.stdout + done.stderr).splitlines()

    events = project("repo")
    assert night()[0] == f"New repo of {alice.npub[:16]}…, with 1 ref"
    assert night() == []
    events.append(bob.issue(alice, "repo"))
    assert night() == ["3 released, 0 held, 0 rejected, 0 ignored; 1 new, 0 deleted"]
    events.append(alice.state("repo", HOPELESS))
    assert night()[0].startswith("Held state")


def test_a_forgery_of_a_stored_event_is_still_rejected(backup, project):
    events = project("repo")
    backup.run(events)
    status, report = backup.report([events[0], replace(events[1], content="forged")])
    assert (status, [one["id"] for one in report["rejected"]]) == (1, [events[1].id])


def test_a_ref_that_git_cannot_keep_is_named(backup, project, commit):
    names = ["refs/heads/x", "refs/heads/x/y", "refs/heads/a..b", "refs/tags/v1", "refs/tags/v1^{}"]
    events = project("repo", dict.fromkeys(names, commit))

    assert "Skipped refs/heads/x/y of repo: git cannot keep it" in backup.run(events).stdout
    assert [one["ref"] for one in backup.report(events)[1]["skipped_refs"]] == names[1:3]


def test_a_run_that_is_cut_short_says_so_and_ignores_nothing(backup, project, host, bob, alice):
    names = [f"repo{number}" for number in range(30)]
    events = [event for name in names for event in (*project(name), bob.issue(alice, name))]
    fetches, midway, go_on = [], threading.Event(), threading.Event()

    def count(exchange):
        fetches.append(exchange)
        if len(fetches) == 20:
            midway.set()
            go_on.wait(60)

    host.quirk = count
    command = [*COMMAND, "mirror", write_events(backup.file, events), "--data", backup.data]
    command += ["--allow-private-hosts", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert midway.wait(60)
        process.send_signal(signal.SIGTERM)
        report = json.loads(process.communicate(timeout=60)[0])
    go_on.set()

    assert (process.returncode, report["ignored"]) == (1, [])
    assert report["incomplete"][0].startswith("Interrupted")
    served = subprocess.check_output([*COMMAND, "changes", "--data", backup.data], text=True)
    assert set(report["released"]) == {event.id for event in events if event.id in served}


def test_the_proxy_variables_are_obeyed(backup, host, commit, alice, monkeypatch):
    events = [alice.announce("repo", "http://127.0.0.9:1/repo.git"), alice.state("repo", commit)]
    monkeypatch.setenv("no_proxy", "nothing.example")
    with Proxy(host.server_address) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert backup.run(events, "--no-use-proxy").returncode == 1
        assert backup.run(events).returncode == 0


def test_an_unchanged_run_loads_nothing_for_fetching_or_drawing(backup, project):
    backup.run(project("repo"))
    command = [COMMAND[0], "-X", "importtime", *COMMAND[1:], "mirror", backup.file, "--quiet"]
    done = subprocess.run([*command, "--data", backup.data], capture_output=True, text=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "pykka" in modules) == (0, True)
    assert not modules & {"requests", "rich", "aiohttp", "jinja2"}


def test_a_host_that_always_answers_429_costs_a_few_tries_and_one_warning(backup, project, host):
    asked = []
    host.quirk = lambda exchange: asked.append(exchange) or exchange.reply(429, Retry_After="1")
    events = [event for number in range(30) for event in project(f"repo{number}")]

    done = backup.run(events, "--json", "--timeout=60", "--max-concurrent=1")

    report = json.loads(done.stdout)
    assert (done.returncode, len(report["held"]), "incomplete" in report) == (1, 60, False)
    assert len(asked) <= 5
    assert done.stderr.count("warning") == 1 and "127.0.0.2" in done.stderr


def test_commands_reach_a_mirror_that_is_running(backup, project, host):
    fetching, go_on = threading.Event(), threading.Event()
    host.quirk = lambda _: fetching.set() or not go_on.wait(60)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(backup.run, project("repo"))
        assert fetching.wait(60)
        try:
            why = purgatorio("why", "repo", "--data", backup.data)
        finally:
            go_on.set()
        assert running.result().returncode == 0
    assert (why.returncode, "Held" in why.stdout) == (0, True)


def test_an_unchanged_run_submits_nothing_unless_a_server_stored_it(tmp_path, work, commit, alice):
    def submitted():
        with (
            System(Settings(data=server.data), None) as system,
            system.trace() as messages,
        ):
            run = MirrorRun(system, 60)
            run.add(SourceItem("file", 1, event, event.id) for event in events)
            run.finish()
            return sum(one.name == "SubmitEvent" for one in messages.drain())

    with Server(tmp_path / "served") as server:
        events = server.host_repository(alice, "repo", work)
    assert [submitted(), submitted()] == [1, 0]
