"""python -m tests.crash.power_cuts [--cuts N]"""

import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from random import Random
from unittest.mock import patch

from purgatorio.actors.system import System
from purgatorio.admin.purge import finish_purges
from purgatorio.admin.purge_notes import purge_notes
from purgatorio.admin.verify import audit
from purgatorio.cli.demo.host import GitHost
from purgatorio.git.directory import DataDirectory
from purgatorio.git.journal import pending_changes
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.server.identity import operator_key
from purgatorio.settings import Settings
from purgatorio.store.database import reading
from purgatorio.store.inspection import dirty_repositories
from tests.admin.conftest import run
from tests.admin.controls.conftest import holders
from tests.crash.disk import Disk, Recorder
from tests.support.arguments import parser_for, positive, run_check
from tests.support.cli import COMMAND
from tests.support.events import Author
from tests.support.git import refs_of, try_git
from tests.support.project import MAIN, Project
from tests.support.server import BUSY, Server, wait_for

_CUTS_PER_RECORDING = 125


class RecordedServer(Server):
    def __init__(self, recorder):
        super().__init__(recorder.root / "data", "--no-sync", command=COMMAND, **BUSY)
        self._recorder = recorder

    def start(self):
        with patch.dict(os.environ, self._recorder.environment):
            return super().start()


class Witness(Project):
    """Notes how far the record had got at each acknowledgement."""

    def __init__(self, recorder, *arguments):
        super().__init__(*arguments)
        self.accepted, self.refs_set = [], []
        self._recorder = recorder

    def advance(self, size=2000):
        super().advance(size)
        if self.host:
            wait_for(self.is_served)
            self.refs_set.append((self._recorder.position(), MAIN, self.commits[-1]))

    def share(self):
        """Take on a co-maintainer, whose repository gets these packs."""
        self.partner = partner = Author()
        for one, other in ((self.owner, partner), (partner, self.owner)):
            self.theirs = self._server.announcement(one, self.name, maintainers=[other])
            self._publish(self.theirs)

    def part(self):
        """The co-maintainer withdraws their repository."""
        self._publish(self.partner.delete(self.theirs))

    def _publish(self, event):
        super()._publish(event)
        self.accepted.append((self._recorder.position(), event))

    def _push(self, refspec):
        super()._push(refspec)
        source, ref = refspec.split(":")
        oid = self.commits[-1] if ref == MAIN else source
        self.refs_set.append((self._recorder.position(), ref, oid))

    def check(self, position, data, stored):
        deleted = {tag[1] for one in stored if one.kind == 5 for tag in one.tags if tag[0] == "e"}
        for event in (event for at, event in self.accepted if at <= position):
            if event.id in deleted:
                assert event not in stored, "a deletion is lost"
            elif event not in stored:
                versions = (one for one in stored if one.coordinate == event.coordinate)
                is_replaced = event.coordinate and any(one.outranks(event) for one in versions)
                assert is_replaced, f"an event of kind {event.kind} is lost"
        repository = data.repository(RepoAddress(self.owner.pubkey, self.name))
        refs = refs_of(repository.path) if repository.exists() else {}
        for ref, oid in ((ref, oid) for at, ref, oid in self.refs_set if at <= position):
            since = self.commits[self.commits.index(oid) :] if ref == MAIN else [oid]
            assert refs.get(ref) in since, f"a push to {ref} is lost"


class Doomed(Project):
    """Is purged as soon as it has a commit."""

    def __init__(self, recorder, *arguments):
        super().__init__(*arguments)
        self.advance()
        run(self._server.data, "purge", self.owner.npub, "--yes")
        self.purged_at = recorder.position()

    def check(self, position, data, stored, was_begun):
        if position >= self.purged_at or was_begun:
            assert self.owner.pubkey not in {event.pubkey for event in stored}, "a purge is lost"
            assert not holders(data.root, *self.commits), "a purged commit is on disk"


