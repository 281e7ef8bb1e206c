"""Looks up the key behind a name such as alice@example.com."""

import asyncio

from purgatorio.errors import PurgatorioError
from purgatorio.mirror.sources import Nip05
from purgatorio.nostr.event import Pubkey, is_hex32
from purgatorio.settings import Settings
from purgatorio.sync.dial import Guard, Unreachable, explaining_failures, get_json
from purgatorio.urls import WEBSOCKET, Url, parse_url

_SECONDS = 10.0
_MAX_RELAYS = 16


async def look_up(address: Nip05, settings: Settings) -> tuple[Pubkey, list[Url]]:
    """Return the key, and the relays that the site suggests for it."""
    url = f"{address.site}/.well-known/nostr.json?name={address.name}"
    try:
        with explaining_failures():
            async with Guard(settings, [address.site]).session() as session:
                document = await asyncio.wait_for(
                    get_json(session, url, "application/json"), _SECONDS
                )
    except Unreachable as error:
        raise PurgatorioError(f"cannot look up {address} at {url}: {error}") from None
    key = _member(document, "names", address.name)
    if not (isinstance(key, str) and is_hex32(key)):
        raise PurgatorioError(f"cannot look up {address}: {url} gives no key for that name")
    listed = _member(document, "relays", key)
    texts = listed[:_MAX_RELAYS] if isinstance(listed, list) else []
    urls = (parse_url(text, WEBSOCKET) for text in texts if isinstance(text, str))
    return key, [url for url in urls if url]


def _member(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
