"""A generated server's life, with a mark in every text, and what each takedown should leave."""

import json
from dataclasses import dataclass, field

from purgatorio.nostr.event import Event
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import wait_for
from tests.takedowns.conftest import main_of


@dataclass(eq=False)
class Project:
    name: str
    work: Work
    owner: Author
    partner: Author | None
    """Has a copy, and has pushed last."""
    follower: Author | None
    """Has a copy only by naming the owner."""

    @property
    def team(self):
        return [key for key in (self.owner, self.partner) if key]

    @property
    def keys(self):
        return [key for key in (self.owner, self.partner, self.follower) if key]

    @property
    def tags(self):
        return [("a", key.coordinate(self.name)) for key in self.team]


@dataclass(eq=False)
class Thing:
    mark: str
    author: Author
    event: Event
    projects: list
    """It is in view while any of these is. A profile has none."""
    parent: "Thing | None" = None
    commit: str | None = None
    """Its message and its file have the mark too."""

    def __repr__(self):
        return f"{self.mark} of kind {self.event.kind}"


@dataclass
class Taken:
    """What a takedown names. All else that has to go follows from these."""

    keys: list = field(default_factory=list)
    things: list = field(default_factory=list)
    repos: list = field(default_factory=list)
    """Each is a project and a key."""

    @classmethod
    def together(cls, several):
        both = cls()
        for one in several:
            both.keys += one.keys
            both.things += one.things
            both.repos += one.repos
        return both

    def has_repo(self, project, key):
        if key in self.keys or (project, key) in self.repos:
            return False
        return key is not project.follower or self.has_repo(project, project.owner)

    def leaves(self, thing):
        if thing in self.things or thing.author in self.keys:
            return False
        if thing.event.kind == 30617:
            return self.has_repo(thing.projects[0], thing.author)
        repos = [(project, key) for project in thing.projects for key in project.team]
        return not repos or any(self.has_repo(*repo) for repo in repos)


class Life:
    def __init__(self, server, home, random):
        self.things, self.projects = [], []
        self._server, self._random = server, random
        for number, name in enumerate(("poem", random.choice(("poem", "prose")))):
            helper = random.choice(((Author(), None), (None, Author())))
            self.projects.append(Project(name, Work(home / f"work{number}"), Author(), *helper))
            self._found(self.projects[-1])
        self.people = [Author(), Author(), *(key for one in self.projects for key in one.team)]
        for project in self.projects:
            self._discuss(project)
        # Its author owns nothing, so the reply never loses this link along with a repository.
        self._reply(self._post(self.projects, 1621, author=self.people[0]))
        for key in self.people:
            mark = self._mark()
            self._add(mark, key, key.event(0, content=json.dumps({"about": mark})), [])

    def announcement(self, thing, *tags):
        """A newer version, with the same mark."""
        return thing.author.event(30617, *thing.event.tags, *tags)

    def replies_known_only_through(self, owner):
        """Once an owner's own thread is erased, nothing links its replies to the team's copies."""

        def root_of(thing):
            return root_of(thing.parent) if thing.parent else thing

        replies = (one for one in self.things if one.parent and one.projects[0].owner is owner)
        return [one for one in replies if root_of(one).author is owner]

    def _mark(self):
        return f"mark{len(self.things):03}"

    def _add(self, mark, author, event, projects, **more):
        self._server.publish(event)
        self.things.append(Thing(mark, author, event, projects, **more))
        return self.things[-1]

    def _commit(self, project, mark):
        project.work.commit(mark, "FILE")
        project.work.git("commit", "--quiet", "--amend", "--message", mark)
        return project.work.git("rev-parse", "HEAD")

    def _found(self, project):
        server, name = self._server, project.name
        for key in project.keys:
            # An owner who names nobody cannot be followed.
            mark, named = (
                self._mark(),
                [one for one in project.team if one is not key] or [Author()],
            )
            event = server.announcement(key, name, maintainers=named, tags=[("description", mark)])
            self._add(mark, key, event, [project])
        for key in project.team:
            commit = self._commit(project, mark := self._mark())
            state = key.state(name, commit, tags=[("alt", mark)])
            self._add(mark, key, state, [project], commit=commit)
            project.work.git("push", server.clone_url(key, name), "main")
        wait_for(lambda: all(main_of(server, key, name) == commit for key in project.keys))

    def _post(self, projects, kind, *tags, author=None, parent=None, commit=None):
        """Only the first event of a thread names the repositories."""
        mark, author = self._mark(), author or self._random.choice(self.people)
        named = [] if parent else [tag for project in projects for tag in project.tags]
        event = author.event(kind, *named, *tags, ("subject", mark), content=mark)
        return self._add(mark, author, event, projects, parent=parent, commit=commit)

    def _reply(self, root, parent=None):
        tags = ("E", root.event.id), ("e", (parent or root).event.id)
        return self._post(root.projects, 1111, *tags, parent=parent or root)

    def _propose(self, project, first=None):
        """It builds on the first commit, which no other takedown can leave to it alone."""
        base = next(one.commit for one in self.things if one.commit and project in one.projects)
        project.work.git("checkout", "--quiet", "--detach", base)
        tip = ("c", commit := self._commit(project, self._mark()))
        if first:
            tags, more = [*project.tags, ("E", first.event.id), tip], {"author": first.author}
            thing = self._post([project], 1619, *tags, parent=first, commit=commit, **more)
        else:
            thing = self._post([project], 1618, tip, commit=commit)
        url = self._server.clone_url(project.owner, project.name)
        project.work.git("push", url, f"{commit}:refs/nostr/{thing.event.id}")
        wait_for(lambda: self._server.serves(thing.event))
        return thing

    def _discuss(self, project):
        here = [project]
        issue = self._post(here, 1621)
        self._reply(issue, self._reply(issue))
        for kind in (7, 1632, 1985):
            self._post(here, kind, ("e", issue.event.id, "", "root"), parent=issue)
        self._post(here, 1617, ("t", "root"))
        self._reply(request := self._propose(project))
        self._propose(project, request)
        self._post(here, 30063, ("d", self._mark()), author=project.owner)
