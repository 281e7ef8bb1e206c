"""Owns the SQLite write connection, and commits in groups."""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import suppress

from purgatorio.actors.actor import Actor
from purgatorio.errors import cause_of
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import DISK_IS_LOW, disk_is_full
from purgatorio.messages.base import Call, Done, Failure
from purgatorio.messages.purgatory import Committed
from purgatorio.messages.store import (
    Admit,
    Flush,
    Maintain,
    Read,
    StoreMessage,
    StoreRequest,
    Write,
)
from purgatorio.nostr import kinds
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.reserves import GUEST, MOST_OF_THE_DISK, NEWCOMER
from purgatorio.store.database import empty_log
from purgatorio.store.purging import clear_all_traces
from purgatorio.store.usage import claim_of, disk_reserve
from purgatorio.store.writer import Writer

log = logging.getLogger("purgatorio.store")

_PLENTY = 2 * MOST_OF_THE_DISK


class StoreActor(Actor[StoreMessage]):
    def __init__(self, writer: Writer, data: DataDirectory) -> None:
        super().__init__()
        self._writer = writer
        self._data = data
        self._batch: list[Call[StoreRequest]] = []
        self._room = 0
        """The free bytes above the floor, as of this transaction."""
        self._reserve: float | None = None

    def handle(self, message: StoreMessage) -> None:
        """A first write sends `Flush` to the back of the inbox, and all before it share a commit.

        A read that comes behind a write joins the batch, so that it sees that write.
        """
        if isinstance(message, Flush):
            self._flush()
        elif isinstance(message.request, Maintain):
            self._flush()
            self.wiring.purgatory.tell(Done(message.token, self._read(Read(message.request.work))))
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
        finish = clear_all_traces if self._writer.erasures.has_anybody_vanished else empty_log
        try:
            finish(self._writer.database)
        except (sqlite3.Error, OSError) as error:
            log.warning("erased text may remain in the database's files: %s", cause_of(error))

    def _flush(self) -> None:
        if batch := self._batch:
            self._batch = []
            self._commit(batch)

    def _commit(self, batch: Sequence[Call[StoreRequest]]) -> None:
        clock, tell = self.wiring.clock, self.wiring.purgatory.tell
        try:
            self._room = self._data.free_bytes() - self.wiring.settings.min_free_bytes
            self._reserve = None
            with self._writer.transaction(clock.now(), clock.wall()):
                requests = (call.request for call in batch)
                self._writer.expect(one.event for one in requests if isinstance(one, Admit))
                results = [Done(call.token, self._do(call.request)) for call in batch]
            tell(Committed(tuple(results), tuple(self._writer.feed.appended)))
        except Exception as error:
            if len(batch) == 1:
                tell(Done(batch[0].token, Failure(f"could not store it: {cause_of(error)}")))
            else:
                for call in batch:  # Only the one at fault should fail.
                    if isinstance(call.request, Read):
                        tell(Done(call.token, self._read(call.request)))
                    else:
                        self._commit([call])

    def _do(self, request: StoreRequest) -> object:
        if isinstance(request, Read):
            self._writer.database.flush()  # If this fails, the writes have failed, not the read.
            return self._read(request)
        if isinstance(request, Write):
            return self._writer.write(request.changes)
        shortage = self._shortage_for(request) if self._room < _PLENTY else None
        if shortage and not self._writer.erasures.makes_room(request.event):
            return Failure(shortage)
        return self._writer.admit(request.event, request.origin, request.terms)

    def _shortage_for(self, request: Admit) -> str | None:
        event, database = request.event, self._writer.database
        size = len(event.to_json())
        if self._room < size:
            return disk_is_full(self.wiring.settings)
        if self._reserve is None:
            self._reserve = disk_reserve(database, self._room)
        room = self._room - 2 * size  # It is written to the log, and later to the database.
        if room < self._reserve and request.origin in (Origin.CLIENT, Origin.PEER):
            claim = claim_of(database, event.pubkey, request.terms.wall)
            if claim is NEWCOMER and event.kind not in kinds.REPOSITORY:
                claim = GUEST
            if room < claim.must_leave(self._reserve):
                return DISK_IS_LOW
        self._room = room
        return None

    def _read(self, read: Read[object]) -> object:
        try:
            return read.query(self._writer.database)
        except Exception as error:
            return Failure(f"could not use the database: {cause_of(error)}")
