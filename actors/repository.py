"""The actors that work on repositories."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import assert_never

from purgatorio.actors.base import Actor
from purgatorio.actors.worker import failed
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.align import Copy, apply_layout, copy_objects, gather
from purgatorio.git.directory import DataDirectory
from purgatorio.git.packs import Damaged
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import is_due, repack, swap
from purgatorio.git.salvage import install, salvage
from purgatorio.messages import repository as asked
from purgatorio.messages.base import Call, Done, Failure
from purgatorio.messages.packer import CopyObjects, PackRequest, PurgeWithdrawn, Repack, Salvage
from purgatorio.messages.purgatory import FetchFinished
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.store.bans import hidden_identifiers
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
                try:
                    install(self._data, salvaged)
                finally:
                    salvaged.discard()
            case asked.SwapPacks(_, repacked, prune):
                swap(self._data, repacked, prune)
            case asked.Run(_, work):
                work()
            case _:
                assert_never(request)
        return None

    def _survey(self, survey: asked.Survey) -> asked.Surveyed:
        present, not_commits, damaged = {}, set[Oid](), set[RepoAddress]()
        for repo, oids in survey.wanted.items():
            repository = self._data.repository(repo)
            # One that is announced again is surveyed before it is moved back.
            if not repository.exists():
                repository = self._data.withdrawn(repo)
            try:
                repository.check_packs()
                if found := repository.present(oids):
                    not_commits |= repository.not_commits(found & survey.branch_tips)
                    present[repo] = found
            except Damaged:
                damaged.add(repo)
        return asked.Surveyed(present, frozenset(not_commits), frozenset(damaged))

    def _align(self, align: asked.Align) -> asked.Aligned | tuple[Copy, ...]:
        """A damaged repository is left as it is, and holds up none of its siblings."""
        kept = {plan.repo: plan.layout for plan in align.plans if plan.layout}
        repositories = {repo: self._data.ensure(repo) for repo in kept}
        packs_before = [repository.packs() for repository in repositories.values()]
        for repository in repositories.values() if align.recovering else ():
            repository.clear_debris()
        copies: list[Copy] = []
        for plan in align.plans if align.copied is None else ():
            with suppress(Damaged):
                copies += gather(self._data, plan, plan.layout) if plan.layout else ()
        if copies:
            return tuple(copies)
        for quarantine in align.copied or ():
            try:
                _publish(quarantine)
            except PurgatorioError as error:
                log.warning("could not copy objects into %s: %s", quarantine.repo, error)
        lacking, shown, damaged = {}, [], {}
        for repo, layout in ((plan.repo, plan.layout) for plan in align.plans):
            if layout is None:
                self._data.remove(repo)
                shown.append(Shown(repo, {}))
                continue
            try:
                repositories[repo].check_packs()
                lacking[repo], refs = apply_layout(repositories[repo], layout)
                shown.append(Shown(repo, refs, None if layout.afresh else tuple(layout.pull_refs)))
            except Damaged as damage:
                lacking[repo], damaged[repo] = layout.oids, str(damage)
        packs = [repository.packs() for repository in repositories.values()]
        return asked.Aligned(
            lacking,
            tuple(shown),
            tuple(repo for repo in kept if is_due(repositories[repo], self.wiring.settings)),
            align.copied is not None or packs_before != packs,
            damaged,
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
            case Repack(repo, keep, signed, lender):
                signed |= self._former_objects(repo)
                return repack(self.wiring.settings, repo, keep, self._stopping, signed, lender)
            case Salvage(repo, keep):
                return salvage(self._data, repo, keep | self._former_objects(repo), self._stopping)
            case PurgeWithdrawn():
                with reading(self._data.database) as database:
                    self._data.purge_withdrawn(set(hidden_identifiers(database)))
                return None
            case _:
                assert_never(request)

    def _former_objects(self, repo: RepoAddress) -> frozenset[Oid]:
        with reading(self._data.database) as database:
            return former_objects(database, repo)

    def _copy(self, copies: tuple[Copy, ...]) -> Iterator[Quarantine]:
        """What cannot be copied stays lacking, and is hunted for."""
        for copy in copies:
            quarantine = None
            try:
                quarantine = Quarantine.open(self.wiring.settings, copy.target, guest=copy.guest)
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
