"""What `mirror` says has changed, what is missing, and what to run next."""

import json
import subprocess

from purgatorio.cli.demo.host import GitHost
from tests.support.cli import purgatorio, write_events
from tests.support.events import Author
from tests.support.git import ENV, Work


def test_the_report_says_what_changed_since_the_last_run(tmp_path):
    work, alice = Work(tmp_path / "work"), Author()
    one, two = work.commit("one"), work.commit("two")
    names = ("heads/same", "heads/ahead", "heads/gone", "tags/v1")
    old = {f"refs/{name}": one for name in names} | {"refs/heads/back": two}
    new = old | {f"refs/{name}": two for name in ("heads/ahead", "heads/added", "tags/v1")}
    new["refs/heads/back"] = new.pop("refs/heads/gone")
    doomed = alice.announce("doomed")

    def mirror(*events, flags=()):
        file = write_events(tmp_path / "events", events)
        return purgatorio("mirror", file, "--from", work.path, *flags, cwd=tmp_path).stdout

    first = [alice.announce("repo"), alice.state("repo", old), alice.announce("calm"), doomed]
    changes = json.loads(mirror(*first, flags=["--json", "--details"]))["changes"]
    assert [(c["repo"], c["change"]) for c in changes] == [
        (f"{alice.npub}/{name}", "created") for name in ("calm", "doomed", "repo")
    ]
    assert changes[2]["updates"] == [
        {"ref": ref, "old": None, "new": old[ref], "change": "created"} for ref in sorted(old)
    ]

    report = mirror(alice.state("repo", new), alice.announce("fresh"), alice.delete(doomed))

    owner, one, two = f"of {alice.npub[:16]}…", one[:12], two[:12]
    assert (
        f"Withdrawn doomed {owner}, with 0 refs\n"
        f"New fresh {owner}, with 0 refs\n"
        f"Changed repo {owner}\n"
        f"  forced  refs/heads/back {two} -> {one}\n"
        f"  forced  refs/tags/v1 {one} -> {two}\n"
        f"  deleted refs/heads/gone {one}\n"
        f"  moved   refs/heads/ahead {one} -> {two}\n"
        f"  created refs/heads/added {two}\n"
    ) in report
    assert "calm" not in report


def test_missing_objects_are_named_and_the_suggested_commands_can_be_pasted(tmp_path):
    work, alice, name = Work(tmp_path / "work"), Author(), "it's\x1b $(x)"
    commit, elsewhere = work.commit("one"), tmp_path / "elsewhere"
    elsewhere.mkdir()
    with GitHost("127.0.0.2") as host:
        url = host.add("repo.git", work.git_dir)
        events = [alice.announce(name, url), alice.state(name, commit)]
        events += [alice.announce("late", f"{url}2"), alice.state("late", commit)]
        flags = ["--data", "my 'data'", "--allow-private-hosts", "--max-pack-bytes=1MiB"]
        report = purgatorio("mirror", write_events(tmp_path / "e", events), *flags, cwd=tmp_path)
        assert f"missing {commit} for refs/heads/main" in report.stdout
        assert "\x1b" not in report.stdout
        host.add("repo.git2", work.git_dir)
        said = ""
        for line in report.stdout.splitlines()[-3:]:
            pasted = ["bash", "-c", line.partition(": ")[2]]
            said += subprocess.check_output(pasted, cwd=elsewhere, env=ENV, text=True)
    assert f"Held: state {events[3].id}" in said and f"Released {events[3].id}" in said
    assert [path.read_text() for path in elsewhere.glob("*/README")] == ["one"]


def test_retry_is_not_suggested_where_it_would_fail_in_the_same_way(tmp_path, alice, bob):
    work = Work(tmp_path / "work")
    commit, absent = work.commit("one"), "1" * 40
    events = [alice.announce("x"), alice.state("x", commit), bob.pull_request(alice, "x", commit)]
    file = write_events(tmp_path / "e", [*events, alice.state("x", absent)])
    report = purgatorio("mirror", file, "--from", work.path, cwd=tmp_path).stdout
    assert "repeat this command" in report and " retry " not in report
    assert "released, 1 ref" in report and "with 1 ref" in report
