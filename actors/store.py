"""Owns the SQLite write connection, and commits in groups."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress

from purgatorio.actors.base import Actor
from purgatorio.errors import cause_of
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import disk_is_full
from purgatorio.messages.base import Call, Done, Failure
from purgatorio.messages.purgatory import Committed
from purgatorio.messages.requests import Compact
from purgatorio.messages.store import Flush, Read, StoreMessage, StoreRequest, Write
from purgatorio.nostr import kinds
from purgatorio.store.purging import compact
from purgatorio.store.writer import Writer


class StoreActor(Actor[StoreMessage]):
    def __init__(self, writer: Writer, data: DataDirectory) -> None:
        super().__init__()
        self._writer = writer
        self._data = data
        self._batch: list[Call[StoreRequest]] = []

    def handle(self, message: StoreMessage) -> None:
        if isinstance(message, Flush):
            self._flush()
        elif isinstance(message.request, Compact):  # It cannot be part of a transaction.
            self._flush()
            self.wiring.purgatory.tell(Done(message.token, self._read(Read(compact))))
        elif self._batch:
            self._batch.append(message)
        elif isinstance(message.request, Read):
            self.wiring.purgatory.tell(Done(message.token, self._read(message.request)))
        else:
            self._batch.append(message)
            self.ref.tell(Flush())

    def close(self) -> None:
        self._flush()
        with suppress(sqlite3.Error):  # Held events then live a little longer, no more.
            self._writer.save_clock(self.wiring.clock.now())

    def _flush(self) -> None:
        if batch := self._batch:
            self._batch = []
            self._commit(batch)

    def _commit(self, batch: Sequence[Call[StoreRequest]]) -> None:
        clock, tell = self.wiring.clock, self.wiring.purgatory.tell
        try:
            has_room = self._data.free_bytes() >= self.wiring.settings.min_free_bytes
            with self._writer.transaction(clock.now(), clock.wall()):
                results = [Done(call.token, self._do(call.request, has_room)) for call in batch]
            tell(Committed(tuple(results), tuple(self._writer.feed.appended)))
        except Exception as error:
            if len(batch) == 1:
                tell(Done(batch[0].token, Failure(f"could not store it: {cause_of(error)}")))
            for call in batch if len(batch) > 1 else ():  # Only the one at fault should fail.
                self._commit([call])

    def _do(self, request: StoreRequest, has_room: bool) -> object:
        if isinstance(request, Read):
            return self._read(request)
        if isinstance(request, Write):
            return self._writer.write(request.changes)
        if has_room or request.event.kind in kinds.ERASERS:
            return self._writer.admit(request.event, request.origin, request.terms)
        return Failure(disk_is_full(self.wiring.settings))

    def _read(self, read: Read[object]) -> object:
        try:
            return read.query(self._writer.database)
        except Exception as error:
            return Failure(f"could not use the database: {cause_of(error)}")
