"""Following one relay: dial it, do what its plan says, and dial again when it fails."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import assert_never

from purgatorio.nostr.event import MAX_LARGE_IN_FLIGHT, Event
from purgatorio.nostr.keys import Signer
from purgatorio.peers.backfill import History, Sink
from purgatorio.peers.backoff import USUAL_WAITS, Backoff, Waits, keeping_cancellation, wait_for
from purgatorio.peers.dial import ConnectionFailed, Document, Guard, read_document
from purgatorio.peers.limits import Declined
from purgatorio.peers.link import Backlog, Channel, Link, MessageTooLong, NotLetIn
from purgatorio.peers.peer_status import PeerState, PeerStatus
from purgatorio.peers.plan import Backfill, Batch, Job, Plan, Refetch, Unwatch, Watch
from purgatorio.peers.requester import Requester, dial
from purgatorio.peers.topics import PORTABLE_BYTES, filters_for
from purgatorio.settings import Settings
from purgatorio.text import count_of
from purgatorio.urls import Url

log = logging.getLogger("purgatorio.sync")

MAX_GAPS = 20

_PRIVATE_SECONDS = 86400.0


@dataclass(frozen=True, slots=True)
class Means:
    """What all peers share."""

    settings: Settings
    guard: Guard
    key: Signer
    sink: Sink
    on_change: Callable[[], None] = lambda: None
    """Called when a peer's status may have changed, or it has delivered events."""
    room_for_large: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_LARGE_IN_FLIGHT)
    )
    member_key: Signer | None = None
    """For private relays, which are not dialled without one."""
    is_server: Callable[[Url], bool] = lambda _: False
    """Whether a relay also hosts repositories of ours, so that we stand by for it."""
    on_return: Callable[[Url], None] = lambda _: None
    """Called when a relay that was down is connected again."""
    own_name: Url | None = None
    """What the relay calls itself, for AUTH, if it is dialled under another name."""
    waits: Waits = USUAL_WAITS


