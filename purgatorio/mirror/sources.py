"""What the SOURCE arguments of `mirror` mean."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from purgatorio.errors import PurgatorioError
from purgatorio.nip34.address import is_identifier
from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import decode_naddr, decode_npub
from purgatorio.nostr.event import Pubkey
from purgatorio.urls import WEBSOCKET, Url, parse_url

_FORMS = "nostr://NADDR, nostr://OWNER/IDENTIFIER or nostr://OWNER/RELAY/IDENTIFIER"
_NOT_A_FILE = re.compile(r"[a-z][a-z0-9+]*://|nostr:|(npub|naddr)1[a-z0-9]*(/|$)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Nip05:
    name: str
    site: Url

    def __str__(self) -> str:
        return f"{self.name}@{self.site.authority}"


@dataclass(frozen=True, slots=True)
class Target:
    """One repository, or without an `identifier` all of an owner's."""

    text: str
    owner: Pubkey | Nip05
    identifier: str | None
    relays: tuple[Url, ...]


@dataclass(slots=True)
class Sources:
    files: list[str] = field(default_factory=list)
    whole_relays: list[Url] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    @property
    def named_relays(self) -> set[Url]:
        return {*self.whole_relays, *(url for target in self.targets for url in target.relays)}


def parse_sources(texts: list[str], relays: list[str]) -> Sources:
    """Raises `PurgatorioError` for the first that makes no sense."""
    sources, text = Sources(), ""
    try:
        extra: tuple[Url, ...] = ()
        for text in relays:
            extra += (_relay(text),)
        for text in texts:
            if not _NOT_A_FILE.match(text) or os.path.isfile(text):
                sources.files.append(text)
            elif text.lower().startswith(("ws://", "wss://")):
                sources.whole_relays.append(_relay(text))
            else:
                sources.targets.append(_target(text, extra))
    except ValueError as error:
        raise PurgatorioError(f"cannot use {text}: {error}") from None
    if relays and not sources.targets:
        raise PurgatorioError(
            "--relay says where to look for an npub, an naddr or a nostr:// URL;"
            " to mirror a whole relay, give its URL as a SOURCE"
        )
    return sources


def _target(text: str, extra: tuple[Url, ...]) -> Target:
    rest = re.sub(r"(?i)^nostr:(//)?", "", text).rstrip("/")
    if rest == text.rstrip("/") and not rest.lower().startswith(("npub1", "naddr1")):
        raise ValueError("expected a file, a ws:// or wss:// relay, a nostr:// URL or an npub")
    first, *path = rest.split("/")
    owner: Pubkey | Nip05
    identifier: str | None
    if first.lower().startswith("naddr1") and not path:
        address = decode_naddr(first)
        if address.kind != kinds.ANNOUNCEMENT:
            raise ValueError(f"it names an event of kind {address.kind}, not a repository")
        owner, identifier = address.author, address.identifier
        # Nobody can edit an naddr, so a hint that is of no use is passed over.
        hints = [hint for hint in address.relays if _parse_relay(hint)]
    else:
        owner = _owner(unquote(first))
        identifier = unquote(path[-1], errors="strict") if path else None
        hints = [unquote("/".join(path[:-1]))] if len(path) > 1 else []
    if identifier is not None and not is_identifier(identifier):
        raise ValueError(f"{identifier!r} cannot be a repository's identifier")
    relays = (*map(_relay, filter(None, hints)), *extra)
    if not relays and not isinstance(owner, Nip05):
        raise ValueError("it names no relay; add --relay URL")
    return Target(text, owner, identifier, relays)


def _owner(text: str) -> Pubkey | Nip05:
    if text.lower().startswith("npub1") and not {"@", "."} & set(text):
        return decode_npub(text)
    name, at, domain = text.lower().rpartition("@")
    site = parse_url(f"https://{domain}")
    if not site or site.path or not (at or "." in domain):
        raise ValueError(f"expected {_FORMS}, where OWNER is an npub or name@domain")
    if at and not re.fullmatch(r"[a-z0-9._-]+", name):
        raise ValueError(f"{name!r} cannot be a NIP-05 name")
    return Nip05(name or "_", site)


def _relay(text: str) -> Url:
    if (url := _parse_relay(text)) is None:
        raise ValueError(f"{text!r} is not a relay's ws:// or wss:// URL")
    return url


def _parse_relay(text: str) -> Url | None:
    return parse_url(text if "://" in text else f"wss://{text}", WEBSOCKET)
