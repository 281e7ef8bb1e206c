import json

import pytest

from purgatorio.cli.demo.host import GitHost
from tests.support.cli import purgatorio, write_events
from tests.support.git import Work


class Backup:
    """A directory into which one file of events is mirrored again and again."""

    def __init__(self, folder):
        self.data, self.file = folder / "data", folder / "events.jsonl"

    def run(self, events, *flags):
        """`events` may be a relay's URL instead."""
        source = events if isinstance(events, str) else write_events(self.file, events)
        return purgatorio("mirror", source, "--data", self.data, "--allow-private-hosts", *flags)

    def report(self, events, *flags):
        done = self.run(events, "--json", *flags)
        return done.returncode, json.loads(done.stdout)

    def wait_a_day(self):
        """As far as the daily upkeep is concerned."""
        file = self.data / "mirror.json"
        ledger = json.loads(file.read_text())
        file.write_text(json.dumps(ledger | {"swept_at": ledger["swept_at"] - 86400}))

    def path(self, owner, identifier="repo"):
        return self.data / f"git/{owner.npub}/{identifier}.git"


@pytest.fixture
def backup(tmp_path):
    return Backup(tmp_path)


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path / "work")


@pytest.fixture
def host(work):
    with GitHost("127.0.0.2") as host:
        host.clone = host.add("repo.git", work.git_dir)
        yield host
