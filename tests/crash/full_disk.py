"""python -m tests.crash.full_disk [--rounds N]

Runs itself again in a private mount namespace, where the data directory is a small tmpfs.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from purgatorio.cli.demo.host import GitHost
from purgatorio.settings import KIB, MIB
from tests.support.arguments import natural, parser_for, positive, run_check
from tests.support.git import git
from tests.support.project import Declined, Project
from tests.support.server import BUSY, Server, wait_for

_CLEAR = re.compile(r"disk is full|No space left on device")
_MOUNT = ("sh", "-c", 'mount -t tmpfs -o size=96m tmpfs "$0" && exec "$@"')


def on_a_small_disk(directory):
    """What to put before a command so that it sees a tmpfs there; None if that is not allowed."""
    for options in ((), ("--map-root-user",)) if shutil.which("unshare") else ():
        command = ["unshare", *options, "--mount", *_MOUNT, str(directory)]
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    return None


def fill(ballast, leaving):
    with ballast.open("ab", buffering=0) as file:
        with suppress(OSError):
            while True:
                file.write(bytes(MIB))
        file.truncate(max(0, ballast.stat().st_size - leaving))


def run(root, floor, rounds):
    """Each round leaves a little more room, so that the disk runs out at another write."""
    ballast, refusals = root / "data/ballast", Counter()
    with (
        GitHost("127.0.0.2") as host,
        Server(root / "data", min_free_bytes=floor, **BUSY) as server,
    ):
        pushed, fetched = Project(server, root / "pushed"), Project(server, root / "fetched", host)
        projects = [pushed, fetched]
        pushed.advance()
        for number in range(rounds):
            projects.append(newcomer := Project(server, root / f"newcomer{number}"))
            actions = [
                partial(pushed.advance, 40 * KIB),
                partial(fetched.advance, 40 * KIB),
                pushed.propose,
                newcomer.advance,
                pushed.retract,
            ]
            actions = actions[number % 5 :] + actions[: number % 5]
            fill(ballast, leaving=floor + number * 12 * KIB)
            refused = [attempt(action) for action in actions]
            fill(ballast, leaving=0)
            refused += [attempt(pushed.propose), until_refused(pushed)]
            assert all(refused[-2:]), "a full disk took more data"
            refusals.update(filter(None, refused))
            if number % 3 == 1:
                server.kill()
                server.start()
            check_reading(server, pushed, root / "clone")

            ballast.unlink()
            if fetched.state:  # What was acknowledged is fetched without anybody asking again.
                wait_for(fetched.is_served, 150)
            for action in actions:
                wait_for(lambda action=action: not attempt(action), 60)
            wait_for(fetched.is_served, 150)
            for project in projects:
                project.check_nothing_lost()
        server.assert_verifies()
    return refusals


def attempt(action):
    """Return the refusal, which must name its cause, or None."""
    try:
        action()
    except Declined as declined:
        found = [line for line in str(declined).splitlines() if _CLEAR.search(line)]
        assert found, f"an unclear error: {declined}"
        return found[0].strip()
    return None


def until_refused(project):
    """The database's log may have room inside it for a while."""
    attempts = (attempt(partial(project.discuss, "x" * 100_000)) for _ in range(1000))
    return next(filter(None, attempts), None)


def check_reading(server, project, clone):
    project.check_nothing_lost()
    git(clone.parent, "clone", "--bare", server.clone_url(project.owner, project.name), clone)
    git(clone, "cat-file", "-e", project.pushed)
    shutil.rmtree(clone)


def main():
    parser = parser_for("tests.crash.full_disk", "Fill a server's disk, and free it again.")
    parser.add_argument("--rounds", type=positive, default=20, help="for each floor")
    parser.add_argument(
        "--floor",
        type=natural,
        action="append",
        help="min-free-bytes, repeatable; without it, 4 MiB and 0",
    )
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        refusals = run(options.inside, options.floor[0], options.rounds)
        print("The errors above and these refusals are what a full disk should give:")
        for text, times in refusals.most_common():
            print(f"{times:>6} {text}")
        print(f"min-free-bytes {options.floor[0]}: recovered in every round, of {options.rounds}.")
        return
    for floor in options.floor or (4 * MIB, 0):
        with tempfile.TemporaryDirectory() as root:
            Path(root, "data").mkdir()
            prefix = on_a_small_disk(Path(root, "data"))
            if prefix is None:
                sys.exit("cannot mount a tmpfs in a private namespace here")
            again = [sys.executable, "-m", __spec__.name, "--inside", root]
            arguments = ["--floor", str(floor), "--rounds", str(options.rounds)]
            if status := subprocess.call([*prefix, *again, *arguments]):
                sys.exit(status)


if __name__ == "__main__":
    run_check(main)
