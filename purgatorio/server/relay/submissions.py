"""Clients' events on their way through the engine."""

import asyncio
from collections.abc import Callable
from functools import partial

from purgatorio.actors.system import System
from purgatorio.errors import Reason, cause_of
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import SubmitEvent, SubmitEvents
from purgatorio.nostr.event import MAX_LARGE_IN_FLIGHT, Event
from purgatorio.nostr.nip34.policy import Origin

MAX_IN_FLIGHT = 1024

OnReceipt = Callable[[Receipt], None]


class Submissions:
    """Bounds what the engine's inbox holds. One turn of the event loop sends it one message."""

    def __init__(self, system: System) -> None:
        self.room_for_large = asyncio.Semaphore(MAX_LARGE_IN_FLIGHT)
        self._system = system
        self._loop = asyncio.get_running_loop()
        self._room = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._gathered: dict[OnReceipt, SubmitEvent] = {}

    async def submit(self, event: Event, authenticated: bool, then: OnReceipt, alone: bool) -> None:
        """Returns once the event is on its way. `then` is called later, on the event loop.

        An event whose answer may take long goes `alone`, so that it holds up no other answers.
        """
        await self._room.acquire()
        request = SubmitEvent(event, Origin.CLIENT, authenticated)
        if alone:
            self._send({then: request})
            return
        if not self._gathered:
            self._loop.call_soon(self._send_gathered)
        self._gathered[then] = request

    def _send_gathered(self) -> None:
        batch, self._gathered = self._gathered, {}
        self._send(batch)

    def _send(self, batch: dict[OnReceipt, SubmitEvent]) -> None:
        answer = self._system.ask_later(SubmitEvents(tuple(batch.values())))
        asyncio.wrap_future(answer).add_done_callback(partial(self._deliver, batch))

    def _deliver(
        self, batch: dict[OnReceipt, SubmitEvent], answer: "asyncio.Future[list[Receipt]]"
    ) -> None:
        if error := answer.exception():
            refusal = (Standing.REFUSED, f"error: {cause_of(error)}", Reason.ERROR)
            receipts = [Receipt(request.event.id, *refusal) for request in batch.values()]
        else:
            receipts = answer.result()
        for then, receipt in zip(batch, receipts, strict=True):
            self._room.release()
            then(receipt)
