from dataclasses import dataclass

import pytest

from purgatorio.store.database import reading
from purgatorio.store.feed import entries_after
from tests.admin.conftest import run, serving
from tests.support.events import Author
from tests.support.git import Work, refs_of
from tests.support.server import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared: a test keeps to its own keys and identifier."""
    with serving(tmp_path_factory.mktemp("admin") / "data", "--contributor-repos") as running:
        yield running


@dataclass
class Hosted:
    """A served repository with an issue, a reply to that, and a stranger's pull request."""

    server: Server
    work: Work
    name: str

    def __post_init__(self):
        server, work = self.server, self.work
        self.owner, self.guest = Author(), Author()
        self.tip = work.commit(f"the code of {self.name}")
        self.announcement, self.state = server.host_repository(self.owner, self.name, work)
        self.url = server.clone_url(self.owner, self.name)
        self.path = server.repository(self.owner, self.name)
        self.target = f"{self.owner.npub}/{self.name}"
        self.issue = self.guest.issue(self.owner, self.name, f"an issue of {self.name}")
        self.reply = Author().reply(self.issue, f"a reply in {self.name}")
        self.proposal = work.commit(f"a proposal for {self.name}", "PROPOSAL")
        work.git("reset", "--quiet", "--hard", self.tip)
        self.request = self.guest.pull_request(self.owner, self.name, self.proposal)
        work.git("push", self.url, f"{self.proposal}:refs/nostr/{self.request.id}")
        server.publish(self.issue, self.reply, self.request)
        self.events = {self.announcement, self.state, self.issue, self.reply, self.request}

    def served(self, *more):
        events = {event.id: event for event in (*self.events, *more)}
        with self.server.connect() as client:
            return {events[one] for one in client.ids({"ids": list(events)})}

    def refs(self):
        return refs_of(self.path)

    def answers(self):
        """The status of its page, and of git's first request."""
        path = self.server.path(self.owner, self.name)
        paths = (path, f"{path}/info/refs?service=git-upload-pack")
        return {self.server.get(one).status for one in paths}

    def run(self, *arguments, status=0):
        return run(self.server.data, *arguments, status=status)


@pytest.fixture
def hosted(server, tmp_path):
    return Hosted(server, Work(tmp_path / "work"), tmp_path.name)


def refusal(server, event):
    with server.connect() as client:
        accepted, message = client.publish(event)
    assert not accepted, message
    return message


def whole_feed(data):
    with reading(data / "events.sqlite") as database:
        return entries_after(database, 0, 10_000)


def holders(root, *contents):
    """The files that have any of these texts, or any of these object ids in a pack's index."""
    forms = [text.encode() for text in contents if len(text) != 40]
    forms += [bytes.fromhex(oid) for oid in contents if len(oid) == 40]
    files = (file for file in root.rglob("*") if file.is_file())
    return [file for file in files if any(form in file.read_bytes() for form in forms)]
