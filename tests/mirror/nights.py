"""A generated year of nightly backups: `python -m tests.mirror.nights [NIGHTS] [SEED]`.

Each night the real command runs in a process whose clock is set to that night, against a relay
and git hosts on loopback. By day, maintainers work and things break.
"""

import json
import multiprocessing
import os
import random
import shlex
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import freezegun
import freezegun.api
from dulwich.objects import Blob, Commit, Tree
from dulwich.repo import Repo

from purgatorio.cli.demo.host import GitHost
from purgatorio.nostr.event import Event
from tests.peers.relay import OddRelay
from tests.support import forked
from tests.support.events import Author
from tests.support.git import git, try_git

DAY = 86400
START = int(datetime(2030, 1, 1, tzinfo=UTC).timestamp())
MAX_PACKS = 4
FILE_BYTES = 20_000
"""Of each commit, and it does not compress."""
CHANCES = {
    "push": 0.9,
    "force-push": 0.25,
    "issue": 0.3,
    "deleted issue": 0.1,
    "deleted repository": 0.03,
    "dead host": 0.05,
    "emptied relay": 0.02,
    "lost files": 0.08,
    "kill": 0.07,
}
LOSSES = (".", "packed-refs", "HEAD", "objects/pack/*.idx", "objects/pack/*.pack", "objects")


@dataclass
class Project:
    owner: Author
    name: str
    origin: Path
    host: GitHost
    announcement: Event
    state: Event = None
    commits: list = field(default_factory=list)
    """Those of its branch, the oldest first."""
    issues: list = field(default_factory=list)
    shown: dict = field(default_factory=dict)
    """By night, the commits that the copy's branch had."""
    deleted_on: int = None
    is_harmed: bool = False

    def __str__(self):
        return f"{self.owner.npub}/{self.name}"


