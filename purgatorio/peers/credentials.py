"""Fetches for a private directory: signs for private peers, and tells other hosts little.

The engine would ask any URL under an identifier for all that is missing, and list what we have.
"""

import asyncio
import sys
import time
from collections.abc import Hashable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from purgatorio.actors.system import System
from purgatorio.git.fetch.contract import FetchOutcome, FetchRequest, FetchResult, Transfer
from purgatorio.git.fetch.fetcher import HttpFetcher
from purgatorio.nostr import kinds
from purgatorio.nostr.authentication import authorization
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import Event
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import maintainers_by_owner
from purgatorio.nostr.nip34.git_event import parse_git_event
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.peers.catalogue import MAX_PEERS_PER_HOST, is_outsider
from purgatorio.peers.dial import ConnectionFailed, Guard, read_document
from purgatorio.store import queries
from purgatorio.store.lookups import events_with_sources
from purgatorio.urls import WEBSOCKET, Url, parse_url


@dataclass(frozen=True, slots=True)
class _ListedMemo:
    listed: str
    """The URL as its event has it, before any redirect."""
    inner: Hashable = None


class DiscreetFetcher:
    """All workers share it. Without a key, nothing is signed."""

    def __init__(self, system: System, key: Signer | None) -> None:
        self._key = key
        self._settings = system.settings
        self._reading = system.reading
        self._guard = Guard(system.settings)

    def fetch(self, request: FetchRequest, transfer: Transfer) -> FetchOutcome:
        memo = request.memo if isinstance(request.memo, _ListedMemo) else _ListedMemo(request.url)
        with self._reading() as database:
            events = list(
                map(parse_git_event, events_with_sources(database, request.repo.identifier))
            )
        siblings = {one.event.pubkey: one for one in events if isinstance(one, Announcement)}
        owner, url = request.repo.owner, parse_url(memo.listed)
        maintainers = {owner, *maintainers_by_owner(siblings).get(owner, ())}
        namers = [key for key in maintainers & siblings.keys() if url in siblings[key].clone_urls]
        is_named = bool(namers)
        if url and namers and all(is_outsider(key, self._settings) for key in namers):
            is_named = self._is_trusted(url)
        tips = {one.tip for one in events if isinstance(one, PullRequest) and url in one.clone_urls}
        wants = tuple(oid for oid in request.wants if is_named or oid in tips)
        if not wants:
            return FetchOutcome(FetchResult.FORBIDDEN, "the private repository does not name it")

        relays = {relay for one in siblings.values() for relay in one.relay_urls}
        authorize = partial(self._authorize, relays)
        with closing(
            HttpFetcher(self._settings, authorize=authorize, reticent=not is_named)
        ) as fetcher:
            outcome = fetcher.fetch(replace(request, wants=wants, memo=memo.inner), transfer)
        return replace(outcome, memo=replace(memo, inner=outcome.memo))

    def _is_trusted(self, url: Url) -> bool:
        """Whether its host is the bootstrap relay's, or one that a present member names."""
        settings = self._settings
        hosts = [parse_url(settings.bootstrap_relay or "", WEBSOCKET)]
        members = [decode_npub(npub) for npub in settings.members]
        wanted = Filter.parse({"kinds": [kinds.ANNOUNCEMENT], "authors": members})
        with self._reading() as database:
            matches = queries.find(database, [wanted], time.time(), sys.maxsize)
            for text in queries.load(database, matches):
                hosts += Announcement.parse(Event.from_json(text)).clone_urls
        return any(host and host.endpoint == url.endpoint for host in hosts)

    def _authorize(self, relays: set[Url], url: Url) -> str | None:
        minute = int(time.monotonic() // 60)
        beside = sorted((relay for relay in relays if relay.endpoint == url.endpoint), key=str)
        for relay in beside[:MAX_PEERS_PER_HOST]:
            with suppress(ConnectionFailed):
                if self._key and _is_private(self._guard, relay, minute):
                    return authorization(self._key, url, "GET")
        return None


@lru_cache(maxsize=1024)
def _is_private(guard: Guard, relay: Url, minute: int) -> bool:
    """An answer is kept for the rest of the minute, and a failure not at all."""
    return asyncio.run(read_document(guard, relay)).is_private
