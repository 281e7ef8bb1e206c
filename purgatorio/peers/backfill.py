"""Fetching what a relay has stored: by negentropy where it can, or else page by page."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import Protocol

from purgatorio.nostr import kinds
from purgatorio.nostr.event import MAX_TIME, Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import Items
from purgatorio.peers.limits import MAX_PAGE, Complaint, Declined
from purgatorio.peers.plan import Backfill, Missing
from purgatorio.peers.requester import Requester
from purgatorio.peers.topics import Layer, RawFilter, filters_for, has_long_value
from purgatorio.urls import Url

FILTER_SECONDS = 3600.0

_YEAR_10000 = 253402300800
_PROBED_KINDS = sorted(kinds.GIT | kinds.ROOTS | kinds.NEED_NO_RELATION)

_ROUND_NUMBER = 50
_MOST_IN_A_SECOND = 10 * MAX_PAGE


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
        self,
        requester: Requester,
        url: Url,
        sink: Sink,
        missing: Missing,
        on_gap: Callable[[str], None],
    ) -> None:
        self._requester = requester
        self._url = url
        self._sink = sink
        self._missing = missing
        self._on_gap = on_gap

    async def backfill(self, job: Backfill) -> Declined | None:
        """A filter that is refused does not keep the others from their turn."""
        if job.batch.layer is Layer.EVERYTHING:
            try:
                await self._everything()
            except Declined as declined:
                return declined
            return None
        refusal = None
        since = max(0, int(time.time() - (time.monotonic() - job.since)))
        for values, start in ((job.whole, None), (job.recent, since)):
            per_filter = self._requester.limits.values
            if values:
                for wanted in filters_for(job.batch.layer, values, per_filter):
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

    async def _everything(self) -> None:
        """All that it serves: by pages, since relays cap negentropy too. Raises `Declined`."""
        until: int | None = None
        while True:
            oldest = await self._page_through({} if until is None else {"until": until})
            # ngit-grasp drops expired events from a page after it has applied the limit, so a run
            # of those looks like the end. Its negentropy is right.
            oldest = min(oldest, int(time.time()) if until is None else until)
            if oldest == 0 or await self._fetch_listed({"until": oldest - 1}):
                return
            until = await self._find_older(oldest)
            if until is None and not self._requester.may_reconcile:
                return
            self._on_gap(f"it may hide events from before {_moment(oldest)} behind expired ones")
            if until is None:
                return

    async def by_id(self, ids: Sequence[EventId], may_be_gone: bool = False) -> list[EventId]:
        """Return those that the relay did not deliver, unless it may rightly have none."""
        wanted = await self._sink.lacking(self._url, ids)
        undelivered: list[EventId] = []
        while wanted:
            count = self._requester.limits.ids
            asked, wanted = wanted[:count], wanted[count:]
            try:
                page = (await self._requester.query({"ids": asked, "limit": len(asked)})).page or {}
            except Declined:
                if self._requester.limits.ids >= count:
                    return undelivered + asked + wanted
                wanted += asked
                continue
            rest = [event_id for event_id in asked if event_id not in page]
            if page:  # A relay that caps its answers gives the rest when it is asked again.
                wanted += rest
            elif not may_be_gone:
                undelivered += rest
        return undelivered

    async def _fetch(self, wanted: RawFilter, since: int | None) -> None:
        # Without `since`: it is cheap, and finds events that were served long after signing.
        needed = await self._reconcile(wanted)
        if needed is None:
            await self._page_through(wanted if since is None else {**wanted, "since": since})
        else:
            self._missing.add(await self.by_id(needed), time.monotonic(), rounds=1)

    async def _page_through(self, wanted: RawFilter) -> int:
        """Return the oldest date that came."""
        limit = self._requester.limits.page
        pager, more, oldest = Pager(limit), True, MAX_TIME
        doubtful: dict[int, str] = {}
        while more:
            until = {} if pager.until is None else {"until": pager.until}
            answer = await self._requester.query({**wanted, **until, "limit": limit})
            page = answer.page or {}
            # Where all was asked for, an event that does not match cannot be read.
            if answer.strays and not (page and wanted):
                self._on_gap("it sent events that are malformed, or were not asked for")
            oldest = min([oldest, *page.values()])
            more = pager.turn(page)
            is_cut = page and (answer.answer is None or answer.answer[0] != "EOSE")
            if is_cut and pager.until not in page.values():
                doubtful[min(page.values())] = "it broke off an answer"
        doubtful = dict.fromkeys(pager.gaps, "they fill a whole page") | doubtful
        for second, why in sorted(doubtful.items()):
            if not await self._fetch_listed({**wanted, "since": second, "until": second}):
                self._on_gap(f"events of {_moment(second)} may be missing: {why}")
        return oldest

    async def _fetch_listed(self, wanted: RawFilter) -> bool:
        """By negentropy. Return whether that gave all that matches."""
        needed = await self._reconcile(wanted)
        return needed is not None and not await self.by_id(needed)

    async def _reconcile(self, wanted: RawFilter) -> list[EventId] | None:
        """The ids that the relay has and we lack; None if negentropy cannot tell."""
        if not self._requester.may_reconcile or has_long_value(wanted):
            return None
        return await self._requester.reconcile(wanted, await self._sink.items(Filter.parse(wanted)))

    async def _find_older(self, oldest: int) -> int | None:
        """Ask by kind, and then ever further back. Return the date of an event that turns up."""
        probes: list[RawFilter] = [{"kinds": [kind], "until": oldest - 1} for kind in _PROBED_KINDS]
        step = 2
        while step <= oldest:
            probes.append({"until": oldest - step})
            step += step // 4 + 1
        for probe in probes:
            answer = await self._requester.query({**probe, "limit": self._requester.limits.page})
            if answer.page:
                return max(answer.page.values())
        return None


def _moment(second: int) -> str:
    return f"{datetime.fromtimestamp(min(second, _YEAR_10000 - 1), UTC):%Y-%m-%d %H:%M:%S} UTC"


class Pager:
    """Walking backwards through a filter's history, on a relay that caps each answer.

    Ask with `until`, hand each page to `turn`, and go on while that returns True.
    """

    def __init__(self, limit: int) -> None:
        self.until: int | None = None
        self.gaps: list[int] = []
        """Seconds that filled a whole page, and so may hold events that no page reaches."""
        self._limit = limit
        self._seen_at_until: set[EventId] = set()
        self._total = self._largest = 0
        self._stuck: tuple[int, int] | None = None

    def turn(self, page: dict[EventId, int]) -> bool:
        """`page` gives each event's `created_at`."""
        if not page:
            self._finish()
            return False
        if self._stuck:
            # Older events exist, so it was the cap that ended the page before.
            self.gaps.append(self._stuck[0])
            self._stuck = None
        fresh = page.keys() - self._seen_at_until
        self._total += len(fresh)
        self._largest = max(self._largest, len(page))
        oldest = min(page.values())
        if oldest != self.until:
            self._seen_at_until = set()
        self._seen_at_until.update(id for id, created_at in page.items() if created_at == oldest)
        self.until = oldest
        if not fresh or len(self._seen_at_until) > _MOST_IN_A_SECOND:
            self._stuck = (oldest, len(page))
            self.until = oldest - 1
        if self.until < 0:
            self._finish()
        return self.until >= 0

    def _finish(self) -> None:
        """The oldest second always ends on a page of its own. Was that page full?"""
        if self._stuck:
            second, size = self._stuck
            # Where one page held everything, only a round number betrays a cap.
            capped = self._total > size or size >= self._limit or size % _ROUND_NUMBER == 0
            # A relay that caps by bytes fills its pages unevenly.
            if size >= 0.9 * self._largest and capped:
                self.gaps.append(second)
