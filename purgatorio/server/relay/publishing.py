"""Clients' EVENT and AUTH frames, on their way through the engine."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

import msgspec

from purgatorio.actors.system import System
from purgatorio.errors import Reason, Refused, cause_of
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import SubmitEvent, SubmitEvents
from purgatorio.nostr import kinds
from purgatorio.nostr.authentication import Authentication
from purgatorio.nostr.event import LARGE_BYTES, MAX_LARGE_IN_FLIGHT, Event, Pubkey
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.server.relay.outbox import Outbox
from purgatorio.server.relay.rates import Allowance
from purgatorio.settings import Settings
from purgatorio.text import printable, size
from purgatorio.web.clients import Traffic

MAX_IN_FLIGHT = 1024
MAX_IN_FLIGHT_PER_CONNECTION = 256

_MANY_TAGS = 1000
# These take effect in several steps, so their neighbours could overtake them.
_ONE_AT_A_TIME = kinds.GIT | kinds.ERASERS

OnReceipt = Callable[[Receipt], None]


class Submissions:
    """Sends the engine one message for all the events of one turn of the event loop."""

    def __init__(self, system: System) -> None:
        self.room_for_large = asyncio.Semaphore(MAX_LARGE_IN_FLIGHT)
        self._system = system
        self._room = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._gathered: dict[OnReceipt, SubmitEvent] = {}
        self._sending: set[asyncio.Task[None]] = set()

    async def submit(self, event: Event, authenticated: bool, then: OnReceipt, alone: bool) -> None:
        """Returns once the event is on its way. `then` is called later, on the event loop.

        An event whose answer may take long goes `alone`, so that it holds up no other answers.
        """
        await self._room.acquire()
        batch = {} if alone else self._gathered
        if not batch:  # The task starts in the next turn, and takes all that has joined by then.
            task = asyncio.create_task(self._send(batch))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)
        batch[then] = SubmitEvent(event, Origin.CLIENT, authenticated)

    async def _send(self, batch: dict[OnReceipt, SubmitEvent]) -> None:
        if batch is self._gathered:
            self._gathered = {}
        try:
            receipts = await self._system.ask_async(SubmitEvents(tuple(batch.values())), None)
        except Exception as error:
            refusal = (Standing.REFUSED, f"error: {cause_of(error)}", Reason.ERROR)
            receipts = [Receipt(request.event.id, *refusal) for request in batch.values()]
        for then, receipt in zip(batch, receipts, strict=True):
            self._room.release()
            then(receipt)


class Publishing:
    """Sends one connection's events on without waiting for each answer, so they share commits."""

    def __init__(
        self,
        settings: Settings,
        submissions: Submissions,
        outbox: Outbox,
        traffic: Traffic,
        allowance: Allowance,
    ) -> None:
        self._settings = settings
        self._submissions = submissions
        self._outbox = outbox
        self._traffic = traffic
        self._authentication = Authentication(settings)
        self._allowance = allowance
        self._in_flight = 0
        self._progress = asyncio.Event()

    async def publish(self, json: msgspec.Raw) -> None:
        if wait := self._allowance.take(time.monotonic()):
            await asyncio.sleep(wait)  # Meanwhile nothing is read, so nothing piles up.
        if len(json) < LARGE_BYTES:
            await self._submit(json)
        else:
            async with self._submissions.room_for_large:
                await self._submit(json)

    async def _submit(self, json: msgspec.Raw) -> None:
        event = self._parse(json)
        # A large event takes as much work as several small ones, so it counts as several.
        extra = max(len(json) // LARGE_BYTES, len(event.tags) // _MANY_TAGS)
        self._allowance.weigh(event, time.monotonic(), extra)
        alone = event.kind in _ONE_AT_A_TIME or extra > 0
        if alone:
            await self.settle()
        elif self._in_flight >= MAX_IN_FLIGHT_PER_CONNECTION:
            await self.settle(MAX_IN_FLIGHT_PER_CONNECTION // 2)
        self._in_flight += 1
        authenticated = event.pubkey in self._authentication.keys
        answered = partial(self._answered, event, extra)
        await self._submissions.submit(event, authenticated, answered, alone)
        if alone:
            await self.settle()

    def challenge(self) -> None:
        self._outbox.send("AUTH", self._authentication.challenge)

    def authenticate(self, json: msgspec.Raw) -> Pubkey:
        """Return the key that it proves, or raise `Refused`."""
        event = self._parse(json)
        self._authentication.prove(event, time.time())
        return event.pubkey

    async def settle(self, unanswered: int = 0) -> None:
        """Wait until no more than so many events are in flight."""
        while self._in_flight > unanswered:
            self._progress.clear()
            await self._progress.wait()

    def answer(self, event_id: str, accepted: bool, message: str) -> None:
        self._traffic.events[message.partition(":")[0] or "served"] += 1
        self._outbox.send("OK", event_id, accepted, message)

    def _parse(self, json: msgspec.Raw) -> Event:
        event, limit = Event.from_json(json), self._settings.max_event_bytes
        if len(json) > limit and len(event.to_json()) > limit:
            raise Refused(f"invalid: the event is larger than {size(limit)} (max-event-bytes)")
        return event

    def _answered(self, event: Event, extra: int, receipt: Receipt) -> None:
        self._in_flight -= 1
        self._progress.set()
        accepted, message = receipt.accepted, receipt.message
        if accepted and receipt.reason is None:
            self._allowance.stored(event, time.monotonic(), 1 + extra)
        if receipt.reason is Reason.AUTH_REQUIRED:
            self.challenge()
            if self._authentication.keys:
                message = message.replace(Reason.AUTH_REQUIRED, Reason.RESTRICTED, 1)
        self.answer(receipt.id, accepted, message and printable(message, 1000))
