"""Where the events go that `mirror` and `import` read from relays."""

import asyncio
import sys
from collections.abc import Callable, Collection
from dataclasses import replace

from purgatorio.actors.system import System
from purgatorio.errors import PurgatorioError
from purgatorio.mirror.event_files import SourceItem
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.negentropy import Items
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.peers.agenda import Agenda
from purgatorio.peers.dial import Guard
from purgatorio.peers.follower import Follower
from purgatorio.peers.peer import Means, Peer
from purgatorio.peers.peer_status import PeerState
from purgatorio.peers.reader import Reader, reader_of
from purgatorio.peers.topics import EVERYTHING
from purgatorio.settings import GIB
from purgatorio.store.lookups import served_events
from purgatorio.text import size
from purgatorio.urls import WEBSOCKET, Url, parse_url, tls_suffix

MAX_BYTES = 2 * GIB
MAX_FORGERIES = 1000

_LOADED_PER_TURN = 100


class Harvest:
    """A `Sink` that checks each event once, and keeps it.

    `on_events` is told of the genuine events that a relay has, and of its new forgeries.
    """

    def __init__(
        self,
        policy: Policy,
        reader: Reader,
        on_events: Callable[[Url, list[Event], list[SourceItem]], None] = lambda *_: None,
        max_bytes: int = MAX_BYTES,
        max_forgeries: int = MAX_FORGERIES,
    ) -> None:
        self.genuine: dict[EventId, SourceItem] = {}
        self.forgeries: dict[SourceItem, None] = {}
        self._policy, self._reader, self._on_events = policy, reader, on_events
        self._room, self._max_forgeries = max_bytes, max_forgeries

    @property
    def is_full(self) -> bool:
        return self._room < 0

    async def items(self, wanted: Filter) -> Items:
        """The report covers earlier runs' events too, so we list none, and the relay lists all."""
        return Items(())

    async def lacking(self, peer: Url, ids: Collection[EventId]) -> list[EventId]:
        unknown = [one for one in ids if one not in self.genuine]
        for start in range(0, len(unknown), _LOADED_PER_TURN):
            if self.is_full:
                return []
            for event in await self._stored(unknown[start : start + _LOADED_PER_TURN]):
                self._keep(peer, event, is_stored=True)
        self._tell(peer, ids, [])
        return [one for one in ids if one not in self.genuine]

    async def deliver(self, peer: Url, events: list[Event]) -> list[EventId]:
        stored = set(await self._stored([one.id for one in events if one.id not in self.genuine]))
        forgeries = [self._keep(peer, event, event in stored) for event in events]
        self._tell(peer, [event.id for event in events], list(filter(None, forgeries)))
        return []

    async def _stored(self, ids: list[EventId]) -> list[Event]:
        """What is served here needs neither a download nor a check."""
        return await self._reader.read(served_events, ids) if ids else []

    def _keep(self, peer: Url, event: Event, is_stored: bool) -> SourceItem | None:
        """Return its entry if it is a new forgery."""
        if event.id in self.genuine:
            return None
        entry = SourceItem.of(str(peer), None, event, is_checked=is_stored).checked(self._policy)
        if entry.event:
            self.genuine[event.id] = entry
        elif entry in self.forgeries or len(self.forgeries) >= self._max_forgeries:
            return None
        else:
            self.forgeries[entry] = None
        self._room -= len(event.to_json())
        return None if entry.event else entry

    def _tell(self, peer: Url, ids: Collection[EventId], forgeries: list[SourceItem]) -> None:
        known = (self.genuine[one].event for one in ids if one in self.genuine)
        self._on_events(peer, list(filter(None, known)), forgeries)


async def read_everything(
    system: System, relays: list[Url], member_key: Signer | None
) -> tuple[list[SourceItem], list[str]]:
    """Return the relays' events, and their gaps. Raises `PurgatorioError` unless all answer."""
    # We list no event of ours, so even a private directory may use negentropy.
    settings, gaps = replace(system.settings, private=False), list[str]()
    # A private relay that is dialled over loopback takes AUTH only for its public name.
    names = [parse_url(f"ws{tls_suffix(one)}://{one}", WEBSOCKET) for one in settings.domains]
    async with reader_of(system) as reader:
        harvest = Harvest(system.policy, reader, max_forgeries=sys.maxsize)
        key, guard = member_key or Signer(), Guard(settings, relays)
        for url in relays:
            for name in dict.fromkeys([url, *filter(None, names)]):
                means = Means(settings, guard, key, harvest, member_key=member_key, own_name=name)
                peer = await _read_once(url, means, harvest)
                if not peer.refuses_our_key:
                    break
            if problem := _problem_with(peer, harvest):
                raise PurgatorioError(f"cannot read {url}: {problem}")
            gaps += (f"{url}: {gap}" for gap in peer.status().gaps)
    return [*harvest.genuine.values(), *harvest.forgeries], gaps


async def _read_once(url: Url, means: Means, harvest: Harvest) -> Peer:
    agenda = Agenda()
    agenda.ask("import", [url], [EVERYTHING])
    async with asyncio.TaskGroup() as tasks:
        follower = Follower(agenda, lambda _: [url], means, tasks, goes_on=False)
        follower.steer()
        while follower.busy() and not harvest.is_full:
            await follower.changed.wait()
            follower.changed.clear()
        return follower.leave(url)


def _problem_with(peer: Peer, harvest: Harvest) -> str:
    status = peer.status()
    if harvest.is_full:
        return f"it has over {size(MAX_BYTES)} of events"
    if peer.refuses_our_key:
        return f"{status.problem}; if that key is a member, give the old --domain"
    if status.state is PeerState.PRIVATE:
        return "it is private; give a member's key with --auth-key-file"
    return status.problem
