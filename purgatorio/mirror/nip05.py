"""Asks a site what alice@example.com (NIP-05) or example.com/project (NIP-AD) stands for."""

import asyncio
from contextlib import suppress
from urllib.parse import urlencode

from purgatorio.errors import PurgatorioError
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Pubkey, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.nostr_url import Nip05, NostrUrl
from purgatorio.peers.dial import ConnectionFailed, Guard, explaining_failures, get_json
from purgatorio.settings import Settings
from purgatorio.urls import WEBSOCKET, Url, parse_url

_SECONDS = 10.0
_MAX_RELAYS = 16


async def look_up(target: NostrUrl, settings: Settings) -> tuple[Pubkey, str | None, list[Url]]:
    """Return the owner, the identifier and the relays, with those that the site suggests."""
    owner = target.owner
    if not isinstance(owner, Nip05):
        return owner, target.identifier, list(target.relays)
    document = f"{owner.site}/.well-known/nostr.json"
    if path := target.web_path:
        with suppress(ConnectionFailed):  # Many sites answer only questions about names.
            answer = await _get(f"{document}?{urlencode({'path': path})}", owner.site, settings)
            if entry := _member(answer, path):
                repo = _repository(_member(entry, "filter"), target)
                suggested = _relays(_member(entry, "relays"))
                return repo.owner, repo.identifier, [*target.added, *suggested]
    url = f"{document}?name={owner.name}"
    try:
        answer = await _get(url, owner.site, settings)
    except ConnectionFailed as error:
        raise PurgatorioError(f"cannot look up {owner} at {url}: {error}") from None
    key = _member(answer, "names", owner.name)
    if not (isinstance(key, str) and is_hex32(key)):
        raise PurgatorioError(f"cannot look up {owner}: {url} gives no key for that name")
    return key, target.identifier, [*target.relays, *_relays(_member(answer, "relays", key))]


async def _get(url: str, site: Url, settings: Settings) -> object:
    with explaining_failures():
        async with Guard(settings, [site]).session() as session:
            return await asyncio.wait_for(get_json(session, url, "application/json"), _SECONDS)


def _repository(wanted: object, target: NostrUrl) -> RepoAddress:
    match wanted:
        case {"kinds": [kinds.ANNOUNCEMENT], "authors": [str(owner)], "#d": [str(identifier)]}:
            with suppress(ValueError):
                return RepoAddress(owner, identifier)
    raise PurgatorioError(f"cannot look up {target.text}: the site names no single repository")


def _relays(listed: object) -> list[Url]:
    texts = listed[:_MAX_RELAYS] if isinstance(listed, list) else []
    urls = (parse_url(text, WEBSOCKET) for text in texts if isinstance(text, str))
    return [url for url in urls if url]


def _member(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
