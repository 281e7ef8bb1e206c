"""What sync reads from the database, off the event loop."""

import asyncio
import json
import sqlite3
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, is_hex32
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import Items
from purgatorio.store import queries
from purgatorio.store.records import is_served
from purgatorio.store.schema import open_for_reading

R = TypeVar("R")

ROOT_KINDS = (kinds.PATCH, kinds.PULL_REQUEST, kinds.ISSUE)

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
            sql = "SELECT json FROM held WHERE id IN (SELECT value FROM json_each(?))"
            held = [Event.from_json(row[0]) for row in self._rows(sql, list(ids))]
            served = {id for id in ids if is_served(self._database, id)}
            return served, {one.id: one for one in held}

        return await self._run(read)

    async def served(self, ids: Collection[EventId]) -> list[Event]:
        def read() -> list[Event]:
            return [Event.from_json(row[0]) for id in ids if (row := self._served(id))]

        return await self._run(read)

    async def roots(self, coordinates: list[str]) -> list[tuple[str, EventId]]:
        sql = (
            "SELECT tags.value, lower(hex(id)) FROM tags CROSS JOIN events USING (seq)"
            " WHERE name = 'a' AND tags.value IN (SELECT value FROM json_each(?))"
            f" AND kind IN {ROOT_KINDS}"
        )
        return await self._run(lambda: self._rows(sql, coordinates).fetchall())

    def _rows(self, sql: str, values: list[str]) -> sqlite3.Cursor:
        return self._database.execute(sql, (json.dumps(values),))

    def _served(self, event_id: EventId) -> tuple[bytes] | None:
        if not is_hex32(event_id):
            return None
        sql = "SELECT json FROM events WHERE id = ?"
        rows = self._database.execute(sql, (bytes.fromhex(event_id),)).fetchall()
        return rows[0] if rows else None

    async def _run(self, read: Callable[[], R]) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._thread, read)
