"""Runs queries off the event loop, each within a time limit."""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

from purgatorio.cancel import Cancel
from purgatorio.errors import Refused
from purgatorio.store.database import open_for_reading
from purgatorio.web.clients.shares import Shares

R = TypeVar("R")

QUERY_SECONDS = 5.0

_THREADS = 4
_STEPS_PER_CHECK = 200_000


class Read(Protocol):
    """`Readers.run` on behalf of one client."""

    async def __call__(self, query: Callable[[sqlite3.Connection], R]) -> R: ...


class Readers:
    def __init__(self, path: Path, seconds: float = QUERY_SECONDS) -> None:
        self._seconds = seconds
        self._closing = Cancel()
        self._threads = ThreadPoolExecutor(_THREADS, "reader")
        self._shares = Shares(_THREADS)
        # The last one used comes first, since its cache is warm.
        self._idle = deque(open_for_reading(path) for _ in range(_THREADS))

    async def run(self, address: str, query: Callable[[sqlite3.Connection], R]) -> R:
        """Raises `Refused` if the query fails or takes too long."""
        async with self._shares.of(address):
            return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, query)

    def close(self) -> None:
        self._closing.cancel()
        self._threads.shutdown(cancel_futures=True)
        while self._idle:
            self._idle.pop().close()

    def _run(self, query: Callable[[sqlite3.Connection], R]) -> R:
        deadline = time.monotonic() + self._seconds
        database = self._idle.pop()
        try:
            database.set_progress_handler(
                lambda: self._closing.cancelled or time.monotonic() > deadline, _STEPS_PER_CHECK
            )
            return query(database)
        except sqlite3.Error as error:
            if time.monotonic() > deadline:
                limit = f"{self._seconds:g} seconds"
                raise Refused(f"error: the query took more than {limit}; narrow it") from None
            raise Refused(f"error: could not read the events: {error}") from None
        finally:
            self._idle.append(database)
