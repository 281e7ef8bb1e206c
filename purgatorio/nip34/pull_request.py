"""Kinds 1618 and 1619: a proposed commit, kept under `refs/nostr/<event id>`."""

from dataclasses import dataclass
from typing import Self

from purgatorio.errors import Refused
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.nip34.announcement import urls_in
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.urls import HTTP, Url

NOSTR_REFS = "refs/nostr/"


@dataclass(frozen=True, slots=True)
class PullRequest:
    """What git needs to know of a pull request or its update, without the text."""

    id: EventId
    author: Pubkey
    created_at: int
    tip: Oid
    repositories: tuple[RepoAddress, ...]
    clone_urls: tuple[Url, ...]

    @classmethod
    def parse(cls, event: Event) -> Self:
        tip = event.value("c")
        if tip is None:
            raise Refused("invalid: a pull request needs a c tag with its commit")
        named = tuple(filter(None, map(RepoAddress.from_coordinate, event.values("a"))))
        if not named:
            raise Refused("invalid: a pull request needs an a tag that names a repository")
        urls = urls_in(event, "clone", HTTP)
        return cls(event.id, event.pubkey, event.created_at, tip, named, urls)

    @property
    def identifier(self) -> str:
        return self.repositories[0].identifier

    def contributor_repo(self, domain: str | None) -> RepoAddress | None:
        """The author's contributor repository on `domain`, if a clone URL names it."""
        own = RepoAddress(self.author, self.identifier, contributor=True)
        ours = (url for url in self.clone_urls if url.is_at(domain))
        return own if any(RepoAddress.from_url_path(url.path) == own for url in ours) else None
