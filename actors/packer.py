"""Builds packs beside a repository, whose actor then moves them in."""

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
from purgatorio.messages.base import Call, Done, Failure
from purgatorio.messages.packer import CopyObjects, PackRequest, PurgeWithdrawn, Repack
from purgatorio.store.database import reading
from purgatorio.store.records import former_objects

log = logging.getLogger("purgatorio.packer")


class PackWorker(Actor[Call[PackRequest]]):
    def __init__(self, data: DataDirectory, stopping: Cancel) -> None:
        super().__init__()
        self._data = data
        self._stopping = stopping

    def handle(self, message: Call[PackRequest]) -> None:
        try:
            result = self._do(message.request)
        except Exception as error:
            result = Failure(cause_of(error))
        if not self._stopping.cancelled:  # Else a dirty mark stays, for the next start.
            self.wiring.purgatory.tell(Done(message.token, result))

    def _do(self, request: PackRequest) -> object:
        match request:
            case CopyObjects(copies):
                return tuple(self._copy(copies))
            case Repack(repo, keep):
                with reading(self._data.database) as database:
                    keep |= former_objects(database, repo)
                return repack(self.wiring.settings, repo, keep, self._stopping)
            case PurgeWithdrawn():
                self._data.purge_withdrawn()
                return None
            case _:
                assert_never(request)

    def _copy(self, copies: tuple[Copy, ...]) -> Iterator[Quarantine]:
        """What cannot be copied stays lacking, and is hunted for."""
        for copy in copies:
            quarantine = None
            try:
                quarantine = Quarantine.open(
                    self.wiring.settings, copy.target, guest=copy.source.contributor
                )
                copy_objects(copy, quarantine, self._stopping)
            except Exception as error:
                log.warning("could not copy objects into %s: %s", copy.target, cause_of(error))
            if quarantine:
                yield quarantine
