"""What sync reads from the database, off the event loop."""

import asyncio
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import Items
from purgatorio.store import lookups, queries
from purgatorio.store.records import is_served
from purgatorio.store.schema import open_for_reading

R = TypeVar("R")

_MAX_ITEMS = 500_000


class Reader:
    """One thread with one connection."""

    def __init__(self, path: Path) -> None:
        self._database = open_for_reading(path)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sync-reader")

    async def close(self) -> None:
        self._database.interrupt()
        await self._run(self._database.close)
        self._thread.shutdown()

    async def items(self, wanted: Filter) -> Items:
        def read() -> Items:
            return Items(queries.items(self._database, wanted, int(time.time()), _MAX_ITEMS))

        return await self._run(read)

    async def known(self, ids: Collection[EventId]) -> tuple[set[EventId], dict[EventId, Event]]:
        """Which of these are served, and the events among them that are held."""

        def read() -> tuple[set[EventId], dict[EventId, Event]]:
            # Held first: an event that is released in between then shows up in both, not neither.
            held = lookups.held_events(self._database, ids)
            served = {id for id in ids if is_served(self._database, id)}
            return served, {one.id: one for one in held}

        return await self._run(read)

    async def served(self, ids: Collection[EventId]) -> list[Event]:
        return await self._run(lambda: lookups.served_events(self._database, ids))

    async def roots(self, coordinates: list[str]) -> list[lookups.Root]:
        return await self._run(lambda: lookups.roots(self._database, coordinates))

    async def _run(self, read: Callable[[], R]) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._thread, read)
