"""The ways in which people name a repository: nostr:// URLs, naddrs and npubs."""

import re
from urllib.parse import parse_qsl, unquote

from msgspec import Struct

from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import decode_naddr, decode_npub
from purgatorio.nostr.event import Pubkey, is_hex32
from purgatorio.nostr.nip34.address import is_identifier
from purgatorio.urls import WEBSOCKET, Url, parse_url

_FORMS = "nostr://NADDR, nostr://OWNER/IDENTIFIER or nostr://OWNER/RELAY/IDENTIFIER"
# How ngit should reach the git hosts: `PROTOCOL/`, `SSH_KEY@PROTOCOL/` or `SSH_KEY@`.
_TRANSPORT = re.compile(r"^([^/@]*@)?((ssh|https?|git)/|(?=npub1[a-z0-9]+/))")
# A relay may have a path of its own, so the next begins only at what looks like a host.
_NEXT_RELAY = re.compile(r"(?<!:)(?<!:/)/(?=[^/]*(?:[.:]|%3[aA]))")


class Nip05(Struct, frozen=True):
    name: str
    site: Url

    def __str__(self) -> str:
        return f"{self.name}@{self.site.authority}"


class NostrUrl(Struct, frozen=True):
    """One repository, or without an `identifier` all of an owner's."""

    text: str
    owner: Pubkey | Nip05
    identifier: str | None
    hints: tuple[Url, ...]
    """The relays in the path, or in the naddr."""
    added: tuple[Url, ...]
    """The relays in the query."""
    web_path: str | None = None
    """In `nostr://DOMAIN/PATH`, the site may give the path a meaning of its own (NIP-AD)."""

    @property
    def relays(self) -> tuple[Url, ...]:
        return (*self.hints, *self.added)


def parse_nostr_url(text: str) -> NostrUrl:
    """Also reads what follows `nostr://`, by itself. Raises `ValueError`."""
    rest, query = text, ""
    if scheme := re.match(r"(?i)nostr:(//)?", text):
        rest, _, query = text[scheme.end() :].partition("?")
    added = tuple(parse_relay(unquote(url)) for name, url in parse_qsl(query) if "relay" in name)
    first, _, path = _TRANSPORT.sub("", rest).rstrip("/").partition("/")
    if first.lower().startswith("naddr1") and not path:
        address = decode_naddr(first)
        if address.kind != kinds.ANNOUNCEMENT:
            raise ValueError(f"it names an event of kind {address.kind}, not a repository")
        # Nobody can edit an naddr, so a hint that is of no use is passed over.
        hints = tuple(filter(None, map(_relay, address.relays)))
        return NostrUrl(text, address.author, _identifier(address.identifier), hints, added)

    owner = _owner(unquote(first))
    relays, _, name = path.rpartition("/")
    identifier = _identifier(unquote(name, errors="strict")) if path else None
    written = [unquote(relay) for relay in _NEXT_RELAY.split(relays) if relay]
    if isinstance(owner, Nip05) and path and "@" not in unquote(first):
        hints = tuple(filter(None, map(_relay, written)))
        return NostrUrl(text, owner, identifier, hints, added, f"/{unquote(path)}")
    return NostrUrl(text, owner, identifier, tuple(map(parse_relay, written)), added)


def parse_relay(text: str) -> Url:
    if (url := _relay(text)) is None:
        raise ValueError(f"{text!r} is not a relay's ws:// or wss:// URL")
    return url


def _relay(text: str) -> Url | None:
    return parse_url(text if "://" in text else f"wss://{text}", WEBSOCKET)


def _identifier(text: str) -> str:
    if not is_identifier(text):
        raise ValueError(f"{text!r} cannot be a repository's identifier")
    return text


def _owner(text: str) -> Pubkey | Nip05:
    if is_hex32(text):
        return text
    if text.lower().startswith("npub1") and not {"@", "."} & set(text):
        return decode_npub(text)
    name, at, domain = text.lower().rpartition("@")
    site = parse_url(f"https://{domain}")
    if not site or site.path or not (at or "." in domain):
        raise ValueError(f"expected {_FORMS}, where OWNER is an npub or name@domain")
    if at and not re.fullmatch(r"[a-z0-9._-]+", name):
        raise ValueError(f"{name!r} cannot be a NIP-05 name")
    return Nip05(name or "_", site)
