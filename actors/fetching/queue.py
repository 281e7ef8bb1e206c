"""The sync queue: when each identifier is hunted."""

import heapq
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from purgatorio.actors.clock import later
from purgatorio.actors.fetching.hunt import Hunt
from purgatorio.actors.flows import Flows
from purgatorio.messages.reports import QueueEntry

RETRY_SECONDS = (20.0, 40.0, 80.0, 120.0)
MAX_BEGINNING = 256
"""After a restart all hunts fall due at once, and each takes memory as it begins."""


class SyncQueue:
    def __init__(self, flows: Flows, begin: Callable[[Hunt], Awaitable[None]]) -> None:
        self.hunts: dict[str, Hunt] = {}
        self._flows = flows
        self._begin = begin
        self._due: OrderedDict[Hunt, None] = OrderedDict()
        self._beginning = 0
        self._maybe_unheard: OrderedDict[Hunt, None] = OrderedDict()

    def enqueue(self, identifier: str, delay: float) -> Hunt:
        hunt = self.hunts.get(identifier) or self.hunts.setdefault(identifier, Hunt(identifier))
        hunt.retries, hunt.fresh = 0, True
        self._maybe_unheard[hunt] = None
        self._schedule(hunt, delay)
        return hunt

    def retry(self, hunt: Hunt) -> None:
        if hunt.due is None:
            self._schedule(hunt, RETRY_SECONDS[min(hunt.retries, len(RETRY_SECONDS) - 1)])
            hunt.retries += 1

    def skip_delays(self) -> None:
        for hunt in self.hunts.values():
            if hunt.fresh:
                self._schedule(hunt, 0.0)

    def remove(self, hunt: Hunt) -> None:
        del self.hunts[hunt.identifier]
        self._maybe_unheard.pop(hunt, None)
        self._due.pop(hunt, None)
        self._flows.cancel_alarm(self._fall_due, hunt)

    def has(self, hunt: Hunt) -> bool:
        return self.hunts.get(hunt.identifier) is hunt

    def all_heard(self, stalled: set[str]) -> bool:
        """Whether every source has had a turn, but for those on domains that are stalled."""
        while hunt := next(iter(self._maybe_unheard), None):
            unheard = (source.domain for source in hunt.sources if not source.heard)
            if hunt.fresh or hunt.looks or not stalled.issuperset(unheard):
                return False
            del self._maybe_unheard[hunt]
        return True

    def entries(self, limit: int | None) -> tuple[QueueEntry, ...]:
        count = len(self.hunts) if limit is None else limit
        soonest = heapq.nsmallest(count, self.hunts.values(), key=lambda hunt: hunt.due or 0.0)
        return tuple(map(self.entry, soonest))

    def entry(self, hunt: Hunt) -> QueueEntry:
        due_in = None if hunt.due is None else max(0.0, later(hunt.due, -self._flows.now))
        return QueueEntry(hunt.identifier, due_in, hunt.retries, hunt.running)

    def _schedule(self, hunt: Hunt, delay: float) -> None:
        due = self._flows.after(delay)
        if hunt.due is None or due < hunt.due:
            hunt.due = due
            self._flows.set_alarm(due, self._fall_due, hunt)

    async def _fall_due(self, hunt: Hunt) -> None:
        if hunt.looks:  # Its disk may be failing, and it must not take every place meanwhile.
            await self._begin(hunt)
            return
        self._due[hunt] = None
        while self._due and self._beginning < MAX_BEGINNING:
            self._beginning += 1
            try:
                await self._begin(self._due.popitem(last=False)[0])
            finally:
                self._beginning -= 1
