import os
import re
import subprocess
import sys

import pytest

from tests.crash.disk import Disk, Recorder
from tests.crash.power_cuts import Recording
from tests.support.cli import ROOT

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
    for _ in range(6):
        recording.cut_anywhere()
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
