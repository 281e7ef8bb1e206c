"""The bound on git processes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from grasp.errors import PurgatorioError
from purgatorio.server.traffic import Traffic

WAIT_SECONDS = 20.0


class Busy(PurgatorioError):
    """No slot came free in time."""


class Slots:
    """A burst waits its turn, in order of arrival."""

    def __init__(self, count: int, traffic: Traffic, wait: float = WAIT_SECONDS) -> None:
        self._count = count
        self._traffic = traffic
        self._wait = wait
        self._free = asyncio.Semaphore(count)

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._wait):
                await self._free.acquire()
        except TimeoutError:
            raise Busy(
                f"the server is busy with {self._count} transfers (max-git-processes); try again"
            ) from None
        self._traffic.git_processes += 1
        try:
            yield
        finally:
            self._traffic.git_processes -= 1
            self._free.release()