class Year:
    def __init__(self, folder, seed, keep_days):
        self.counts = Counter()
        self._folder, self._data = folder, folder / "data"
        self._random, self._keep_days = random.Random(seed), keep_days
        self._projects, self._deleted, self._deletions = [], [], []
        self._dead_until, self._empty_until = {}, 0
        self._night = self._ticks = 0
        self._swept, self._seconds = [], 1.0

    def run(self, days):
        """`days` lists what happens before each night but the first and the last."""
        with ExitStack() as stack:
            self._relay = stack.enter_context(OddRelay(negentropy=True))
            self._hosts = [stack.enter_context(GitHost(f"127.0.0.{n}")) for n in (2, 3)]
            for _ in range(3):
                self._found()
            for self._night, today in enumerate([[], *days, []]):
                self._live_through(today)
                self._back_up(killed="kill" in today)
            self._get_every_day_back()
        return self.counts

    # What happens by day.

    def _live_through(self, happenings):
        for happening in happenings:
            project = self._random.choice(self._projects)
            if self._night < self._empty_until and happening not in ("lost files", "kill"):
                continue
            self.counts[happening] += 1
            match happening:
                case "push":
                    self._push(project)
                case "force-push":
                    del project.commits[-self._random.randint(1, 3) :]
                    self._push(project)
                case "issue":
                    issue = Author().issue(project.owner, project.name, at=self._now())
                    project.issues.append(issue)
                case "deleted issue":
                    self._open_and_delete_issue(project)
                case "deleted repository":
                    self._delete(project)
                case "dead host":
                    self._dead_until[project.host] = self._night + self._random.randint(1, 3)
                case "emptied relay":
                    self._empty_until = self._night + self._random.randint(1, 2)
                case "lost files":
                    self._lose_files(project)
        for host in self._hosts:
            host.quirk = (lambda exchange: exchange.reply(500)) if self._is_dead(host) else None
        current = [e for one in self._projects for e in (one.announcement, one.state, *one.issues)]
        self._relay.events = [] if self._night < self._empty_until else current + self._deletions
        self._relay.frames.clear()

    def _found(self):
        name = f"project{len(self._projects) + len(self._deleted)}"
        owner, host, origin = Author(), self._random.choice(self._hosts), self._folder / name
        Repo.init_bare(origin, mkdir=True).close()
        announcement = owner.announce(name, host.add(name, origin), at=self._now())
        self._projects.append(Project(owner, name, origin, host, announcement))
        self._push(self._projects[-1])

    def _push(self, project):
        blob, tree, commit = Blob.from_string(self._random.randbytes(FILE_BYTES)), Tree(), Commit()
        tree.add(b"data", 0o100644, blob.id)
        commit.tree, commit.message = tree.id, b"Change the data\n"
        commit.parents = [oid.encode() for oid in project.commits[-1:]]
        commit.author = commit.committer = b"Test <test@example.invalid>"
        commit.author_time = commit.commit_time = self._now()
        commit.author_timezone = commit.commit_timezone = 0
        with closing(Repo(project.origin)) as repository:
            for part in (blob, tree, commit):
                repository.object_store.add_object(part)
            repository.refs[b"refs/heads/main"] = commit.id
        project.commits.append(commit.id.decode())
        project.state = project.owner.state(project.name, project.commits[-1], at=self._now())

    def _open_and_delete_issue(self, project):
        """The owner deletes the issue that they opened last time, and opens another."""
        owner = project.owner
        for issue in [one for one in project.issues if one.pubkey == owner.pubkey]:
            project.issues.remove(issue)
            self._deletions.append(owner.event(5, ("e", issue.id), at=self._now()))
        project.issues.append(owner.issue(owner, project.name, at=self._now()))

    def _delete(self, project):
        target = ("a", project.owner.coordinate(project.name))
        self._deletions.append(project.owner.event(5, target, at=self._now()))
        self._projects.remove(project)
        self._deleted.append(project)
        self._found()

    def _lose_files(self, project):
        copy, pattern = self._copy(project), self._random.choice(LOSSES)
        paths = [copy] if pattern == "." else sorted(copy.glob(pattern))
        if paths and (path := self._random.choice(paths)).exists():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            project.is_harmed = True

    def _is_dead(self, host):
        return self._night < self._dead_until.get(host, 0)

    def _now(self):
        self._ticks += 1
        return START + self._night * DAY - DAY // 2 + self._ticks

    def _copy(self, project, place="git"):
        return self._data / f"{place}/{project}.git"

    # What happens by night, and what must hold afterwards.

    def _back_up(self, killed):
        flags = ["--allow-private-hosts", "--json", "--details", f"--max-packs={MAX_PACKS}"]
        flags.append(f"--keep-days={self._keep_days}")
        patience = self._random.random() * self._seconds
        began = time.monotonic()
        status, output = self._command("mirror", self._relay.ws, *flags, kill=killed and patience)
        if not output.endswith("\n"):
            assert status == -9, f"night {self._night}: status {status} and no report"
            return
        self._seconds = time.monotonic() - began
        self._swept.append(self._night)
        report = json.loads(output)
        try:
            self._judge(status, report)
        except AssertionError as error:
            raise AssertionError(f"night {self._night}: {error}\n{report}") from error

    def _judge(self, status, report):
        self.counts[f"exit {status}"] += 1
        self.counts["mended"] += len(report["mended"])
        problems = {one["repo"]: one["problem"] for one in report["damaged"]}
        named = {repo.partition("/")[2] for repo in problems}
        named |= {one["repo"].partition("/")[2] for one in report["unseen"]}
        named |= {one["identifier"] for one in report["held"]}
        assert status == -9 or status == (1 if named else 0)
        assert not (report["rejected"] or report["incomplete"])

        is_relay_whole = self._night >= self._empty_until
        for project in self._projects:
            copy = self._copy(project)
            if "former state" in problems.get(str(project), ""):
                self._forget_what_is_lost(project)
            if _tip(copy) == project.commits[-1] and _has(copy, project.commits[-1]):
                project.shown[self._night] = list(project.commits)
            elif is_relay_whole:
                assert self._is_dead(project.host), f"{project} could have been whole"
                assert project.name in named, f"{project} is not whole, and is not named"
            elif project.shown:
                assert project.name in named, f"the relay has lost {project}, which is not named"
            if str(project) not in problems and project.shown:
                self._judge_history(project, copy)
            if is_relay_whole and project.name not in named:
                assert {issue.id for issue in project.issues} <= set(report["released"])
        if is_relay_whole:
            self._judge_deleted()

    def _forget_what_is_lost(self, project):
        assert project.is_harmed, f"{project} has lost a former state for no reason"
        self.counts["former states reported lost"] += 1
        copy = self._copy(project)
        project.shown = {n: tips for n, tips in project.shown.items() if _has(copy, tips[-1])}

    def _judge_history(self, project, copy):
        recent = self._recent(project, self._keep_days - 1)
        assert _has(copy, *(commits[-1] for commits in recent)), f"{project} has lost a day"
        assert len(list(copy.glob("objects/pack/*.pack"))) <= MAX_PACKS

        # A state that came in a killed night, or whose day is just over, may be here as well.
        needed = {oid for commits in self._recent(project, self._keep_days + 6) for oid in commits}
        allowed = (len(needed | set(project.commits)) + 4) * FILE_BYTES * 1.1
        if self._ran_last_night_too():
            assert _size(copy) < allowed, f"{project} takes {_size(copy)} bytes"

    def _judge_deleted(self):
        for project in self._deleted:
            assert not self._copy(project).exists(), f"{project} is deleted"
            aside = self._copy(project, "withdrawn")
            if project.deleted_on is None:
                project.deleted_on = self._night
                was_here = project.shown and not project.is_harmed
                assert not was_here or _has(aside, project.shown[max(project.shown)][-1])
            if self._night - project.deleted_on > self._keep_days and self._ran_last_night_too():
                assert not aside.exists(), f"{project} is kept for too long"

    def _ran_last_night_too(self):
        """After a gap, a run does not believe its clock enough to delete all that is old."""
        return self._swept[-2:] == [self._night - 1, self._night]

    def _recent(self, project, days):
        return [commits for night, commits in project.shown.items() if self._night - night <= days]

    def _get_every_day_back(self):
        """As a user would: by pasting what `history` prints."""
        for project in self._projects:
            if _tip(self._copy(project)) is None:
                continue
            clone = self._folder / f"{project.name}-clone"
            git(self._folder, "clone", "--quiet", "--no-local", self._copy(project), clone)
            _, output = self._command("history", str(project))
            for line in output.splitlines():
                if line.strip().startswith("git fetch"):
                    git(clone, *shlex.split(line)[1:])
            days = self._recent(project, self._keep_days - 1)
            assert _has(clone, *(commits[-1] for commits in days))
            self.counts["days got back"] += len(days)
        self.counts["KiB of repositories"] = _size(self._data / "git") >> 10
        self.counts["KiB in all"] = _size(self._data) >> 10

    def _command(self, *arguments, kill=None):
        moment = START + self._night * DAY
        return purgatorio_at(moment, *arguments, "--data", self._data, kill=kill)


