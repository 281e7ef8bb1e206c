"""Runs queries off the event loop, each within a time limit."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
from purgatorio.errors import Refused
from purgatorio.store.database import StoreError
from purgatorio.web.clients import Turns

R = TypeVar("R")

QUERY_SECONDS = 5.0

_THREADS = 4
_STEPS_PER_CHECK = 200_000


class RunQuery(Protocol):
    """`Readers.run` on behalf of one client."""

    async def __call__(self, query: Callable[[sqlite3.Connection], R]) -> R: ...


class Readers:
    def __init__(self, system: System, seconds: float = QUERY_SECONDS) -> None:
        self._system = system
        self._seconds = seconds
        self._closing = Cancel()
        self._threads = ThreadPoolExecutor(_THREADS, "reader")
        self._turns = Turns(_THREADS - 1)

    async def run(self, address: str, query: Callable[[sqlite3.Connection], R]) -> R:
        """Raises `Refused` if the query fails or takes too long."""
        async with self._turns.of(address):
            return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, query)

    def close(self) -> None:
        self._closing.cancel()
        self._threads.shutdown(cancel_futures=True)

    def _run(self, query: Callable[[sqlite3.Connection], R]) -> R:
        deadline = time.monotonic() + self._seconds

        def is_over() -> bool:
            return self._closing.cancelled or time.monotonic() > deadline

        try:
            with self._system.reading() as database:
                database.set_progress_handler(is_over, _STEPS_PER_CHECK)
                answer = query(database)
                database.set_progress_handler(None, 0)
                return answer
        except (sqlite3.Error, StoreError) as error:
            if time.monotonic() > deadline:
                limit = f"{self._seconds:g} seconds"
                raise Refused(f"error: the query took more than {limit}; narrow it") from None
            raise Refused(f"error: could not read the events: {error}") from None
