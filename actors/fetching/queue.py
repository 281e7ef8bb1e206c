"""The sync queue: when each identifier is hunted."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Container, Set

from purgatorio.actors.clock import later
from purgatorio.actors.fetching.hunt import Appointment, Cause, Hunt, Phase
from purgatorio.actors.flows import Flows
from purgatorio.messages.gauges import QueueEntry

RETRY_SECONDS = (20.0, 40.0, 80.0, 120.0)
MAX_BEGINNING = 256
"""After a restart all hunts fall due at once, and each takes memory as it begins."""


class SyncQueue:
    def __init__(self, flows: Flows, wake: Callable[[Hunt], None], stalled: Set[str]) -> None:
        """`wake` is called when a hunt's appointment has come. `stalled` names domains."""
        self.hunts: dict[str, Hunt] = {}
        self._flows = flows
        self._wake = wake
        self._stalled = stalled
        self._due: OrderedDict[Hunt, None] = OrderedDict()
        self._beginning = 0
        self._maybe_unheard: OrderedDict[Hunt, None] = OrderedDict()
        self._awaiting_idle = 0

    def enqueue(self, identifier: str, delay: float, cause: Cause = Cause.ENQUEUED) -> None:
        hunt = self.hunts.get(identifier) or self.hunts.setdefault(identifier, Hunt(identifier))
        hunt.retries, hunt.recent_wants = 0, None
        self._maybe_unheard[hunt] = None
        self._schedule(hunt, delay, cause)

    def retry(self, hunt: Hunt) -> None:
        if hunt.next is None:
            delay = RETRY_SECONDS[min(hunt.retries, len(RETRY_SECONDS) - 1)]
            self._schedule(hunt, delay, Cause.RETRY)
            hunt.retries += 1

    def skip_delays(self) -> None:
        for hunt in self.hunts.values():
            if hunt.fresh:
                self._schedule(hunt, 0.0, Cause.ENQUEUED)

    def remove(self, hunt: Hunt) -> None:
        del self.hunts[hunt.identifier]
        self._maybe_unheard.pop(hunt, None)
        self._due.pop(hunt, None)
        self._flows.cancel_alarm(self._fall_due, hunt)

    def has(self, hunt: Hunt) -> bool:
        return self.hunts.get(hunt.identifier) is hunt

    def entries(self, limit: int | None) -> tuple[QueueEntry, ...]:
        def due(hunt: Hunt) -> float:
            return hunt.next.at if hunt.next else 0.0

        count = len(self.hunts) if limit is None else limit
        return tuple(map(self.entry, heapq.nsmallest(count, self.hunts.values(), key=due)))

    def entry(self, hunt: Hunt) -> QueueEntry:
        due_in = max(0.0, later(hunt.next.at, -self._flows.now)) if hunt.next else None
        return QueueEntry(hunt.identifier, due_in, hunt.retries, hunt.running)

    async def until_idle(
        self,
        is_rest_idle: Callable[[], bool],
        is_awaited: Callable[[], bool],
        excused: Callable[[], Container[str]] = tuple,
    ) -> None:
        """Wait until every source has had a turn, at a moment when the rest is idle too.

        `excused` gives the identifiers whose hunts are not waited for.
        """
        self._awaiting_idle += 1
        await self._flows.until(
            lambda: not is_awaited() or (is_rest_idle() and self.all_heard(excused()))
        )
        self._awaiting_idle -= 1

    def all_heard(self, excused: Container[str] = ()) -> bool:
        """Whether every source has had a turn, but for those on domains that are stalled."""
        while hunt := next((h for h in self._maybe_unheard if h.identifier not in excused), None):
            if hunt.fresh or hunt.phase is Phase.LOOKING:
                return False
            if any(not one.heard and one.domain not in self._stalled for one in hunt.sources):
                return False
            del self._maybe_unheard[hunt]
        return True

    def _schedule(self, hunt: Hunt, delay: float, cause: Cause) -> None:
        at = self._flows.after(delay)
        if hunt.next is None or at < hunt.next.at:
            self._flows.set_alarm(at, self._fall_due, hunt)
        hunt.next = hunt.next or Appointment(at, cause)
        hunt.next.at, hunt.next.cause = min(hunt.next.at, at), max(hunt.next.cause, cause)

    async def _fall_due(self, hunt: Hunt) -> None:
        self._due[hunt] = None
        while self._due and self._beginning < MAX_BEGINNING:
            self._beginning += 1
            try:
                await self._let_begin(self._due.popitem(last=False)[0])
            finally:
                self._beginning -= 1

    async def _let_begin(self, hunt: Hunt) -> None:
        # Thousands of retries would leave no idle moment. While one is awaited, they go in waves.
        if self._awaiting_idle and not hunt.fresh and self.all_heard():
            await self._flows.lull()
        if not (hunt.next and self.has(hunt)):
            return
        begun = hunt.next.begun = self._flows.promise()
        # A hunt that still waits for the disk does not use one of the start slots.
        waits_for_disk = hunt.phase is Phase.LOOKING
        self._wake(hunt)
        if not waits_for_disk:
            await begun
