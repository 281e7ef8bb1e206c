"""Reads every event that a relay serves, once."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field

from purgatorio.errors import PurgatorioError
from purgatorio.mirror.event_files import Entry
from purgatorio.mirror.network import MAX_BYTES
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.negentropy import Items
from purgatorio.peers.client import Client, dial
from purgatorio.peers.dial import Document, Guard, Unreachable, read_document
from purgatorio.peers.history import History
from purgatorio.peers.limits import Pace
from purgatorio.peers.link import Backlog, Link, NotLetIn
from purgatorio.peers.plan import Missing
from purgatorio.settings import Settings
from purgatorio.text import size
from purgatorio.urls import WEBSOCKET, Url, parse_url, tls_suffix


@dataclass(slots=True)
class Harvest:
    """A `Sink` that keeps what it is given."""

    entries: list[Entry]
    gaps: list[str] = field(default_factory=list)
    _seen: dict[EventId, Event] = field(default_factory=dict)
    _bytes: int = 0

    async def deliver(self, peer: Url, events: list[Event]) -> list[EventId]:
        for event in events:
            if self._seen.get(event.id) != event:
                self._seen[event.id] = event
                self._bytes += len(event.to_json())
                self.entries.append(Entry(str(peer), None, event, event.id))
        if self._bytes > MAX_BYTES:
            raise PurgatorioError(f"it has over {size(MAX_BYTES)} of events")
        return []

    async def items(self, wanted: Filter) -> Items:
        return Items(())

    async def lacking(self, peer: Url, ids: Collection[EventId]) -> list[EventId]:
        return [one for one in ids if one not in self._seen]


def read_relay(url: Url, settings: Settings, member_key: Signer | None, into: Harvest) -> None:
    """Raises `PurgatorioError` unless the relay answers to the end."""
    # A private relay that is dialled over loopback takes AUTH only for its public name.
    public = (parse_url(f"ws{tls_suffix(one)}://{one}", WEBSOCKET) for one in settings.domains)
    problem = ""
    for name in dict.fromkeys([url, *filter(None, public)]):
        try:
            return asyncio.run(_converse(url, name, settings, member_key, into))
        except* NotLetIn as refusals:
            problem = f"{refusals.exceptions[0]}; if that key is a member, give the old --domain"
        except* PurgatorioError as failures:
            raise PurgatorioError(f"cannot read {url}: {failures.exceptions[0]}") from None
    raise PurgatorioError(f"cannot read {url}: {problem}")


async def _converse(
    url: Url, name: Url, settings: Settings, member_key: Signer | None, into: Harvest
) -> None:
    async def deliver(events: list[Event]) -> None:
        await into.deliver(url, events)

    guard = Guard(settings, [url])
    try:
        document = await read_document(guard, url)
    except Unreachable:
        document = Document()
    if document.is_private and not member_key:
        raise PurgatorioError("it is private; give a member's key with --auth-key-file")
    async with dial(guard, url, settings.max_message_bytes) as socket, asyncio.TaskGroup() as tasks:
        link = Link(socket, name, member_key or Signer(), Backlog(deliver), asyncio.Semaphore())
        client = Client(link, document.limits, Pace(), wake=lambda: None)
        reading = tasks.create_task(link.read(client.on_notice))
        judging = tasks.create_task(link.backlog.run())
        if document.is_private:
            await link.be_let_in()
        history = History(
            client, url, into, Missing(), lambda gap: into.gaps.append(f"{url}: {gap}")
        )
        await history.everything()
        reading.cancel()
        judging.cancel()
