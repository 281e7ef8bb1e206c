"""python -m tests.crash.kills [--kills N]"""

import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from random import Random

from purgatorio.admin.verify import audit
from purgatorio.cli.demo.host import GitHost
from purgatorio.git.directory import DataDirectory
from purgatorio.store.database import reading
from tests.crash.consumers import Follower, check_consumers
from tests.support.arguments import parser_for, positive, run_check
from tests.support.cli import COMMAND
from tests.support.git import git
from tests.support.project import Declined, Project
from tests.support.receiver import Receiver
from tests.support.server import BUSY, Server, wait_for


class Ordeal:
    def __init__(self, root, server, host, follower, seed):
        self.tally = Counter()
        self._root, self._server, self._host = root, server, host
        self._follower = follower
        self._random = Random(seed)
        self._projects = []
        self._talk, self._pulls = self._new_project(), self._new_project()
        self._pushed, self._fetched = self._new_project(), self._new_project(host)
        for project in self._projects:
            project.advance()

    def kill_once(self):
        random, server = self._random, self._server
        if random.random() < 0.05:  # Repositories must be born under fire too.
            self._pushed = self._new_project()
        if random.random() < 0.05:
            self._fetched = self._new_project(self._host)
        self._kill_under_load()
        self._note_what_was_interrupted()
        if random.random() < 0.1:
            self._kill_while_starting()
        server.start()
        for project in self._projects:
            project.check_nothing_lost()
        # What `purgatorio verify` runs, without the cost of starting it.
        assert audit(DataDirectory(server.data)).differences == []
        assert "Traceback" not in server.log, server.log

    def finish(self):
        """Interrupted fetches complete by themselves, and git finds every repository sound."""
        for project in self._projects:
            if project.state and project.host:
                wait_for(project.is_served, 150)
            if project.state:
                git(self._server.repository(project.owner, project.name), "fsck", "--strict")
        self._server.assert_verifies()

    def _new_project(self, host=None):
        path = self._root / f"project{len(self._projects)}"
        self._projects.append(Project(self._server, path, host))
        return self._projects[-1]

    def _kill_under_load(self):
        random, dying = self._random, threading.Event()
        size = random.choice((2000, 2000, 2000, 200_000))
        loads = {
            "pushes": (lambda: self._pushed.advance(size), 0),
            "states to fetch": (lambda: self._fetched.advance(size), 0.1),
            "pull requests": (self._pulls.propose, 0.1),
            "issues": (self._talk.discuss, 0.02),
            "deletions": (self._talk.retract, 0.2),
        }

        def repeat(name):
            action, pause = loads[name]
            while not dying.is_set():
                try:
                    action()
                except (Declined, OSError, ValueError):
                    if not dying.is_set():
                        raise
                else:
                    self.tally[f"{name} acknowledged"] += 1
                    dying.wait(pause)

        # Counting pushes, not seconds, keeps the kills among the work on any machine.
        target = self.tally["pushes acknowledged"] + random.randint(0, 3)
        with ThreadPoolExecutor(len(loads)) as threads:
            running = [threads.submit(repeat, name) for name in loads]
            try:
                wait_for(
                    lambda: (
                        self.tally["pushes acknowledged"] >= target
                        or any(one.done() for one in running)
                    ),
                    120,
                )
                time.sleep(random.uniform(0, 0.3))
                if random.random() < 0.5 and self._follower.is_at_work():
                    self._follower.kill_and_restart()
                    self.tally["kills of the feed's follower"] += 1
                if random.random() < 0.3:
                    self._await_ref_change()
            finally:
                dying.set()
                self._server.kill()
            for one in running:
                one.result()
        self.tally["kills under load"] += 1

    def _await_ref_change(self):
        """The moment between an event's write and its refs is too short to hit by chance alone."""
        deadline = time.monotonic() + 2
        with reading(self._server.data / "events.sqlite") as database:
            while time.monotonic() < deadline and not _has_dirty_marks(database):
                time.sleep(0.0005)

    def _kill_while_starting(self):
        """Once start-up has begun to clear the scratch directory, it is about to replay."""
        server = self._server
        marker = server.data / "tmp/tmpstarting"
        marker.mkdir()
        with ThreadPoolExecutor(1) as threads:
            starting = threads.submit(server.start)
            while marker.exists() and not starting.done():
                time.sleep(0.001)
            time.sleep(self._random.uniform(0, 0.03))
            server.process.kill()
            with suppress(AssertionError):
                starting.result()
        server.kill()
        self.tally["kills during start-up"] += 1

    def _note_what_was_interrupted(self):
        data = self._server.data
        self.tally["kills that left a transfer or repack"] += any(data.glob("tmp/tmp*"))
        self.tally["kills that left a pack journal"] += any(data.glob("journal/*"))
        # Read-only, so that the log of the database is left for the server to recover.
        with reading(data / "events.sqlite") as database:
            self.tally["kills that left refs to set"] += _has_dirty_marks(database)


def _has_dirty_marks(database):
    return bool(database.execute("SELECT 1 FROM dirty").fetchall())


def run(root, kills, seed=0, progress=lambda _: None):
    with (
        GitHost("127.0.0.2") as host,
        Receiver() as receiver,
        Server(root / "data", command=COMMAND, webhooks=receiver.url, **BUSY) as server,
        Follower(server.data, root / "followed") as follower,
    ):
        ordeal = Ordeal(root, server, host, follower, seed)
        for number in range(1, kills + 1):
            ordeal.kill_once()
            progress(number)
        ordeal.finish()
        entries, repeats = check_consumers(server.data, follower, receiver)
        ordeal.tally.update({"entries of the feed": entries, "webhook posts repeated": repeats})
    return ordeal.tally


def main():
    parser = parser_for("tests.crash.kills", "Kill a busy server, and check what survives.")
    parser.add_argument("--kills", type=positive, default=200, help="each takes about two seconds")
    parser.add_argument("--seed", type=int, default=0, help="chooses the moments")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        tally = run(
            Path(root), options.kills, options.seed, lambda n: print(n, end=" ", flush=True)
        )
    for name, times in sorted(tally.items()):
        print(f"{times:>8,} {name}")
    print("Nothing acknowledged was lost, every restart verified, and the feed told it all.")


if __name__ == "__main__":
    run_check(main)
