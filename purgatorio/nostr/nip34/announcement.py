"""Kind 30617: a repository exists, lives at these URLs and has these maintainers."""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import chain, islice
from typing import Self

from msgspec import Struct

from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import Event, Pubkey, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress, require_identifier
from purgatorio.text import printable
from purgatorio.urls import HTTP, MAX_URL_LENGTH, WEBSOCKET, Url, parse_url, why_unfetchable

MAX_URLS_PER_EVENT = 16
MAX_NAMED_KEYS = 64

_PASSWORD = re.compile(r":[^/]*@")
_LEAD, _CO_MAINTAINER, _MODERATOR = "M", "m", "o"
_NOBODY: frozenset[Pubkey] = frozenset()  # Shared, since each empty set takes 200 bytes.
_TIME = re.compile(r"\+?0*([0-9]{1,20})")

_Role = tuple[str, ...]
"""A letter, a key, then the times at which the role started and ended, in turn."""


class Hosting(StrEnum):
    """Why a repository is kept here."""

    LISTED = "listed"
    MIRRORED = "mirrored"
    ARCHIVED = "archived"


class Announcement(Struct, frozen=True):
    event: Event
    address: RepoAddress
    clone_urls: tuple[Url, ...]
    named: frozenset[Pubkey]
    """The keys that the author calls maintainers."""
    leads: frozenset[Pubkey]
    has_roles: bool
    resigned: bool
    """The author's own role tags show no open maintainer role for the author."""
    has_left: bool
    """Resigned in so many words, not through a faulty record."""
    is_private: bool

    @classmethod
    def parse(cls, event: Event) -> Self:
        address = RepoAddress(event.pubkey, require_identifier(event.value("d")))
        roles = [tag for tag in event.tags if tag and tag[0] in (_LEAD, _CO_MAINTAINER, _MODERATOR)]
        maintaining = list(filter(_maintains, roles))
        leads = [role[1] for role in maintaining if role[0] == _LEAD]
        if roles:
            named = _keys(leads + [role[1] for role in maintaining])
        else:
            named = _keys(chain.from_iterable(event.named("maintainers")))
        # Like ngit, we know the author's own records only by the key as the event spells it.
        own = [role for role in roles if role[1:2] == (event.pubkey,)]
        resigned = bool(own) and not _is_willing(own)
        is_channel = any(tag[:1] == ("buzz-channel",) for tag in event.tags)
        return cls(
            event,
            address,
            urls_in(event, "clone", HTTP),
            named,
            _keys(leads),
            has_roles=bool(roles),
            resigned=resigned,
            has_left=resigned and any(map(_is_readable, own)) and not any(map(_is_deferred, own)),
            is_private=is_channel or "true" in event.values("private"),
        )

    @classmethod
    def implied(cls, repo: RepoAddress) -> Self:
        """Stands in, unsigned and never stored, where an embedder has given no announcement."""
        tags = (("d", repo.identifier),)
        return cls.parse(Event("", repo.owner, 0, kinds.ANNOUNCEMENT, tags, "", ""))

    @property
    def is_implied(self) -> bool:
        return not self.event.id

    @property
    def stands_alone(self) -> bool:
        """Its author runs a project of their own, and has no say in one that merely names them."""
        return not self.is_implied and (self.resigned or self.named <= {self.event.pubkey})

    @property
    def identifier(self) -> str:
        return self.address.identifier

    @property
    def relay_urls(self) -> tuple[Url, ...]:
        return urls_in(self.event, "relays", WEBSOCKET)

    @property
    def listed_hosts(self) -> list[str]:
        """The domains that it lists, each with its path if the clone URL has that too."""
        readings = dict.fromkeys((u.authority + u.path, u.authority) for u in self.relay_urls)
        found = (next(filter(self.lists, domains), None) for domains in readings)
        return list(dict.fromkeys(filter(None, found)))

    def lists(self, *domains: str | None) -> bool:
        """Whether both a clone URL and a relay point at one of `domains`."""
        both = (self.clone_urls, self.relay_urls)
        return all(any(url.is_at(*domains) for url in urls) for urls in both)


def urls_in(event: Event, name: str, schemes: tuple[str, ...]) -> tuple[Url, ...]:
    """The first usable URLs among the leading values of the tags with this name."""
    urls = dict.fromkeys(filter(None, (parse_url(text, schemes) for text in _leading(event, name))))
    return tuple(islice(urls, MAX_URLS_PER_EVENT))


def _keys(texts: Iterable[str]) -> frozenset[Pubkey]:
    """The first usable keys among the leading texts."""
    keys = filter(None, map(_key, islice(dict.fromkeys(texts), 2 * MAX_NAMED_KEYS)))
    return frozenset(islice(dict.fromkeys(keys), MAX_NAMED_KEYS)) or _NOBODY


def _key(text: str) -> Pubkey | None:
    if is_hex32(key := text.lower()):
        return text if text == key else key  # The event's own string takes no more memory.
    text = text.removeprefix("nostr:")
    try:
        return decode_npub(text) if text.startswith("npub") and len(text) == 63 else None
    except ValueError:
        return None


def _time(text: str) -> int | None:
    """An unsigned 64-bit integer."""
    match = _TIME.fullmatch(text)
    return int(match[1]) if match and int(match[1]) < 2**64 else None


def _is_readable(role: _Role) -> bool:
    return len(role) > 1 and None not in map(_time, role[2:])


def _is_open(role: _Role) -> bool:
    return (len(role) == 2 or len(role) % 2 == 1) and _is_readable(role)


def _is_deferred(role: _Role) -> bool:
    """The record starts the role, and leaves it to somebody else's to say when it ended."""
    return len(role) > 3 and role[-1] == "defer" and _is_open(role[:-1])


def _maintains(role: _Role) -> bool:
    return role[0] != _MODERATOR and _is_open(role)


def _is_willing(own: list[_Role]) -> bool:
    """Nobody can defer their own role: that ends it, unless an open one started later."""
    started = max((_time(r[-1]) or 0 for r in own if len(r) > 2 and _is_open(r)), default=0)
    in_doubt = any(started <= (_time(role[-2]) or 0) for role in own if _is_deferred(role))
    return any(map(_maintains, own)) and not in_doubt


def skipped_urls(event: Event) -> Iterator[tuple[str, str]]:
    """Its clone URLs that cannot be fetched, fit for showing, each with the reason."""
    for text in _leading(event, "clone"):
        if why := why_unfetchable(text):
            yield printable(_PASSWORD.sub("@", text[:MAX_URL_LENGTH])), why


def _leading(event: Event, name: str) -> Iterator[str]:
    return islice(chain.from_iterable(event.named(name)), 2 * MAX_URLS_PER_EVENT)
