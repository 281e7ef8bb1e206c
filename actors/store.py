"""Owns the SQLite write connection, and commits in groups."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from typing import assert_never

from purgatorio.actors.base import Actor
from purgatorio.errors import cause_of
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import disk_is_full
from purgatorio.messages.purgatory import Committed, Done, Failure, Result
from purgatorio.messages.store import Admit, Flush, StoreMessage, Write
from purgatorio.nostr import kinds
from purgatorio.store.writer import Writer


class StoreActor(Actor[StoreMessage]):
    def __init__(self, writer: Writer, data: DataDirectory) -> None:
        super().__init__()
        self._writer = writer
        self._data = data
        self._batch: list[Admit | Write] = []

    def handle(self, message: StoreMessage) -> None:
        match message:
            case Admit() | Write():
                if not self._batch:
                    self.ref.tell(Flush())
                self._batch.append(message)
            case Flush():
                self._flush()
            case _:
                assert_never(message)

    def _flush(self) -> None:
        if batch := self._batch:
            self._batch = []
            self.post.purgatory.tell(Committed(tuple(self._commit(batch))))

    def close(self) -> None:
        self._flush()
        with suppress(sqlite3.Error):  # Held events then live a little longer, no more.
            self._writer.save_clock(self.post.clock.now())
        self._writer.close()

    def _commit(self, batch: Sequence[Admit | Write]) -> list[Done]:
        try:
            has_room = self._data.free_bytes() >= self.post.settings.min_free_bytes
            with self._writer.transaction(self.post.clock.now()):
                return [Done(item.token, self._apply(item, has_room)) for item in batch]
        except Exception as error:
            if len(batch) > 1:  # Only the one at fault should fail.
                return [done for item in batch for done in self._commit([item])]
            return [Done(batch[0].token, Failure(f"could not store it: {cause_of(error)}"))]

    def _apply(self, item: Admit | Write, has_room: bool) -> Result:
        if isinstance(item, Write):
            for change in item.changes:
                self._writer.apply(change)
            return None
        if has_room or item.event.kind in kinds.ERASERS:
            return self._writer.admit(item.event, item.origin)
        return Failure(disk_is_full(self.post.settings))
