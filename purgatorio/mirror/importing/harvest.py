"""Reads every event that a relay serves, once."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from purgatorio.errors import PurgatorioError
from purgatorio.mirror.event_files import Entry
from purgatorio.mirror.network import MAX_BYTES
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.negentropy import Items
from purgatorio.peers.dial import Guard
from purgatorio.peers.follower import Follower
from purgatorio.peers.peer import Means
from purgatorio.peers.status import PeerState, PeerStatus
from purgatorio.peers.topics import EVERYTHING
from purgatorio.settings import Settings
from purgatorio.text import size
from purgatorio.urls import WEBSOCKET, Url, parse_url, tls_suffix


@dataclass(slots=True)
class Harvest:
    """A `Sink` that keeps what it is given."""

    entries: list[Entry]
    gaps: list[str] = field(default_factory=list)
    _seen: dict[EventId, Event] = field(default_factory=dict)
    size: int = 0

    async def deliver(self, peer: Url, events: list[Event]) -> list[EventId]:
        for event in events:
            if self._seen.get(event.id) != event:
                self._seen[event.id] = event
                self.size += len(event.to_json())
                self.entries.append(Entry(str(peer), None, event, event.id))
        return []

    async def items(self, wanted: Filter) -> Items:
        return Items(())

    async def lacking(self, peer: Url, ids: Collection[EventId]) -> list[EventId]:
        return [one for one in ids if one not in self._seen]


def read_relay(url: Url, settings: Settings, member_key: Signer | None, into: Harvest) -> None:
    """Raises `PurgatorioError` unless the relay answers to the end."""
    # A private relay that is dialled over loopback takes AUTH only for its public name.
    public = (parse_url(f"ws{tls_suffix(one)}://{one}", WEBSOCKET) for one in settings.domains)
    for name in dict.fromkeys([url, *filter(None, public)]):
        # We list no event of ours, so even a private directory may use negentropy.
        means = Means(
            replace(settings, private=False),
            Guard(settings, [url]),
            member_key or Signer(),
            into,
            member_key=member_key,
            own_name=name,
        )
        status, refuses_our_key = asyncio.run(_read(url, means, into))
        if not refuses_our_key:
            break
    if into.size > MAX_BYTES:
        problem = f"it has over {size(MAX_BYTES)} of events"
    elif refuses_our_key:
        problem = f"{status.problem}; if that key is a member, give the old --domain"
    elif status.state is PeerState.PRIVATE:
        problem = "it is private; give a member's key with --auth-key-file"
    else:
        problem = status.problem
    if problem:
        raise PurgatorioError(f"cannot read {url}: {problem}")
    into.gaps += (f"{url}: {gap}" for gap in status.gaps)


async def _read(url: Url, means: Means, into: Harvest) -> tuple[PeerStatus, bool]:
    async with asyncio.TaskGroup() as tasks:
        follower = Follower(means, tasks, goes_on=False)
        follower.ask(url, [EVERYTHING])
        while follower.busy() and into.size <= MAX_BYTES:
            await follower.changed.wait()
            follower.changed.clear()
        peer = follower.peers[url]
        follower.leave(url)
        return peer.status(), peer.refuses_our_key
