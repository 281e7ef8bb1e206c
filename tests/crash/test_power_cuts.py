import os
import re
import subprocess
import sys
from random import Random

import pytest

from purgatorio import Settings
from purgatorio.cli.demo.host import GitHost
from tests.actors.conftest import HERE, Engine
from tests.admin.conftest import problems
from tests.crash.disk import Disk, Recorder
from tests.crash.power_cuts import Recording, some_loss
from tests.support.cli import COMMAND, ROOT
from tests.support.git import Work
from tests.takedowns.test_upgrade import ARCHIVE, COMMITS, SERVED, commits_on_disk, served

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.skipif(not Recorder.works_here(), reason="needs Linux and a C compiler"),
]

_SYNCS = {
    "events.sqlite-wal": "an event of kind .* is lost",
    "packed-refs.lock": "a push to .* is lost",
    "tmp_pack_*": "git cannot follow the refs",
    "objects/pack": "git cannot follow the refs",
    "fetched.git": "a push to .* is lost",
}
"""What is synced, and how it shows if it is not."""
_DISPOSABLE = re.compile(r"/tmp\b|/journal/(?!.*entry.json)|sqlite-")


def test_a_power_cut_loses_nothing_acknowledged_unless_a_sync_is_removed(tmp_path):
    recording = Recording(tmp_path, rounds=2)
    for _ in range(4):
        recording.cut_anywhere()
        recording.cut_among(recording.during_the_purge())
    recording.cut(recording.disk, recording.during_the_purge()[-1], lambda _: False)
    position = recording.acknowledgements()[-1]
    recording.cut(recording.disk, position, lambda _: False)
    for synced, complaint in _SYNCS.items():
        careless = Disk(recording.recorder, without_syncs_of=synced)
        with pytest.raises(AssertionError, match=complaint):
            recording.cut(careless, position, lambda _: False)


def test_a_step_is_on_disk_when_it_returns(tmp_path):
    recorder = Recorder(tmp_path)
    command = [sys.executable, "-m", "tests.crash.file_steps", recorder.root, recorder.log]
    environment = os.environ | recorder.environment
    steps = subprocess.check_output(command, cwd=ROOT, env=environment, text=True).splitlines()
    disk = Disk(recorder)

    def names(position, keeps_unsynced):
        target = tmp_path / f"{position}-{keeps_unsynced}"
        disk.rebuild(target, position, lambda _: keeps_unsynced)
        found = (f"/{path.relative_to(target)}" for path in target.rglob("*"))
        return {name for name in found if not _DISPOSABLE.search(name)}

    assert steps
    for position, step in (line.split(" ", 1) for line in steps):
        assert names(int(position), False) == names(int(position), True) != set(), step


def test_an_upgrade_that_loses_power_is_made_good_by_the_next_start(tmp_path):
    recorder, random = Recorder(tmp_path), Random(0)
    command = [sys.executable, "-m", "tests.crash.upgrade", ARCHIVE, recorder.root, recorder.log]
    unpacked = int(
        subprocess.check_output(command, cwd=ROOT, env=os.environ | recorder.environment)
    )
    disk = Disk(recorder)
    positions = [change.position for change in disk.changes if change.position > unpacked]
    for position in random.sample(positions, int(os.environ.get("UPGRADE_CUTS", 6))):
        loss, survives = some_loss(random, disk, position)
        disk.rebuild(after := tmp_path / str(position), position, survives)
        with Engine(Settings(data=after / "data", domain=HERE)) as engine:
            assert served(engine) == SERVED, f"the cut at {position} lost {loss}"
        assert commits_on_disk(after / "data") == COMMITS.keys() and not problems(after / "data")


def test_a_repository_that_its_first_pack_makes_is_whole_or_not_there(tmp_path, alice):
    recorder, random, work = Recorder(tmp_path), Random(0), Work(tmp_path / "work")
    commit, file = work.commit("one"), tmp_path / "events.jsonl"
    with GitHost("127.0.0.2") as host:
        state = alice.state("repo", commit)
        events = alice.announce("repo", host.add("repo.git", work.path / ".git")), state
        file.write_bytes(b"\n".join(event.to_json() for event in events))
        mirror = ["mirror", file, "--data", recorder.root / "data", "--allow-private-hosts"]
        subprocess.run([*COMMAND, *mirror], env=os.environ | recorder.environment, check=True)
    disk = Disk(recorder)
    named = {name: change.position for change in disk.changes for _, name, _ in change.names}
    later = [change.position for change in disk.changes if change.position > named["repo.git"]]
    for position in (named["repo.git"], *random.sample(later, 6), later[-1]):
        loss, survives = some_loss(random, disk, position)
        if position == later[-1]:
            loss, survives = "all that was unsynced", lambda _: False
        disk.rebuild(after := tmp_path / str(position), position, survives)
        with Engine(Settings(data=after / "data")) as engine:
            if position == later[-1] or engine.is_served(state):
                assert engine.refs(alice, "repo") == {"refs/heads/main": commit}, loss
        assert not problems(after / "data"), f"the cut at {position} lost {loss}"