class Peer:
    """Call `wake` after changing its `plan`."""

    def __init__(self, url: Url, plan: Plan, means: Means) -> None:
        self.url = url
        self.plan = plan
        self.refuses_our_key = False
        self._means = means
        self._backoff = Backoff(means.waits)
        self._changed = asyncio.Event()
        self._watches: dict[Batch, list[Channel]] = {}
        self._connected = self._shut_out = False
        self._received = 0
        self._message_bytes = sys.maxsize
        """Lowered when it hangs up over a length that it had not stated."""
        self._failure = ""
        self._retry_at: float | None = None

    def wake(self) -> None:
        self._changed.set()

    @property
    def is_away(self) -> bool:
        """Whether we would read it if we could."""
        return not (self._connected or self._shut_out)

    def status(self, repositories: int = 0, behind: tuple[str, ...] = ()) -> PeerStatus:
        now, plan = time.monotonic(), self.plan
        problem, resumes_at, gaps = plan.problem(), None, list(plan.gaps)
        if undelivered := len(plan.missing) + plan.missing.abandoned:
            gaps.append(f"it lists {count_of(undelivered, 'event')} that it has not delivered")
        if plan.refuses_long_addresses():
            gaps.append(f"it refuses to be asked about coordinates of over {PORTABLE_BYTES} bytes")
        if self._shut_out:
            state, problem = PeerState.PRIVATE, "it is private, and only its members can read it"
        elif not self._connected:
            state = PeerState.DOWN if self._failure else PeerState.CONNECTING
            problem, resumes_at = self._failure, self._retry_at
        elif not plan.is_settled(now):
            state = PeerState.SYNCING
            if now < plan.pace.paused_until:
                state, resumes_at = PeerState.PAUSED, plan.pace.paused_until
        else:
            state = PeerState.INCOMPLETE if problem or gaps or behind else PeerState.LIVE
        return PeerStatus(
            str(self.url),
            state,
            repositories,
            self._received,
            self._backoff.failures(now),
            None if resumes_at is None else max(0.0, resumes_at - now),
            problem,
            tuple(gaps),
            behind,
        )

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            was_down = bool(self._failure)
            try:
                await keeping_cancellation(self._converse())
            except* ConnectionFailed as failures:
                self._failure = str(failures.exceptions[0])
                self.refuses_our_key = isinstance(failures.exceptions[0], NotLetIn)
                for failure in failures.exceptions:
                    if isinstance(failure, MessageTooLong):
                        self._message_bytes = failure.size // 2
            except* Exception:
                log.exception("sync with %s failed", self.url)
                self._failure = "an internal error; see the log"
            now = time.monotonic()
            if self._connected or not was_down:
                log.warning("relay %s is unreachable: %s", self.url, self._failure)
            is_server = self._means.is_server(self.url)
            if self._connected:
                self.plan.dropped(now, keep_parked=not is_server)
            wait = self._backoff.failed(now, is_server)
            self._connected, self._retry_at = False, now + wait
            self._watches.clear()
            self._means.on_change()
            await asyncio.sleep(wait)

    async def _converse(self) -> None:
        document, key = await self._read_document()
        document.limits.keep_within(self._message_bytes)
        dialled = dial(self._means.guard, self.url, self._means.settings.max_message_bytes)
        async with dialled as socket, asyncio.TaskGroup() as tasks:
            plan = self.plan
            plan.connected(document.limits, time.monotonic())
            backlog = Backlog(self._deliver)
            name = self._means.own_name or self.url
            link = Link(socket, name, key, backlog, self._means.room_for_large)
            # Negentropy shows the relay which events we have.
            may_reconcile = document.is_private or not self._means.settings.private
            requester = Requester(link, document.limits, plan.pace, self.wake, may_reconcile)
            history = History(requester, self.url, self._means.sink, plan.missing, self._note_gap)
            tasks.create_task(link.read(requester.on_notice))
            tasks.create_task(backlog.run())
            if document.is_private:
                await link.be_let_in()
            log.log(logging.INFO if self._failure else logging.DEBUG, "relay %s is up", self.url)
            if self._failure:
                self._means.on_return(self.url)
            self._connected, self._failure = True, ""
            self._backoff.connected(time.monotonic())
            refusing = False
            while True:
                self._changed.clear()
                now = time.monotonic()
                for job in plan.take(now):
                    tasks.create_task(self._do(job, requester, history))
                if plan.problem() and not refusing:
                    log.warning("relay %s refuses a request: %s", self.url, plan.problem())
                refusing = bool(plan.problem())
                self._means.on_change()
                await wait_for(self._changed, plan.next_due(now) - now)

    async def _read_document(self) -> tuple[Document, Signer]:
        """Also return the key to use. Without one for it, wait until the relay is public."""
        means = self._means
        while True:
            try:
                document = await read_document(means.guard, self.url)
            except ConnectionFailed:
                document = Document()
            key = means.member_key if document.is_private else means.key
            self._shut_out = key is None
            if key:
                return document, key
            means.on_change()
            await asyncio.sleep(_PRIVATE_SECONDS)

    async def _do(self, job: Job, requester: Requester, history: History) -> None:
        match job:
            case Watch(batch):
                declined = await self._watch(batch, requester)
                self.plan.watched(batch, time.monotonic(), declined)
            case Unwatch(batch):
                for channel in self._watches.pop(batch, ()):
                    await requester.link.close(channel)
            case Backfill():
                declined = await history.backfill(job)
                self.plan.backfilled(job, time.monotonic(), declined)
            case Refetch(ids, rounds):
                # With no failed round, these are events that we refused, perhaps days ago.
                undelivered = await history.by_id(ids, may_be_gone=rounds == 0)
                self.plan.refetched(job, undelivered, time.monotonic())
            case _:
                assert_never(job)
        self.wake()

    async def _watch(self, batch: Batch, requester: Requester) -> Declined | None:
        def on_closed(declined: Declined) -> None:
            self.plan.closed(batch, declined, time.monotonic())
            self.wake()

        filters, most = (
            filters_for(batch.layer, batch.values, requester.limits.values),
            requester.limits.filters,
        )
        channels = self._watches[batch] = []
        try:
            for start in range(0, len(filters), most):
                channels.append(await requester.watch(filters[start : start + most], on_closed))
        except Declined as declined:
            return declined
        return None

    async def _deliver(self, events: list[Event]) -> None:
        self._received += len(events)
        if again := await self._means.sink.deliver(self.url, events):
            self.plan.missing.add(again, time.monotonic(), rounds=1)
            self.wake()
        self._means.on_change()

    def _note_gap(self, gap: str) -> None:
        if gap not in self.plan.gaps and len(self.plan.gaps) < MAX_GAPS:
            self.plan.gaps[gap] = None
            log.warning("relay %s: %s", self.url, gap)
