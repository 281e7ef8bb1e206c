"""One connection's EVENT and AUTH frames."""

import asyncio
import time
from functools import partial

import msgspec

from purgatorio.errors import Reason, Refused
from purgatorio.messages.reports import Receipt
from purgatorio.nostr import kinds
from purgatorio.nostr.authentication import Authentication
from purgatorio.nostr.event import LARGE_BYTES, Event, Pubkey
from purgatorio.server.relay.outbox import Outbox
from purgatorio.server.relay.rates import Allowance
from purgatorio.server.relay.submissions import Submissions
from purgatorio.settings import Settings
from purgatorio.text import printable, size
from purgatorio.web.clients import Traffic

MAX_IN_FLIGHT = 256

_MANY_TAGS = 1000
# These take effect in several steps, so their neighbours could overtake them.
_ONE_AT_A_TIME = kinds.GIT | kinds.ERASERS


class Publishing:
    """Events are sent on without waiting for each answer, so that the store commits in groups."""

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
        # An event that is the work of several counts as several.
        extra = max(len(json) // LARGE_BYTES, len(event.tags) // _MANY_TAGS)
        self._allowance.weigh(event, time.monotonic(), extra)
        alone = event.kind in _ONE_AT_A_TIME or extra > 0
        if alone or self._in_flight >= MAX_IN_FLIGHT:
            await self.settle(0 if alone else MAX_IN_FLIGHT // 2)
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
        if receipt.accepted and receipt.reason is None:
            self._allowance.stored(event, time.monotonic(), 1 + extra)
        message = receipt.message
        if receipt.reason is Reason.AUTH_REQUIRED:
            self.challenge()
            if self._authentication.keys:
                message = message.replace(Reason.AUTH_REQUIRED, Reason.RESTRICTED, 1)
        self.answer(receipt.id, receipt.accepted, message and printable(message, 1000))
