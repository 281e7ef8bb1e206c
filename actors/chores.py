"""Long git jobs. They build beside a repository, and its actor moves the result in."""

import logging
from collections.abc import Iterator
from typing import assert_never

from purgatorio.actors.base import Actor
from purgatorio.cancel import Cancel
from purgatorio.errors import cause_of
from purgatorio.git.align import Copy, copy_objects
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import repack
from purgatorio.messages.chores import ChoreMessage, CopyObjects, PurgeWithdrawn, Repack
from purgatorio.messages.purgatory import Done, Failure, Result
from purgatorio.messages.repository import Copied
from purgatorio.store.records import former_objects
from purgatorio.store.schema import reading

log = logging.getLogger("purgatorio.chores")


class ChoreWorker(Actor[ChoreMessage]):
    def __init__(self, data: DataDirectory, stopping: Cancel) -> None:
        super().__init__()
        self._data = data
        self._stopping = stopping

    def handle(self, message: ChoreMessage) -> None:
        match message:
            case CopyObjects(align, copies):
                copied = Copied(align.identifier, align, tuple(self._copy(copies)))
                if not self._stopping.cancelled:  # Else the dirty mark stays, for the next start.
                    self.post.repository(align.identifier).tell(copied)
            case Repack(token):
                self.post.purgatory.tell(Done(token, self._repack(message)))
            case PurgeWithdrawn():
                self._data.purge_withdrawn()
            case _:
                assert_never(message)

    def _copy(self, copies: tuple[Copy, ...]) -> Iterator[Quarantine]:
        """What cannot be copied stays lacking, and is hunted for."""
        for copy in copies:
            quarantine = None
            try:
                quarantine = Quarantine.open(
                    self.post.settings, copy.target, guest=copy.source.contributor
                )
                copy_objects(copy, quarantine, self._stopping)
            except Exception as error:
                log.warning("could not copy objects into %s: %s", copy.target, cause_of(error))
            if quarantine:
                yield quarantine

    def _repack(self, message: Repack) -> Result:
        try:
            with reading(self._data.database) as database:
                keep = message.keep | former_objects(database, message.repo)
            return repack(self.post.settings, message.repo, keep, self._stopping)
        except Exception as error:
            return Failure(cause_of(error))
