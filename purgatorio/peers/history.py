"""Fetching what a relay has stored: by negentropy where it can, or else page by page."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import Protocol

from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import Items
from purgatorio.peers.client import Client
from purgatorio.peers.limits import Complaint, Declined
from purgatorio.peers.missing import Missing
from purgatorio.peers.paging import Pager
from purgatorio.peers.plan import Backfill
from purgatorio.peers.topics import RawFilter, filters_for, has_long_value
from purgatorio.urls import Url

FILTER_SECONDS = 3600.0

_YEAR_10000 = 253402300800


class Sink(Protocol):
    """Where relays' events go."""

    async def deliver(self, peer: Url, events: list[Event]) -> list[EventId]:
        """Take unverified events. Return the ids to fetch again later."""

    async def items(self, wanted: Filter) -> Items:
        """What we have that matches."""

    async def lacking(self, peer: Url, ids: Collection[EventId]) -> list[EventId]:
        """Which of the events that `peer` lists are worth downloading."""


class History:
    def __init__(
        self, client: Client, url: Url, sink: Sink, missing: Missing, on_gap: Callable[[str], None]
    ) -> None:
        self._client = client
        self._url = url
        self._sink = sink
        self._missing = missing
        self._on_gap = on_gap

    async def backfill(self, job: Backfill) -> Declined | None:
        """A filter that is refused does not keep the others from their turn."""
        refusal = None
        since = max(0, int(time.time() - (time.monotonic() - job.since)))
        for values, start in ((job.whole, None), (job.recent, since)):
            per_filter = self._client.limits.values
            for wanted in filters_for(job.batch.layer, values, per_filter) if values else ():
                try:
                    async with asyncio.timeout(FILTER_SECONDS):
                        await self._fetch(wanted, start)
                except TimeoutError:
                    self._on_gap("its history did not come to an end within an hour")
                except Declined as declined:
                    if declined.complaint not in (Complaint.FORBIDDEN, Complaint.OTHER):
                        return declined
                    refusal = declined
        return refusal

    async def by_id(self, ids: Sequence[EventId]) -> list[EventId]:
        """Return those that the relay did not deliver."""
        wanted = await self._sink.lacking(self._url, ids)
        undelivered: list[EventId] = []
        while wanted:
            count = min(3 * self._client.limits.values, self._client.limits.page)
            asked, wanted = wanted[:count], wanted[count:]
            try:
                page = (await self._client.query({"ids": asked, "limit": len(asked)})).page or {}
            except Declined:
                if 3 * self._client.limits.values >= count:
                    return undelivered + asked + wanted
                wanted += asked
                continue
            rest = [event_id for event_id in asked if event_id not in page]
            # A relay that caps its answers gives the rest when it is asked again.
            (wanted if page else undelivered).extend(rest)
        return undelivered

    async def _fetch(self, wanted: RawFilter, since: int | None) -> None:
        needed = None
        if self._client.may_reconcile and not has_long_value(wanted):
            # Without `since`: it is cheap, and finds events that were served long after signing.
            items = await self._sink.items(Filter.parse(wanted))
            needed = await self._client.reconcile(wanted, items)
        if needed is None:
            await self._page_through(wanted if since is None else {**wanted, "since": since})
        else:
            self._missing.add(await self.by_id(needed), time.monotonic(), rounds=1)

    async def _page_through(self, wanted: RawFilter) -> None:
        limit = self._client.limits.page
        pager, more = Pager(limit), True
        while more:
            until = {} if pager.until is None else {"until": pager.until}
            answer = await self._client.query({**wanted, **until, "limit": limit})
            if answer.strays and not answer.page:
                self._on_gap("it answered a request with events that do not match it")
            more = pager.turn(answer.page or {})
            is_cut = answer.page and (answer.answer is None or answer.answer[0] != "EOSE")
            if is_cut and pager.until not in (answer.page or {}).values():
                self._on_gap("it broke off an answer, so events of that second may be missing")
        for second in pager.gaps:
            moment = datetime.fromtimestamp(min(second, _YEAR_10000 - 1), UTC)
            self._on_gap(
                f"events of {moment:%Y-%m-%d %H:%M:%S} UTC fill a whole page,"
                " so more of that second may be out of reach"
            )
