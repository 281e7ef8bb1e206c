"""Take a random thing away for a random reason, and then try every door.

`DOOR_SEEDS=0:100` asks for more lives than the usual few.
"""

import os
import random
import re
import threading
from contextlib import ExitStack
from functools import partial

import pytest

from purgatorio.nostr.bech32 import encode
from purgatorio.nostr.negentropy import Initiator, Items
from tests.admin.conftest import problems, run, serving
from tests.admin.controls.conftest import holders, refusal
from tests.support.cli import purgatorio
from tests.support.receiver import Receiver
from tests.support.server import wait_for
from tests.takedowns.life import Life, Taken

SEEDS = range(*map(int, os.environ.get("DOOR_SEEDS", "0:3").split(":")))
TAKEDOWNS = [
    *(("repository", why) for why in ("purge", "delete", "private", "ban", "deny")),
    *(("key", why) for why in ("purge", "vanish", "ban", "deny")),
    *(("event", why) for why in ("purge", "delete", "ban")),
]
REVERSIBLE = ("ban", "deny", "private")
ON_PAGES = (30617, 1617, 1618, 1621, 1111)

pytestmark = pytest.mark.timeout(300)


def marks_in(text):
    return set(re.findall(r"mark\d{3}", str(text)))


def page_unless_busy(server, path):
    """Pages are made at a low priority, so on a busy machine they ask to be tried again."""
    page = server.get(path)
    return page.status != 503 and page


class Takedown:
    def __init__(self, what, why, chance, server, life):
        self.what, self.why = what, why
        self._server, self._life = server, life
        if self.what == "key":
            key = chance.choice(life.people)
            self._author, self.target, self.taken = key, key.npub, Taken(keys=[key])
            if why == "vanish":
                self.taken.things += life.replies_known_only_through(key)
            return
        candidates = [one for one in life.things if one.event.kind not in (30617, 30618)]
        if self.what == "repository":
            candidates = [one for one in life.things if one.event.kind == 30617]
        self._thing = thing = chance.choice(candidates)
        self._author, self.taken = thing.author, Taken(things=[thing])
        self.target = encode("note", bytes.fromhex(thing.event.id))
        if self.what == "repository":
            (project,) = thing.projects
            is_shared = self.why == "private" and thing.author in project.team
            keys = project.team if is_shared else [thing.author]
            self.target = f"{thing.author.npub}/{project.name}"
            self.taken = Taken(repos=[(project, key) for key in keys])

    def carry_out(self):
        server = self._server
        match self.why:
            case "ban":
                run(server.data, "ban", self.target)
            case "purge":
                run(server.data, "purge", self.target, "--yes")
            case "deny":
                self._deny([self.target])
            case "delete":
                server.publish(self._author.delete(self._thing.event))
            case "vanish":
                server.publish(self._author.event(62, ("relay", "ALL_RELAYS")))
            case "private":
                refusal(server, self._life.announcement(self._thing, ("private", "true")))

    def undo(self):
        """Return whether this is a takedown that can be undone."""
        if self.why in ("ban", "purge"):
            run(self._server.data, "unban", self.target)
        elif self.why == "deny":
            self._deny([])
        elif self.what == "repository":
            self._thing.event = self._life.announcement(self._thing)
            self._server.publish(self._thing.event)
        return self.why in REVERSIBLE or (self.what, self.why) == ("repository", "delete")

    def _deny(self, targets):
        setting = "deny-authors" if self.what == "key" else "deny-repos"
        self._server.settings["config"].write_text(f"{setting} = {targets}")
        run(self._server.data, "reload")


