"""The only writer of the repositories in its share of identifiers."""

import logging
from collections.abc import Callable
from typing import assert_never

from purgatorio.actors.base import Actor
from purgatorio.actors.worker import failed
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.align import apply_layout, gather
from purgatorio.git.directory import DataDirectory
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import swap
from purgatorio.git.repository import Repository
from purgatorio.git.salvage import install
from purgatorio.messages.chores import CopyObjects
from purgatorio.messages.purgatory import Aligned, Done, Failure, FetchFinished, Result, Surveyed
from purgatorio.messages.repository import (
    Align,
    Copied,
    Holdings,
    InstallSalvaged,
    PublishFetch,
    PublishPush,
    RepositoryMessage,
    Survey,
    SwapPacks,
)
from purgatorio.nip34.address import RepoAddress

log = logging.getLogger("purgatorio.repository")


class RepositoryActor(Actor[RepositoryMessage]):
    def __init__(self, data: DataDirectory) -> None:
        super().__init__()
        self._data = data

    def handle(self, message: RepositoryMessage) -> None:
        match message:
            case Survey(_, token, wanted):
                self._answer(token, lambda: self._survey(wanted))
            case Align():
                self._begin_aligning(message)
            case Copied(_, align, quarantines):
                self._answer(align.token, lambda: self._finish_aligning(align, quarantines))
            case PublishPush(_, token, quarantine):
                self._answer(token, lambda: _publish(quarantine))
            case PublishFetch(_, job_id, outcome, received, quarantine):
                try:
                    _publish(quarantine)
                except Exception as error:
                    outcome = failed(error)
                self.post.purgatory.tell(FetchFinished(job_id, outcome, received, published=True))
            case InstallSalvaged(_, token, salvaged):
                self._answer(token, lambda: install(self._data, salvaged))
            case SwapPacks(_, token, repacked, prune):
                self._answer(token, lambda: swap(self._data, repacked, prune))
            case _:
                assert_never(message)

    def _answer(self, token: int, work: Callable[[], Result]) -> None:
        try:
            result = work()
        except Exception as error:
            result = _failure(error)
        self.post.purgatory.tell(Done(token, result))

    def _survey(self, wanted: Holdings) -> Surveyed:
        return Surveyed(tuple((repo, self._find(repo).present(oids)) for repo, oids in wanted))

    def _find(self, repo: RepoAddress) -> Repository:
        """A repository that is announced again is surveyed before it is moved back."""
        repository = self._data.repository(repo)
        return repository if repository.exists() or repo.contributor else self._data.withdrawn(repo)

    def _begin_aligning(self, align: Align) -> None:
        kept = [(plan, plan.layout) for plan in align.plans if plan.layout]
        try:
            for plan, _ in kept:
                repository = self._data.ensure(plan.repo)
                if align.recovering:
                    repository.clear_debris()
            copies = [copy for plan, layout in kept for copy in gather(self._data, plan, layout)]
        except Exception as error:
            self.post.purgatory.tell(Done(align.token, _failure(error)))
            return
        if copies:
            self.post.copier.tell(CopyObjects(align, tuple(copies)))
        else:
            self._answer(align.token, lambda: self._finish_aligning(align, ()))

    def _finish_aligning(self, align: Align, copied: tuple[Quarantine, ...]) -> Aligned:
        for quarantine in copied:
            try:
                _publish(quarantine)
            except PurgatorioError as error:
                log.warning("could not copy objects into %s: %s", quarantine.repo, error)
        lacking, crowded = [], []
        for plan in align.plans:
            if plan.layout is None:
                self._data.remove(plan.repo)
                continue
            repository = self._data.repository(plan.repo)
            lacking.append((plan.repo, apply_layout(repository, plan.layout)))
            if len(repository.packs()) >= self.post.settings.max_packs:
                crowded.append(plan.repo)
        return Aligned(tuple(lacking), tuple(crowded))


def _publish(quarantine: Quarantine) -> None:
    try:
        quarantine.publish()
    finally:
        quarantine.discard()


def _failure(error: Exception) -> Failure:
    return Failure(f"could not update the repository: {cause_of(error)}")
