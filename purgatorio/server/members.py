"""Who may use a private server (GRASP-08): its members, and the private peers that they name."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from itertools import islice

from purgatorio.actors.system import System
from purgatorio.errors import Stopped
from purgatorio.messages.notices import AnnouncementsChanged, PolicyChanged
from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.messages.requests import GetRepositories
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.bans import key_target
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.peers.backoff import STANDBY_SECONDS, doubled
from purgatorio.peers.catalogue import is_outsider
from purgatorio.peers.dial import ConnectionFailed, Guard, read_document
from purgatorio.urls import Url

log = logging.getLogger("purgatorio.sync")

_PRIVATE_SECONDS = 10.0
"""A peer whose key is lost gets a new one, and whoever has the old one must soon be out."""
_PUBLIC_SECONDS = 3600.0
_RETRY_SECONDS = 2.0
_MAX_FAILURES = 3
"""One slow answer must not cut off a peer's transfers."""


class Members:
    """The policy's members, and the private peers that those name. For the event loop alone."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._peers: Mapping[Pubkey, Set[Pubkey]] = {}
        self._visits: dict[object, tuple[Pubkey, Callable[[], None]]] = {}

    def __contains__(self, key: Pubkey) -> bool:
        if key_target(key) in self._policy.bans.targets:
            return False
        vouching = self._peers.get(key, ())
        return self._policy.is_member(key) or any(map(self._policy.is_member, vouching))

    def replace_peers(self, named_by: Mapping[Pubkey, Set[Pubkey]]) -> None:
        """Each private peer's key, with the owners whose served announcements name it."""
        self._peers = named_by
        self.cut_off_outsiders()

    @contextmanager
    def visiting(self, key: Pubkey, cut_off: Callable[[], None]) -> Iterator[None]:
        """`cut_off` is called if the key stops being a member within the block."""
        visit = object()
        self._visits[visit] = key, cut_off
        try:
            yield
        finally:
            del self._visits[visit]

    def cut_off_outsiders(self) -> None:
        for key, cut_off in list(self._visits.values()):
            if key not in self:
                cut_off()


class Roster:
    """Makes members of the private peers that served announcements name, even without sync."""

    def __init__(self, system: System, members: Members) -> None:
        self._system = system
        self._members = members
        self._guard = Guard(system.settings)
        self._named: defaultdict[str, set[tuple[Url, Pubkey]]] = defaultdict(set)
        """By identifier: each relay, with an owner who names it."""
        self._readers: dict[Url, asyncio.Task[None]] = {}
        self._keys: dict[Url, Pubkey | None] = {}

    async def run(self) -> None:
        """Until it is cancelled, or the engine stops."""
        while True:
            try:
                return await self._follow_engine()
            except Stopped:
                return None
            except Exception:
                log.exception("the list of private peers failed, and is read again")
            finally:
                self._named.clear()
                self._learn([])  # This also stops the readers.
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow_engine(self) -> None:
        with self._system.subscribe(AnnouncementsChanged, PolicyChanged) as notices:
            self._learn(await self._system.ask_async(GetRepositories(), None))
            async for first in notices:
                heard = (first, *notices.drain())
                changed = {one.identifier for one in heard if isinstance(one, AnnouncementsChanged)}
                ask = self._system.ask_async
                infos = [info for one in changed for info in await ask(GetRepositories(one), None)]
                for identifier in changed:
                    self._named.pop(identifier, None)
                self._learn(infos)

    def _learn(self, infos: Iterable[RepositoryInfo]) -> None:
        settings = self._system.settings
        for info in infos:
            if info.status is RepoStatus.SERVED:
                for url in info.announcement.relay_urls:
                    if not url.is_at(*settings.domains):
                        self._named[info.address.identifier].add((url, info.address.owner))
        named = (pair for pairs in self._named.values() for pair in pairs)
        relays = {url for url, owner in named if not is_outsider(owner, settings)}
        for url in self._readers.keys() - relays:
            self._readers.pop(url).cancel()
            self._keys.pop(url, None)
        for url in islice(relays - self._readers.keys(), settings.max_peers - len(self._readers)):
            self._readers[url] = asyncio.create_task(self._keep_reading(url))
        self._tell_members()

    async def _keep_reading(self, url: Url) -> None:
        failures, was_private = 0, False
        while True:
            try:
                key = (await read_document(self._guard, url)).peer_key
                was_private |= key is not None
                wait, failures = _PRIVATE_SECONDS if was_private else _PUBLIC_SECONDS, 0
            except ConnectionFailed:
                longest = _PRIVATE_SECONDS if was_private else STANDBY_SECONDS
                wait, failures = doubled(_RETRY_SECONDS, failures, longest), failures + 1
                key = self._keys.get(url) if failures < _MAX_FAILURES else None
            if key != self._keys.get(url):
                self._keys[url] = key
                self._tell_members()
            await asyncio.sleep(wait)

    def _tell_members(self) -> None:
        named_by: defaultdict[Pubkey, set[Pubkey]] = defaultdict(set)
        for pairs in self._named.values():
            for url, owner in pairs:
                if key := self._keys.get(url):
                    named_by[key].add(owner)
        self._members.replace_peers(named_by)