class Doors:
    """Each check compares the marks that one door shows with those that should be left."""

    def __init__(self, life, taken):
        self._life, self._taken = life, taken
        self.left = [one for one in life.things if taken.leaves(one)]
        self.gone = [one for one in life.things if one not in self.left]
        self.marks = {one.mark for one in self.left}

    def wait_for_returns(self, server):
        ids = [one.event.id for one in self.left]
        with server.connect() as client:
            wait_for(lambda: client.count({"ids": ids}) == len(ids))

    def check_all(self, server):
        self.check_relay(server)
        self.check_git(server)
        self.check_pages(server)
        for command in ("changes", "export"):
            assert marks_in(purgatorio(command, "--data", server.data).stdout) == self.marks

    def check_relay(self, server):
        ids = [one.event.id for one in self._life.things]
        authors = [one.author.pubkey for one in self._life.things]
        with server.connect() as client:
            for wanted in ({}, {"ids": ids}, {"authors": authors}):
                assert marks_in(client.query(wanted)) == self.marks
            assert client.count({"ids": ids}) == len(self.left)
            sync = Initiator(Items([]))
            client.send("NEG-OPEN", "all", {}, sync.opening().hex())
            assert sync.answer(bytes.fromhex(client.expect("NEG-MSG")[2])) is None
        assert {one.hex() for one in sync.need} & set(ids) == {one.event.id for one in self.left}

    def check_git(self, server):
        for project, key in self._repos():
            for thing in (one for one in self._life.things if one.commit):
                if thing.projects[0].name == project.name:
                    want = f"0012command=fetch\n00010032want {thing.commit}\n0009done\n0000"
                    headers = {
                        "Content-Type": "application/x-git-upload-pack-request",
                        "Git-Protocol": "version=2",
                    }
                    path = f"{server.path(key, project.name)}/git-upload-pack"
                    is_sent = b"PACK" in server.request("POST", path, want, headers).data
                    assert is_sent in self._may_have(project, key, thing), (thing, path)

    def check_pages(self, server):
        paths = ["/"]
        for project, key in self._repos():
            below = ["", "/issues", "/pulls", "/releases", "/log/main"]
            for thing in (one for one in self._life.things if project in one.projects):
                if folder := {1621: "issues", 1617: "pulls", 1618: "pulls"}.get(thing.event.kind):
                    below.append(f"/{folder}/{thing.event.id}")
                if thing.commit and not any(self._may_have(project, key, thing)):
                    below += [f"/commit/{thing.commit}", f"/raw/{thing.commit}/FILE"]
            paths += [server.path(key, project.name) + path for path in below]
        shown = set()
        for path in paths:
            page = wait_for(partial(page_unless_busy, server, path))
            assert page.status in (200, 404), path
            assert marks_in(page.data) <= self.marks | self._on_branches(), path
            shown |= marks_in(page.data)
        assert shown >= {one.mark for one in self._rooted() if one.event.kind in ON_PAGES}

    def check_copy(self, server, copy):
        """A peer takes no reply without its issue, and does not ask for every profile."""
        purgatorio("mirror", server.ws, "--data", copy, "--allow-private-hosts")
        copied = marks_in(purgatorio("export", "--data", copy).stdout)
        assert self.marks >= copied >= {one.mark for one in self._rooted() if one.projects}

    def check_disk(self, server):
        texts = [text for one in self.gone for text in (one.event.sig, f'"{one.mark}"')]
        commits = {one.commit for one in self.gone if one.mark not in self._on_branches()}
        assert [one for one in (*texts, *commits) if one and holders(server.data, one)] == []

    def _repos(self):
        return [(project, key) for project in self._life.projects for key in project.keys]

    def _rooted(self):
        def is_rooted(thing):
            return thing is None or (thing in self.left and is_rooted(thing.parent))

        return list(filter(is_rooted, self.left))

    def _on_branches(self):
        """The marks of the commits that a maintainer who is gone has left to the team."""
        states = (one for one in self.gone if one.event.kind == 30618)
        return {one.mark for one in states if any(self._staying(one.projects[0]))}

    def _staying(self, project):
        return (self._taken.has_repo(project, key) for key in project.team)

    def _may_have(self, project, key, thing):
        """The right answers to whether this repository gives out that commit."""
        if project not in thing.projects or not self._taken.has_repo(project, key):
            return {False}
        return {True, False} if thing.mark in self._on_branches() else {thing in self.left}


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_taken_away_is_gone_from_every_door_and_nothing_else_is(seed, tmp_path):
    chance, is_listening = random.Random(seed), threading.Event()
    (config := tmp_path / "settings.toml").touch()
    with ExitStack() as stack:
        hook = stack.enter_context(Receiver(lambda _: 204 if is_listening.wait(60) else 503))
        server = stack.enter_context(serving(tmp_path / "data", config=config, webhooks=hook.url))
        stack.callback(is_listening.set)
        life = Life(server, tmp_path, chance)
        # Any dozen seeds in a row have every kind of takedown.
        takedown = Takedown(*TAKEDOWNS[seed * 5 % len(TAKEDOWNS)], chance, server, life)
        doors = Doors(life, takedown.taken)
        print(f"{takedown.why} the {takedown.what}, which takes {doors.gone}")

        takedown.carry_out()
        if takedown.why == "purge":
            doors.check_disk(server)
        doors.check_all(server)
        doors.check_copy(server, tmp_path / "peer")
        is_listening.set()
        wait_for(lambda: any(entry["type"] == "dropped" for entry in hook.taken))
        assert marks_in(hook.taken) == doors.marks
        with server.connect() as client:
            for thing in doors.gone:
                client.publish(thing.event)
        doors.check_relay(server)

        run(server.data, "backup", backup := tmp_path / "backup")
        server.stop()
        with serving(backup, port=server.port, config=backup / "served-with.toml") as restored:
            doors.check_all(restored)
        server.start()
        doors.check_relay(server)
        doors.check_git(server)

        if takedown.undo():
            doors = Doors(life, Taken())
            doors.wait_for_returns(server)
            doors.check_all(server)
        else:
            doors.check_relay(server)
    assert not problems(server.data)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_ban_on_top_of_another_takedown_leaves_no_trace_when_it_is_lifted(seed, tmp_path):
    chance = random.Random(-seed - 1)
    (config := tmp_path / "settings.toml").touch()
    with serving(tmp_path / "data", config=config) as server:
        life = Life(server, tmp_path, chance)
        first = ban = Takedown(*chance.choice(TAKEDOWNS), chance, server, life)
        while ban.target == first.target:
            ban = Takedown(chance.choice(("repository", "key")), "ban", chance, server, life)

        in_force = []
        for takedown in (first, ban):
            takedown.carry_out()
            in_force.append(takedown)
        # An author can announce nothing under a ban, so only the operator has the choice.
        order = chance.sample(in_force, 2) if first.why in ("ban", "deny") else [ban, first]
        # A state that left with a banned repository waits for it, and not for a co-maintainer's.
        gone = Doors(life, Taken.together([first.taken, ban.taken])).gone
        states = (one for one in gone if one.event.kind == 30618)
        ban.taken.things += [
            one for one in states if (*one.projects, one.author) in ban.taken.repos
        ]
        for takedown in (None, *order):
            if takedown and takedown.undo():
                in_force.remove(takedown)
            doors = Doors(life, Taken.together(one.taken for one in in_force))
            print(f"{[(one.why, one.what) for one in in_force]} take {doors.gone}")
            doors.wait_for_returns(server)
            doors.check_relay(server)
            doors.check_git(server)
    assert not problems(server.data)
