"""Many relay clients and a few git users, at a steady pace."""

import itertools
import shutil
import time
from collections import Counter
from random import Random

from purgatorio.nostr.negentropy import Initiator, Items
from tests.support.events import Author
from tests.support.git import git
from tests.support.project import Project
from tests.support.relay import PONG
from tests.support.server import wait_for

EPHEMERAL, ARTICLE = 20001, 30023


class Traffic:
    def __init__(self, root, server, host, peer, connections):
        self.tally = Counter()
        self._root, self._server, self._host = root, server, host
        self._peer = peer
        self._random = Random(0)
        self._pushed = [Project(server, root / f"pushed{number}") for number in range(4)]
        self._fetched = [Project(server, root / f"fetched{number}", host) for number in range(2)]
        self._shared = Project(server, root / "shared", peer=peer)
        self._pushed.append(self._shared)
        self._projects = self._pushed + self._fetched
        for project in self._projects:
            project.advance()
        peer.publish(self._shared.announcement)
        wait_for(lambda: peer.serves(self._shared.announcement), 120)
        self._people = [Author() for _ in range(20)]
        self._sync()
        self._keep_alive_at = 0
        self._clients = [self._connect() for _ in range(connections)]
        self._turns = itertools.cycle(range(connections))

    def close(self):
        for client in self._clients:
            client.close()

    def use_relay(self):
        """The next client in turn does one thing, and reads its live events on the way."""
        self._keep_alive()
        turn = next(self._turns)
        client = self._clients[turn]
        weights = {self._query: 8, self._chat: 3, self._revise: 3, self._report: 1}
        weights |= {self._resubscribe: 2, self._reconcile: 1, self._blunder: 1, self._leave: 2}
        (action,) = self._random.choices(list(weights), weights.values())
        self._clients[turn] = action(client) or client
        self.tally.update([action.__name__.strip("_"), "relay actions in all"])
        live = [(frame[1], frame[2]["id"]) for frame in client.skipped if frame[0] == "EVENT"]
        assert len(set(live)) == len(live), "a subscription got an event twice"
        self.tally["live event"] += len(live)
        client.skipped.clear()

    def use_git(self, number):
        actions = (self._push, self._fetch, self._clone, self._browse, self._strand, self._sync)
        action = actions[number % len(actions)]
        action()
        self.tally[action.__name__.strip("_")] += 1

    def check_nothing_lost(self):
        for project in self._projects:
            project.check_nothing_lost()
        wait_for(lambda: self._server.serves(self._from_peer), 120)

    def _keep_alive(self):
        """These clients read only in their turn: on a slow machine, too late for a ping."""
        if time.monotonic() > self._keep_alive_at:
            self._keep_alive_at = time.monotonic() + 60
            for client in self._clients:
                client.send_raw(b"", PONG)

    def _connect(self):
        client = self._server.connect()
        self._resubscribe(client)
        return client

    def _resubscribe(self, client):
        author = self._random.choice(self._people).pubkey
        client.subscribe("live", {"#a": [self._coordinate()], "authors": [author], "limit": 0})

    def _leave(self, client):
        client.close()
        return self._connect()

    def _query(self, client):
        client.query({"#a": [self._coordinate()], "limit": 20})

    def _chat(self, client):
        self._publish(client, EPHEMERAL)

    def _revise(self, client):
        self._publish(client, ARTICLE, ("d", str(self._random.randrange(10))))

    def _report(self, client):
        self._publish(client, 1621)

    def _reconcile(self, client):
        """It is never closed, so the server must let it go by itself."""
        wanted = {"kinds": [ARTICLE], "#a": [self._coordinate()]}
        client.send("NEG-OPEN", "sync", wanted, Initiator(Items([])).opening().hex())
        client.expect("NEG-MSG", "sync")

    def _blunder(self, client):
        client.send_raw('["EVENT",')
        client.expect("NOTICE")

    def _publish(self, client, kind, *tags):
        author = self._random.choice(self._people)
        event = author.event(kind, ("a", self._coordinate()), *tags, content="Words " * 30)
        accepted, message = client.publish(event)
        assert accepted, message

    def _coordinate(self):
        project = self._random.choice(self._pushed)
        return project.owner.coordinate(project.name)

    def _push(self):
        self._random.choice(self._pushed).advance()

    def _fetch(self):
        self._random.choice(self._fetched).advance()

    def _clone(self):
        project, clone = self._random.choice(self._pushed), self._root / "clone"
        git(
            self._root,
            "clone",
            "--bare",
            self._server.clone_url(project.owner, project.name),
            clone,
        )
        shutil.rmtree(clone)

    def _browse(self):
        project = self._random.choice(self._pushed)
        for path in ("/", "/metrics", self._server.path(project.owner, project.name)):
            assert self._server.get(path).status == 200, path

    def _sync(self):
        self._from_peer = self._people[0].issue(self._shared.owner, self._shared.name)
        self._peer.publish(self._from_peer)

    def _strand(self):
        """A repository whose commit never comes: it is held, hunted and expired."""
        owner, name = Author(), f"stranded{self.tally['strand']}"
        announcement = self._server.announcement(owner, name, f"{self._host.url}/{name}")
        self._server.publish(announcement, owner.state(name, "1" * 40))
