"""Clients' events on their way through the engine."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue

from purgatorio.actors.system import System
from purgatorio.errors import Reason, cause_of
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import SubmitEvent
from purgatorio.nostr.event import MAX_LARGE_IN_FLIGHT, Event
from purgatorio.nostr.nip34.policy import Origin

MAX_IN_FLIGHT = 1024

OnReceipt = Callable[[Receipt], None]


class Submissions:
    """Bounds what the engine's inbox holds, and wakes the loop once per group of answers."""

    def __init__(self, system: System) -> None:
        self.room_for_large = asyncio.Semaphore(MAX_LARGE_IN_FLIGHT)
        self._system = system
        self._loop = asyncio.get_running_loop()
        self._room = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._answered: SimpleQueue[tuple[OnReceipt, Receipt]] = SimpleQueue()
        self._is_awake = False

    async def submit(self, event: Event, authenticated: bool, then: OnReceipt) -> None:
        """Returns once the event is on its way. `then` is called later, on the event loop."""

        def answered(answer: "Future[Receipt]") -> None:
            if error := answer.exception():
                message = f"error: {cause_of(error)}"
                receipt = Receipt(event.id, Standing.REFUSED, message, Reason.ERROR)
            else:
                receipt = answer.result()
            self._answered.put((then, receipt))
            if not self._is_awake:
                self._is_awake = True
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(self._deliver)

        await self._room.acquire()
        request = SubmitEvent(event, Origin.CLIENT, authenticated)
        self._system.ask_later(request).add_done_callback(answered)

    def _deliver(self) -> None:
        # Cleared first: an answer that comes during the loop below costs a spare wake-up at worst.
        self._is_awake = False
        while not self._answered.empty():
            then, receipt = self._answered.get()
            self._room.release()
            then(receipt)
