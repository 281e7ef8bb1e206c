"""A maintainer at work on one repository, who remembers what the server acknowledged."""

import os
from contextlib import closing

from dulwich.objects import Blob, Commit, Tree
from dulwich.repo import Repo

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.store.database import reading
from tests.support.events import Author
from tests.support.git import refs_of, try_git

MAIN = "refs/heads/main"


class Declined(Exception):
    """The server said no, in these words."""


class Project:
    """With a `host`, commits are put there for the server to fetch; without, they are pushed."""

    def __init__(self, server, path, host=None, peer=None):
        self.owner, self.name = Author(), path.name
        self.events, self.deleted, self.state = set(), set(), None
        self.commits, self.pushed, self.pull_refs = [], None, {}
        self._server, self._path, self.host = server, path, host
        Repo.init_bare(path, mkdir=True).close()
        sources = [host.add(self.name, path)] if host else []
        sources += [peer.clone_url(self.owner, self.name)] if peer else []
        relays = [peer.ws] if peer else []
        self.announcement = server.announcement(self.owner, self.name, *sources, relays=relays)
        self._is_announced = False

    def advance(self, size=2000):
        """Sign a new commit, and push it unless it can be fetched."""
        if not self._is_announced:
            self._publish(self.announcement)
            self._is_announced = True
        self.commits.append(self._commit(MAIN, size))
        state = self.owner.state(self.name, self.commits[-1])
        self._publish(state)
        self.state = state
        if not self.host:
            self._push(f"{MAIN}:{MAIN}")
            self.pushed = self.commits[-1]

    def propose(self):
        tip = self._commit("refs/heads/proposal", 2000)
        request = self.owner.pull_request(self.owner, self.name, tip)
        self._push(f"{tip}:refs/nostr/{request.id}")
        self.pull_refs[f"refs/nostr/{request.id}"] = tip
        self._publish(request)
        self.events.add(request.id)

    def discuss(self, content="It breaks"):
        issue = self.owner.issue(self.owner, self.name, content)
        self._publish(issue)
        self.events.add(issue.id)
        return issue

    def retract(self):
        issue = self.discuss()
        self.events.remove(issue.id)
        self._publish(self.owner.delete(issue))
        self.deleted.add(issue.id)

    def is_served(self):
        """Whether the last acknowledged state, or a later one, is served."""
        with self._server.connect() as client:
            found = client.query({"kinds": [kinds.STATE], "authors": [self.owner.pubkey]})
        return any(state["created_at"] >= self.state.created_at for state in found)

    def check_nothing_lost(self):
        server = self._server
        with reading(server.data / "events.sqlite") as database:
            rows = "SELECT json FROM served WHERE identifier = ?1 UNION ALL SELECT json FROM held"
            known = [Event.from_json(json) for (json,) in database.execute(rows, [self.name])]
        assert not self._is_announced or self.announcement in known, "an announcement is lost"
        if self.state:
            versions = (event for event in known if event.coordinate == self.state.coordinate)
            assert any(not self.state.outranks(event) for event in versions), "a state is lost"
        with server.connect() as client:
            for ids, served in ((sorted(self.events), True), (sorted(self.deleted), False)):
                for start in range(0, len(ids), 5000):
                    batch = ids[start : start + 5000]
                    count = client.count({"ids": batch})
                    assert count == len(batch) * served, f"{count} of {len(batch)} are served"
        if self.pushed or self.pull_refs:
            refs = refs_of(server.repository(self.owner, self.name))
            assert self.pull_refs.items() <= refs.items(), "a pull request's push is lost"
            since = self.commits[self.commits.index(self.pushed) :] if self.pushed else None
            assert not since or refs.get(MAIN) in since, "a push is lost"

    def _publish(self, event):
        with self._server.connect() as client:
            accepted, message = client.publish(event)
        if not accepted:
            raise Declined(message)

    def _push(self, refspec):
        done = try_git(self._path, "push", self._server.clone_url(self.owner, self.name), refspec)
        if done.returncode != 0:
            raise Declined(done.stderr)

    def _commit(self, branch, size):
        """Made without running git, which would cost more than the server's share of the work."""
        blob, tree, commit = Blob.from_string(os.urandom(size)), Tree(), Commit()
        tree.add(b"data", 0o100644, blob.id)
        commit.tree, commit.message = tree.id, b"Change the data\n"
        commit.parents = [oid.encode() for oid in self.commits[-1:]]
        commit.author = commit.committer = b"Test <test@example.invalid>"
        commit.author_time = commit.commit_time = 1_700_000_000 + len(self.commits)
        commit.author_timezone = commit.commit_timezone = 0
        with closing(Repo(self._path)) as repository:
            for part in (blob, tree, commit):
                repository.object_store.add_object(part)
            repository.refs[branch.encode()] = commit.id
        return commit.id.decode()
