"""Kind 30617: a repository exists, lives at these URLs and has these maintainers."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, islice
from typing import Self

from purgatorio.nip34.address import RepoAddress, require_identifier
from purgatorio.nostr.event import Event, Pubkey, is_hex32
from purgatorio.urls import HTTP, WEBSOCKET, Url, parse_url

MAX_URLS_PER_EVENT = 16
MAX_NAMED_KEYS = 64

_LEAD, _CO_MAINTAINER, _MODERATOR = "M", "m", "o"
_NOBODY: frozenset[Pubkey] = frozenset()  # Shared, since each empty set takes 200 bytes.


class Hosting(StrEnum):
    """Why a repository is kept here."""

    LISTED = "listed"
    MIRRORED = "mirrored"
    ARCHIVED = "archived"


@dataclass(frozen=True, slots=True)
class Announcement:
    event: Event
    address: RepoAddress
    clone_urls: tuple[Url, ...]
    named: frozenset[Pubkey]
    """The keys that the author calls maintainers."""
    leads: frozenset[Pubkey]
    has_roles: bool
    resigned: bool
    """The author's own role tags show no active maintainer role for the author."""

    @classmethod
    def parse(cls, event: Event) -> Self:
        address = RepoAddress(event.pubkey, require_identifier(event.value("d")))
        roles = [tag for tag in event.tags if tag and tag[0] in (_LEAD, _CO_MAINTAINER, _MODERATOR)]
        active = [tag for tag in roles if tag[0] != _MODERATOR and _is_active(tag)]
        keys = [tag[1] for tag in active] if roles else next(event.named("maintainers"), ())
        named = frozenset([key for key in dict.fromkeys(keys) if is_hex32(key)][:MAX_NAMED_KEYS])
        return cls(
            event,
            address,
            urls_in(event, "clone", HTTP),
            named or _NOBODY,
            leads=named.intersection(tag[1] for tag in active if tag[0] == _LEAD) or _NOBODY,
            has_roles=bool(roles),
            resigned=event.pubkey not in named and any(t[1:2] == (event.pubkey,) for t in roles),
        )

    @property
    def relay_urls(self) -> tuple[Url, ...]:
        return urls_in(self.event, "relays", WEBSOCKET)

    def lists(self, domain: str | None) -> bool:
        """Whether both a clone URL and a relay point at `domain`."""
        both = (self.clone_urls, self.relay_urls)
        return all(any(url.is_at(domain) for url in urls) for urls in both)


def urls_in(event: Event, name: str, schemes: tuple[str, ...]) -> tuple[Url, ...]:
    """The first usable URLs among the leading values of the tags with this name."""
    texts = islice(chain.from_iterable(event.named(name)), 2 * MAX_URLS_PER_EVENT)
    urls = dict.fromkeys(filter(None, (parse_url(text, schemes) for text in texts)))
    return tuple(islice(urls, MAX_URLS_PER_EVENT))


def _is_active(role: tuple[str, ...]) -> bool:
    """A role tag lists a key, then the times at which the role started and ended, in turn."""
    if len(role) < 2 or not is_hex32(role[1]):
        return False
    times = role[2:]
    return not times or (len(times) % 2 == 1 and all(t.isascii() and t.isdigit() for t in times))
