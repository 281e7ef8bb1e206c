"""Kinds 1618 and 1619: a proposed commit, kept under `refs/nostr/<event id>`."""

from collections.abc import Iterable, Iterator
from typing import Self

from msgspec import Struct

from purgatorio.errors import Refused
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import urls_in
from purgatorio.urls import HTTP, Url

NOSTR_REFS = "refs/nostr/"


class PullRequest(Struct, frozen=True):
    """A pull request, or an update to one."""

    event: Event
    tip: Oid
    repositories: tuple[RepoAddress, ...]
    clone_urls: tuple[Url, ...]

    @classmethod
    def parse(cls, event: Event) -> Self:
        tip = event.value("c")
        if tip is None:
            raise Refused("invalid: a pull request needs a c tag with its commit")
        named = tuple(repositories_named(event))
        if not named:
            raise Refused("invalid: a pull request needs an a tag that names a repository")
        return cls(event, tip, named, urls_in(event, "clone", HTTP))

    @property
    def identifier(self) -> str:
        return self.repositories[0].identifier

    @property
    def oids(self) -> frozenset[Oid]:
        return frozenset([self.tip])

    def may_live_in(self, repo: RepoAddress) -> bool:
        """Whether this is its author's contributor repository for one that it is addressed to."""
        is_own = repo.contributor and repo.owner == self.event.pubkey
        return is_own and any(repo.identifier == named.identifier for named in self.repositories)

    def homes(self, routes: Iterable[str]) -> list[RepoAddress]:
        """Those of the repositories at these paths that it may live in."""
        named = filter(None, map(RepoAddress.from_url_path, routes))
        return [repo for repo in named if self.may_live_in(repo)]

    @property
    def homes_elsewhere(self) -> list[RepoAddress]:
        """Those under another identifier than its own."""
        if all(repo.identifier == self.identifier for repo in self.repositories):
            return []
        # Whatever stands before /prs/<npub>/<identifier>.git is the path of some domain.
        routes = ("/".join(["", *url.path.split("/")[-3:]]) for url in self.clone_urls)
        return [repo for repo in self.homes(routes) if repo.identifier != self.identifier]


def repositories_named(event: Event) -> Iterator[RepoAddress]:
    return filter(None, map(RepoAddress.from_coordinate, event.values("a")))
