"""What every page of a repository knows."""

import re
import sqlite3
from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import product
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from purgatorio.git.directory import DataDirectory
from purgatorio.git.packs import Damaged
from purgatorio.messages.reports import Explanation, RepoStatus
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import Oid, RepoAddress, is_oid
from purgatorio.store.lookups import held_events
from purgatorio.web.builder import Order
from purgatorio.web.links import Base, NotFound, Page, page_of
from purgatorio.web.projects import about
from purgatorio.web.render import Answer, Renderer
from purgatorio.web.repository.diffs import Diffs
from purgatorio.web.repository.objects import Objects
from purgatorio.web.served import Events

T = TypeVar("T")

BRANCHES, TAGS = "refs/heads/", "refs/tags/"

COMMIT_ID = re.compile(r"[0-9a-f]{7,40}")
"""Whole, or shortened."""


class Revision(Struct, frozen=True):
    name: str
    """As in addresses: a branch, a tag or a commit's id."""
    commit: Oid
    signed: bool = True
    """Whether a branch or tag has it. Otherwise only a pull request does."""

    @property
    def label(self) -> str:
        return self.name[:10] if self.name == self.commit else self.name


class PageVisit:
    def __init__(
        self, order: Order, renderer: Renderer, data: DataDirectory, database: sqlite3.Connection
    ) -> None:
        self.order, self.database, self._renderer = order, database, renderer
        self.info = info = order.hosted.info
        self.repo = repo = info.address
        self.served = info.status is RepoStatus.SERVED
        # Nothing that a held announcement says is shown.
        described = about(info.announcement) if self.served else (repo.identifier, "")
        self.name, self.description = described
        self.settings, self.site_link = renderer.settings, renderer.link
        self.link = partial(renderer.link, repo)
        self.page_asked = order.query.get("page", "1")

        self.events = events = Events(database)
        self.name_of = cache(lambda key: events.names([key])[key])
        team = info.maintainers if self.served else [repo.owner]
        self.maintainers = sorted(team, key=lambda key: (key != repo.owner, key))
        self.coordinates = [RepoAddress(k, repo.identifier).coordinate for k in {repo.owner, *team}]

        repository = data.repository(repo)
        self.objects = Objects(repository.path)
        self.diffs = Diffs(self.objects, order.query.get("file", ""))
        self.refs: dict[str, Oid] = {}
        self.head = ""
        try:
            self.refs, self.head = repository.branches_and_tags(), repository.head()
        except FileNotFoundError:  # It was withdrawn a moment ago.
            self.served = False
        except Damaged:
            self.info = replace(info, damaged=True)

    def page(self, template: str, status: int = 200, **values: object) -> Answer:
        return self._renderer.answer(f"repository/{template}.html", status, visit=self, **values)

    def paged(self, items: Sequence[T], size: int, *path: str, **query: object) -> Page[T]:
        """The page of a list that was asked for. `path` and `query` give the list's address."""
        return page_of(items, size, self.page_asked, partial(self.link, *path, **query))

    @cached_property
    def held(self) -> list[tuple[Explanation, Event]]:
        """The engine's answer may be seconds old, so what is no longer held is left out."""
        events = held_events(self.database, [why.id for why in self.order.held])
        by_id = {event.id: event for event in events}
        return [(why, by_id[why.id]) for why in self.order.held if why.id in by_id]

    def again(self, **query: object) -> str:
        """The address of this page, with these parameters changed."""
        kept = {name: self.order.query.get(name) for name in ("page", "version")}
        return self.link(self.order.section, self.order.path, **(kept | query))

    def base(self, revision: str | None = None, directory: str = "") -> Base:
        """Where relative links start, by default the top of the default branch."""
        revision = revision or self.short(self.head)
        return Base(self.site_link, self.repo, revision, directory)

    def refs_under(self, prefix: str) -> list[str]:
        return [name for name in self.refs if name.startswith(prefix)]

    def short(self, ref: str) -> str:
        """A ref keeps its full name if the short one could lead somewhere else."""
        name = ref.split("/", 2)[-1]
        is_shadowed = ref.startswith(TAGS) and BRANCHES + name in self._branch_folders
        return name if self._ref_at(name) == (ref, name) and not is_shadowed else ref

    @cached_property
    def _branch_folders(self) -> set[str]:
        """Such as `refs/heads/v1` for the branch `v1/fix`, whose address starts like a tag's."""
        branches = self.refs_under(BRANCHES)
        return {name[:end] for name in branches for end, c in enumerate(name) if c == "/"}

    def revision_at(self, ref: str) -> Revision | None:
        """None if there is no such ref, or it names no commit."""
        commit = self.objects.as_commit(self.refs.get(ref, ""))
        return Revision(self.short(ref), commit) if commit else None

    def default(self) -> Revision | None:
        return self.revision_at(self.head)

    def locate(self, asked: str) -> tuple[Revision, str]:
        """Split an address into a revision, and a path in it."""
        if not asked and (default := self.default()):
            return default, ""
        ref, name = self._ref_at(asked)
        if not ref:
            revision = self.default() if name == "HEAD" else self.commit_named(name)
        elif commit := self.objects.as_commit(self.refs[ref]):
            revision = Revision(name, commit)
        else:
            revision = None
        if revision is None:
            raise NotFound("This repository has no such branch, tag or commit.", asked)
        return revision, asked[len(name) + 1 :]

    def commit_named(self, text: str) -> Revision | None:
        """The one commit that may be shown and whose id starts with `text`.

        Every id from an address or an event passes here. What was deleted, banned or purged may
        still be on the disk, but no ref leads to it.
        """
        if not COMMIT_ID.fullmatch(text := text.lower()):
            return None
        # Even a whole id is looked up afresh: `as_commit` remembers commits that were purged since.
        oids = self.objects.starting_with(text)
        found = []
        for commit in filter(None, map(self.objects.as_commit, oids)):
            if self.is_signed(commit):
                found.append(Revision(commit, commit))
            # Anybody can push under refs/nostr/. That is shown once a pull request answers for it.
            elif self._is_proposed(commit):
                found.append(Revision(commit, commit, signed=False))
        return found[0] if len(found) == 1 else None

    def is_signed(self, commit: Oid) -> bool:
        return self.objects.is_under(commit, self.refs.values())

    def _is_proposed(self, commit: Oid) -> bool:
        return bool(self.events.with_ids(self.objects.proposing(commit), kinds.PULL_REQUESTS))

    def _ref_at(self, path: str) -> tuple[str, str]:
        """The ref that `path` starts with, if any, and that start. Names may have slashes."""
        parts = path.split("/")
        if is_oid(parts[0]):  # As for git, no ref can stand in for a commit.
            return "", parts[0]
        starts = ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]
        for prefix, start in product((BRANCHES, TAGS, ""), starts):
            if prefix + start in self.refs:
                return prefix + start, start
        return "", parts[0]