class Recording:
    """A real server's life, from an empty disk to a clean stop."""

    def __init__(self, home, rounds, seed=0):
        self._home, self._random = home, Random(seed)
        self.recorder = recorder = Recorder(home)
        self._server = server = RecordedServer(recorder)
        with GitHost("127.0.0.2") as host:
            server.start()
            try:
                self._work(server, host, rounds)
            finally:
                assert server.stop() == 0 and "Traceback" not in server.log, server.log
        self.disk = Disk(recorder)
        self.disk.rebuild(home / "whole", recorder.position(), lambda _: True)
        assert _contents(home / "whole") == _contents(recorder.root), "the record has gaps"

    def _work(self, server, host, rounds):
        pushed = Witness(self.recorder, server, self._home / "pushed")
        fetched = Witness(self.recorder, server, self._home / "fetched", host)
        self._witnesses = pushed, fetched
        for number in range(rounds):
            pushed.advance(self._random.choice((2000, 200_000)))
            fetched.advance()
            pushed.propose()
            pushed.retract()
            pushed.discuss()
            if number % 3 == 0:
                pushed.share()
            elif number % 3 == 1:
                pushed.part()
            else:
                server.restart()
            if number == 0:
                self._doomed = Doomed(self.recorder, server, self._home / "doomed")

    def acknowledgements(self):
        """The moments at which most is promised and least is synced."""
        moments = {at for one in self._witnesses for at, *_ in one.accepted + one.refs_set}
        return sorted({*moments, self._doomed.purged_at})

    def during_the_purge(self):
        earlier = max(at for at in self.acknowledgements() if at < self._doomed.purged_at)
        changes = (change for change in self.disk.changes if change.position > earlier)
        began = next(one for one in changes if any("purge-" in name for _, name, _ in one.names))
        positions = (change.position for change in self.disk.changes)
        return [at for at in positions if began.position <= at <= self._doomed.purged_at]

    def tally(self):
        return {
            "changes recorded": len(self.disk.changes),
            "events acknowledged": sum(len(one.accepted) for one in self._witnesses),
            "pushes and fetches acknowledged": sum(len(one.refs_set) for one in self._witnesses),
        }

    def cut_anywhere(self):
        """Return how it chose what is lost."""
        changes = self.disk.changes
        renames = [change.position for change in changes if change.names]
        everywhere = [change.position for change in changes]
        moments = (self.acknowledgements(), renames, everywhere, self.during_the_purge())
        return self.cut_among(self._random.choice(moments))

    def cut_among(self, positions):
        position = self._random.choice(positions)
        loss, survives = some_loss(self._random, self.disk, position)
        try:
            self.cut(self.disk, position, survives)
        except Exception as error:
            error.add_note(f"The cut at {position} lost {loss}.")
            raise
        return loss

    def cut(self, disk, position, survives):
        target = self._home / "after"
        shutil.rmtree(target, ignore_errors=True)
        disk.rebuild(target, position, survives)
        data = DataDirectory(target / "data")
        # What `purgatorio serve` does to the directory, without the cost of starting it.
        settings = Settings(data=data.root, domain=self._server.domain, fetch_workers=2)
        was_purging = bool(purge_notes(data.root))
        with System(settings, None, hunting=False) as system:
            operator_key(data)
            finish_purges(system)
        with reading(data.database) as database:
            rows = database.execute("SELECT json FROM served UNION ALL SELECT json FROM held")
            stored = {Event.from_json(json) for (json,) in rows}
            unfinished = dirty_repositories(database)
        for path in data.root.glob("git/*/*.git"):
            walk = try_git(path, "--git-dir=.", "rev-list", "--objects", "--all", "--quiet")
            assert walk.returncode == 0, f"git cannot follow the refs: {walk.stderr}"
        for witness in self._witnesses:
            witness.check(position, data, stored)
        self._doomed.check(position, data, stored, was_purging)
        # The audit passes over a repository that has work left.
        assert not unfinished and not pending_changes(data), "the start left work undone"
        differences = audit(data).differences
        assert not differences, f"verify finds {differences}"


def some_loss(random, disk, position):
    """Words for what a cut loses, and a test of whether an unsynced change survives it."""
    so_far = (change.position for change in disk.changes if change.position <= position)
    horizon = random.choice([0, *so_far][-40:])
    losses = {
        "all that was unsynced": lambda _: False,
        "unsynced data, but no names": lambda change: change.names,
        "the latest unsynced changes": lambda change: change.position <= horizon,
        "unsynced changes at random": lambda _: random.random() < 0.5,
    }
    return random.choice(list(losses.items()))


def _contents(root):
    """SQLite changes its shared memory without system calls, and the log is the test's own.

    A stop kills a repack's git, perhaps between a step on its scratch file and the record of it.
    """
    unrecorded = {*root.glob("data/*-shm"), *root.glob("data/tmp/**/tmp_*")}
    paths = set(root.glob("data/**/*")) - unrecorded
    return {path.relative_to(root): path.is_file() and path.read_bytes() for path in paths}


def main():
    parser = parser_for("tests.crash.power_cuts", "Cut a server's power, and start it again.")
    parser.add_argument(
        "--cuts", type=positive, default=500, help="each takes about a quarter of a second"
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the moments")
    options, tally = parser.parse_args(), Counter()
    if not Recorder.works_here():
        return "this needs Linux and a C compiler"
    for first in range(0, options.cuts, _CUTS_PER_RECORDING):
        with tempfile.TemporaryDirectory() as home:
            recording = Recording(Path(home), rounds=6, seed=options.seed + first)
            tally.update(recording.tally())
            for number in range(first, min(first + _CUTS_PER_RECORDING, options.cuts)):
                tally[f"cuts that lost {recording.cut_anywhere()}"] += 1
                print(number + 1, end=" ", flush=True)
    print()
    for name, times in sorted(tally.items()):
        print(f"{times:>8,} {name}")
    print("Nothing acknowledged was lost, and every start verified.")
    return None


if __name__ == "__main__":
    run_check(main)
