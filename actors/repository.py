"""The actors that work on repositories."""

import logging
from collections.abc import Iterator
from typing import assert_never

from purgatorio.actors.base import Actor
from purgatorio.actors.worker import failed
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.align import Copy, apply_layout, copy_objects, gather
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import repack, swap
from purgatorio.git.salvage import install
from purgatorio.messages import repository as asked
from purgatorio.messages.base import Call, Done, Failure
from purgatorio.messages.packer import CopyObjects, PackRequest, PurgeWithdrawn, Repack
from purgatorio.messages.purgatory import FetchFinished
from purgatorio.nip34.address import Oid
from purgatorio.store.changes import Shown
from purgatorio.store.database import reading
from purgatorio.store.records import former_objects

log = logging.getLogger("purgatorio.repository")


class RepositoryActor(Actor[asked.RepositoryMessage]):
    """The only writer of the repositories in its share of identifiers."""

    def __init__(self, data: DataDirectory) -> None:
        super().__init__()
        self._data = data

    def handle(self, message: asked.RepositoryMessage) -> None:
        if isinstance(message, asked.PublishFetch):
            outcome = message.outcome
            try:
                _publish(message.quarantine)
            except Exception as error:
                outcome = failed(error)
            finished = FetchFinished(message.job_id, outcome, message.received, published=True)
            self.wiring.purgatory.tell(finished)
            return
        try:
            result = self._do(message.request)
        except Exception as error:
            result = Failure(f"could not update the repository: {cause_of(error)}")
        self.wiring.purgatory.tell(Done(message.token, result))

    def _do(self, request: asked.RepositoryRequest) -> object:
        match request:
            case asked.Survey():
                return self._survey(request)
            case asked.Align():
                return self._align(request)
            case asked.PublishPush(_, quarantine):
                _publish(quarantine)
            case asked.InstallSalvaged(_, salvaged):
                install(self._data, salvaged)
            case asked.SwapPacks(_, repacked, prune):
                swap(self._data, repacked, prune)
            case _:
                assert_never(request)
        return None

    def _survey(self, survey: asked.Survey) -> asked.Surveyed:
        present, not_commits = {}, set[Oid]()
        for repo, oids in survey.wanted.items():
            repository = self._data.repository(repo)
            # One that is announced again is surveyed before it is moved back.
            if not (repository.exists() or repo.contributor):
                repository = self._data.withdrawn(repo)
            present[repo] = repository.present(oids)
            not_commits |= repository.not_commits(present[repo] & survey.branch_tips)
        return asked.Surveyed(present, frozenset(not_commits))

    def _align(self, align: asked.Align) -> asked.Aligned | tuple[Copy, ...]:
        kept = [(plan, plan.layout) for plan in align.plans if plan.layout]
        repositories = {plan.repo: self._data.ensure(plan.repo) for plan, _ in kept}
        packs_before = [repository.packs() for repository in repositories.values()]
        for repository in repositories.values() if align.recovering else ():
            repository.clear_debris()
        if align.copied is None:
            copies = [copy for plan, layout in kept for copy in gather(self._data, plan, layout)]
            if copies:
                return tuple(copies)
        for quarantine in align.copied or ():
            try:
                _publish(quarantine)
            except PurgatorioError as error:
                log.warning("could not copy objects into %s: %s", quarantine.repo, error)
        lacking, shown = {}, []
        for repo, layout in ((plan.repo, plan.layout) for plan in align.plans):
            if layout is None:
                self._data.remove(repo)
                shown.append(Shown(repo, {}))
            else:
                lacking[repo], refs = apply_layout(repositories[repo], layout)
                shown.append(Shown(repo, refs, None if layout.afresh else tuple(layout.pull_refs)))
        packs = {repo: repository.packs() for repo, repository in repositories.items()}
        return asked.Aligned(
            lacking,
            tuple(shown),
            tuple(repo for repo in packs if len(packs[repo]) >= self.wiring.settings.max_packs),
            shared=align.copied is not None or packs_before != list(packs.values()),
        )


class PackWorker(Actor[Call[PackRequest]]):
    """Builds packs beside a repository, whose actor then moves them in."""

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


def _publish(quarantine: Quarantine) -> None:
    try:
        quarantine.publish()
    finally:
        quarantine.discard()
