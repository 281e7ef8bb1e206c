"""`purgatorio import`, against a mirror of the same repositories."""

import json
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from bench.git import MAIN, small_repositories
from bench.harness import Bench, alternate, require, timed
from bench.hosts import Remote, hosted
from bench.mirror import mirror
from bench.peers import Peers, peer_url
from bench.processes import ENVIRONMENT, PURGATORIO, UNTHROTTLED
from bench.report import Figure, at_most, measured, ratio
from purgatorio.git.repository import Repository


def many(bench: Bench) -> Iterator[Figure]:
    """Import of 1,000 small repositories, against an unthrottled mirror of them"""
    repositories = small_repositories(bench, bench.scaled(1000))
    with hosted(repositories, hosts=10) as remotes:
        git_dir = _lay_out(bench.scratch(), remotes, [path for path, _ in repositories])
        events = [event for remote in remotes for event in remote.events()]

        def import_twice() -> list[float]:
            run = partial(_import, git_dir, bench.scratch(), len(remotes))
            return [run(), run()]

        def fetch() -> list[float]:
            return [mirror(bench, events, bench.scratch(), *UNTHROTTLED).seconds]

        with Peers({peer_url(0): events}):
            imports, mirrors = alternate(bench.runs(3), import_twice, fetch)
    first, again = zip(*imports, strict=True)
    mirrored = [seconds for (seconds,) in mirrors]
    yield measured("purgatorio import", first, "s")
    yield measured("purgatorio mirror", mirrored, "s")
    yield ratio("import / mirror", first, mirrored, at_most(1))
    yield measured("import again, with nothing new", again, "s")


def _lay_out(git_dir: Path, remotes: Sequence[Remote], paths: Sequence[Path]) -> Path:
    """As ngit-grasp does: the refs by owner, and the objects by identifier."""
    for remote, path in zip(remotes, paths, strict=True):
        address = remote.project.address
        objects = git_dir / f".grasp/families/sha1/{address.identifier}.git/objects"
        shutil.copytree(path / "objects", objects)
        view = Repository(git_dir / f"{address}.git")
        view.path.parent.mkdir()
        view.create()
        view.update({}, head=MAIN)
        view.set_refs({MAIN: remote.tip})
    return git_dir


def _import(git_dir: Path, data: Path, count: int) -> float:
    """The hosts are on loopback, which it may not fetch from: all has to come from the disk."""
    command = [*PURGATORIO, "import", peer_url(0), f"--from={git_dir}", f"--data={data}", "--json"]
    with timed() as watch:
        done = subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE)
    require(done.returncode == 0, f"import exited with status {done.returncode}")
    require(json.loads(done.stdout)["repositories"] == count, "not every repository was imported")
    return watch.seconds
