"""Reads every event that a relay serves, once."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field

from purgatorio.errors import PurgatorioError
from purgatorio.mirror.files import Entry
from purgatorio.mirror.network import MAX_BYTES
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.negentropy import Items
from purgatorio.peers.backlog import Backlog
from purgatorio.peers.backoff import CONNECT_SECONDS
from purgatorio.peers.client import Client
from purgatorio.peers.dial import Guard, Unreachable, explaining_failures
from purgatorio.peers.document import Document, read_document
from purgatorio.peers.history import History
from purgatorio.peers.limits import Pace
from purgatorio.peers.link import Link
from purgatorio.peers.missing import Missing
from purgatorio.peers.paging import Pager
from purgatorio.settings import Settings
from purgatorio.text import size
from purgatorio.urls import Url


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
    try:
        asyncio.run(_converse(url, settings, member_key, into))
    except* PurgatorioError as failures:
        raise PurgatorioError(f"cannot read {url}: {failures.exceptions[0]}") from None


async def _converse(url: Url, settings: Settings, member_key: Signer | None, into: Harvest) -> None:
    guard = Guard(settings, [url])
    try:
        document = await read_document(guard, url)
    except Unreachable:
        document = Document()
    if document.is_private and not member_key:
        raise PurgatorioError("it is private; give a member's key with --auth-key-file")
    async with guard.session() as session:
        with explaining_failures():
            async with asyncio.timeout(CONNECT_SECONDS):
                socket = await session.ws_connect(str(url), max_msg_size=settings.max_message_bytes)

        async def deliver(events: list[Event]) -> None:
            await into.deliver(url, events)

        link = Link(socket, url, member_key or Signer(), Backlog(deliver), asyncio.Semaphore())
        client = Client(link, document.limits, Pace(), wake=lambda: None)
        async with asyncio.TaskGroup() as tasks:
            helpers = [
                tasks.create_task(one) for one in (link.read(client.on_notice), link.backlog.run())
            ]
            if document.is_private:
                await link.be_let_in()
            await _read_all(client, url, into)
            for helper in helpers:
                helper.cancel()


async def _read_all(client: Client, url: Url, into: Harvest) -> None:
    """By pages, since relays cap negentropy too. That serves for a second which fills a page."""
    limit = client.limits.page
    pager, more = Pager(limit), True
    crowded: set[int] = set()
    while more:
        until = {} if pager.until is None else {"until": pager.until}
        answer = await client.query({**until, "limit": limit})
        page = answer.page or {}
        if answer.strays:
            into.gaps.append(f"{url} sent events that are malformed, or were not asked for")
        if page and (answer.answer is None or answer.answer[0] != "EOSE"):
            crowded.add(min(page.values()))
        more = pager.turn(page)
        crowded.update(pager.gaps)
    history = History(client, url, into, Missing(), into.gaps.append)
    for second in sorted(crowded):
        wanted = {"since": second, "until": second}
        listed = await client.reconcile(wanted, Items(())) if client.may_reconcile else None
        if listed is None or await history.by_id(listed):
            into.gaps.append(f"{url} may not have given all events whose created_at is {second}")
