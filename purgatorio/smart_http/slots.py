"""The bound on git processes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from purgatorio.clients.shares import Shares
from purgatorio.clients.traffic import Traffic
from purgatorio.errors import PurgatorioError

WAIT_SECONDS = 20.0


class Busy(PurgatorioError):
    """No slot came free in time."""


class Slots:
    """A burst waits its turn, in order of arrival."""

    def __init__(
        self, count: int, limit: str, traffic: Traffic, wait: float = WAIT_SECONDS
    ) -> None:
        """`limit` is what a client that is turned away is told to blame."""
        self._limit = limit
        self._traffic = traffic
        self._wait = wait
        self._shares = Shares(count)
        self._free = asyncio.Semaphore(count)

    @asynccontextmanager
    async def taken(self, address: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(self._wait):
                    await held.enter_async_context(self._shares.of(address))
                    await held.enter_async_context(self._free)
            except TimeoutError:
                raise Busy(f"the server is busy ({self._limit}); try again later") from None
            self._traffic.git_processes += 1
            try:
                yield
            finally:
                self._traffic.git_processes -= 1
