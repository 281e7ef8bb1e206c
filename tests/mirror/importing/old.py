"""A git directory as ngit-grasp keeps one, and the command that imports it."""

import hashlib
import json
import os

from tests.support.cli import purgatorio
from tests.support.forked import Forked
from tests.support.git import git
from tests.support.server import wait_for


class OldDisk:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def bare(self, place):
        git(self.path, "init", "--quiet", "--bare", "--template=", "--initial-branch=main", place)
        return self.path / place

    def add(self, home, identifier, work, refs, shared=True):
        """With `shared`, the objects are the family's, under a path that has gone stale."""
        repository = self.bare(f"{home}/{identifier}.git")
        if shared:
            family = f".grasp/families/sha1/{identifier}.git"
            work.git("push", self.bare(family), *(f"{o}:refs/grasp/{o}" for o in {*refs.values()}))
            (repository / "objects/info/alternates").write_text(f"/moved/away/{family}/objects\n")
            lines = (f"{oid} {name}\n" for name, oid in refs.items())
            (repository / "packed-refs").write_text("".join(lines))
        else:
            work.git("push", repository, *(f"{oid}:{name}" for name, oid in refs.items()))
        return repository


def fingerprint(directory):
    """Changes if anything in it is written to, made or removed."""
    return {
        path: (
            path.stat().st_mtime_ns,
            path.stat().st_ctime_ns,
            path.is_file() and hashlib.sha256(path.read_bytes()).digest(),
        )
        for path in (directory, *directory.rglob("*"))
        if ".grasp/staging" not in str(path)  # A running ngit-grasp clears that when it likes.
    }


def run_import(source, git_dir, data, *flags, status=0):
    done = purgatorio("import", source, "--from", git_dir, "--data", data, "--json", *flags)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def interrupt_import(source, git_dir, data, *flags, signal, when):
    """Return the exit status, and what it said."""
    arguments = ["import", source, "--from", git_dir, "--data", data, *flags]
    log = data.with_name("import.log")
    log.touch()
    process = Forked(arguments, os.environ, log)
    with process.stdout:
        try:
            wait_for(when)
        finally:
            process.send_signal(signal)
        return process.wait(30), log.read_text()


def packs(data):
    return set(data.glob("git/**/*.pack"))
