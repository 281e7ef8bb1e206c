"""Readers of the change feed that must miss nothing, whoever is killed."""

import json
import subprocess
from itertools import pairwise

from purgatorio import Directory
from purgatorio.store.database import reading
from tests.support.cli import COMMAND
from tests.support.git import refs_of
from tests.support.server import wait_for


class Follower:
    """`changes --follow` into a file, whose last whole line is all that it remembers."""

    def __init__(self, data, path):
        self._data, self._path = data, path
        path.touch()

    def __enter__(self):
        lines = self._lines()
        self._path.write_bytes(b"".join(line + b"\n" for line in lines))
        self._began_with, after = len(lines), json.loads(lines[-1])["seq"] if lines else 0
        command = [*COMMAND, "changes", "--data", self._data, "--follow", f"--after={after}"]
        with self._path.open("ab") as file:
            self._process = subprocess.Popen(command, stdout=file)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def kill_and_restart(self):
        assert self._process.poll() is None, "the follower ended by itself"
        self.__exit__()
        self.__enter__()

    def is_at_work(self):
        return len(self._lines()) > self._began_with

    def entries(self):
        return list(map(json.loads, self._lines()))

    def _lines(self):
        return self._path.read_bytes().split(b"\n")[:-1]


def check_consumers(data, follower, receiver):
    """Call it when nothing changes any more. Return the entries, and the webhook's repeats."""
    directory = Directory(data)
    last = directory.last_seq()
    wait_for(lambda: len(follower.entries()) >= last and last in receiver.seqs, 120)
    entries = follower.entries()
    assert [entry["seq"] for entry in entries] == [*range(1, last + 1)], "the follower went astray"
    assert all(b <= a + 1 for a, b in pairwise([0, *receiver.seqs])), "the webhook skipped ahead"
    for posted in receiver.taken:  # Only the event may differ, by a deletion in between.
        assert posted | {"event": 0} == entries[posted["seq"] - 1] | {"event": 0}, "a seq is reused"

    refs, served = _replay(entries)
    on_disk = {
        (str(repository.address), name): oid
        for repository in directory.repositories()
        for name, oid in refs_of(repository.path).items()
    }
    assert refs == on_disk, f"the feed is wrong about {refs.items() ^ on_disk.items()}"
    with reading(data / "events.sqlite") as database:
        stored = {id.hex() for (id,) in database.execute("SELECT id FROM served")}
    assert served == stored, f"the feed is wrong about {served ^ stored}"
    return last, len(receiver.taken) - last


def _replay(entries):
    """The refs and the served events, as somebody knows them who has only read the feed."""
    refs, served = {}, {}
    for entry in entries:
        for update in entry.get("updates", ()):
            key = entry["repo"], update["ref"]
            assert refs.pop(key, None) == update["old"], f"{entry} does not follow on the last"
            refs |= {key: update["new"]} if update["new"] else {}
        if entry["type"] == "dropped":
            served.pop(entry["id"], None)
        elif event := entry.get("event"):
            # Each author here has one repository, and so one announcement and one state.
            slot = (event["pubkey"], event["kind"]) if event["kind"] >= 30000 else event["id"]
            served[slot] = event["id"]
    return refs, set(served.values())