def purgatorio_at(moment, *arguments, kill=None):
    """Return its status and output. It is killed after `kill` seconds."""
    context = multiprocessing.get_context("forkserver")
    reader, writer = context.Pipe(duplex=False)
    with tempfile.NamedTemporaryFile("r") as errors:
        words = list(map(str, arguments))
        start = (words, dict(os.environ), os.getcwd(), os.devnull, writer, errors.name)
        process = context.Process(target=_run_at, args=(moment, start))
        with reader, os.fdopen(os.dup(reader.fileno())) as output:
            with writer:
                process.start()
            if kill:
                process.join(kill)
                process.kill()
            printed = output.read()
        process.join()
        said = errors.read()
    assert "Traceback" not in said, said
    return process.exitcode, printed


def _run_at(moment, start):
    """The clock ticks from there, since the command waits out real delays."""
    # Left alone, freezegun gives a thread real time whenever its stack is shallow.
    freezegun.api.call_stack_inspection_limit = 0
    freezegun.freeze_time(datetime.fromtimestamp(moment, UTC), tick=True).start()
    forked._run(*start)


def _tip(copy):
    return try_git("/", "--git-dir", copy, "rev-parse", "--verify", "main").stdout.strip() or None


def _has(repository, *commits):
    """With all their history and files."""
    walk = ("rev-list", "--objects", "--quiet", *commits)
    return not commits or (repository.exists() and try_git(repository, *walk).returncode == 0)


def _size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main(nights=365, seed=1):
    dice = random.Random(seed)
    days = [[name for name in CHANCES if dice.random() < CHANCES[name]] for _ in range(nights - 2)]
    with tempfile.TemporaryDirectory() as folder:
        counts = Year(Path(folder), seed, keep_days=14).run(days)
    for name, count in sorted(counts.items()):
        print(f"{count:6} {name}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
