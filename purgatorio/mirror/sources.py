"""What the SOURCE arguments of `mirror` mean."""

import os
import re

from msgspec import Struct
from msgspec.structs import replace

from purgatorio.errors import PurgatorioError
from purgatorio.nostr.nip34.nostr_url import Nip05, NostrUrl, parse_nostr_url, parse_relay
from purgatorio.urls import Url

_NOT_A_FILE = re.compile(r"[a-z][a-z0-9+]*://|nostr:|(npub|naddr)1[a-z0-9]*(/|$)", re.IGNORECASE)


class Sources(Struct):
    files: list[str] = []
    whole_relays: list[Url] = []
    targets: list[NostrUrl] = []

    @property
    def named_relays(self) -> set[Url]:
        return {*self.whole_relays, *(url for target in self.targets for url in target.relays)}


def parse_sources(texts: list[str], relays: list[str]) -> Sources:
    """Raises `PurgatorioError` for the first that makes no sense."""
    sources, text = Sources(), ""
    try:
        extra: tuple[Url, ...] = ()
        for text in relays:
            extra += (parse_relay(text),)
        for text in texts:
            if not _NOT_A_FILE.match(text) or os.path.isfile(text):
                sources.files.append(text)
            elif text.lower().startswith(("ws://", "wss://")):
                sources.whole_relays.append(parse_relay(text))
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


def _target(text: str, extra: tuple[Url, ...]) -> NostrUrl:
    if not text.lower().startswith(("nostr:", "npub1", "naddr1")):
        raise ValueError("expected a file, a ws:// or wss:// relay, a nostr:// URL or an npub")
    target = parse_nostr_url(text)
    if not (target.relays or extra or isinstance(target.owner, Nip05)):
        raise ValueError("it names no relay; add --relay URL")
    return replace(target, added=(*target.added, *extra))
