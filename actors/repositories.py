"""The actors that work on repositories."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import assert_never

from purgatorio.actors.actor import Actor
from purgatorio.actors.worker import failed
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.align import Copy, Layout, RepoPlan, apply_layout, copy_objects, gather
from purgatorio.git.directory import DAMAGED, WITHDRAWN, DataDirectory
from purgatorio.git.packs import Damaged
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import is_due, repack
from purgatorio.git.salvage import flipped_bit, install, salvage
from purgatorio.messages import repositories as asked
from purgatorio.messages.base import Call, Done, Failure
from purgatorio.messages.packer import (
    CopyObjects,
    DeleteWithdrawn,
    Examine,
    PackRequest,
    Prepare,
    Repack,
    Salvage,
)
from purgatorio.messages.purgatory import FetchFinished
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.settings import DAY
from purgatorio.store import overview
from purgatorio.store.bans import spared_identifiers
from purgatorio.store.changes import Measured, Shown
from purgatorio.store.reach import Reach
from purgatorio.store.records import former_objects
from purgatorio.store.usage import usage_for_transfer

log = logging.getLogger("purgatorio.repository")


class RepositoryActor(Actor[asked.RepositoryMessage]):
    """The only writer of the repositories in its share of identifiers."""

    def __init__(self, data: DataDirectory, reach: Reach) -> None:
        super().__init__()
        self._data = data
        self._reach = reach
        self._unmade: set[RepoAddress] = set()
        """Hosted, but not on disk. A pack may make these, and none that has been removed."""

    def handle(self, message: asked.RepositoryMessage) -> None:
        if isinstance(message, asked.PublishFetch):
            outcome = message.outcome
            try:
                self._publish(message.quarantine)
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
            case asked.PublishPush(_, quarantine, proposed):
                self._publish(quarantine, proposed)
            case asked.InstallSalvaged(_, salvaged):
                try:
                    install(self._data, salvaged)
                finally:
                    salvaged.discard()
            case asked.SwapPacks(_, repacked, prune):
                repacked.swap(self._data, prune)
            case asked.DiscardCopy(_, copy, original):
                if is_redundant := self._reach.has_nothing_of_its_own(copy, original):
                    self._data.discard_withdrawn(copy)
                return is_redundant
            case asked.Run(_, work):
                work()
            case _:
                assert_never(request)
        return None

    def _publish(self, quarantine: Quarantine, proposed: frozenset[Oid] = frozenset()) -> None:
        try:
            # A push that brings nothing counts on objects that may have gone since it began.
            if proposed and quarantine.is_empty() and quarantine.present(proposed) != proposed:
                raise PurgatorioError("the repository changed during the transfer; try again")
            if proposed or quarantine.guest:
                self._reach.check_guest(quarantine, proposed)
            quarantine.publish(may_create=quarantine.repo in self._unmade)
        finally:
            quarantine.discard()

    def _survey(self, survey: asked.Survey) -> asked.Surveyed:
        present, barred, not_commits, damaged = {}, {}, set[Oid](), set[RepoAddress]()
        absent = set[RepoAddress]()
        for repo, wanted in survey.wanted.items():
            repository = self._data.find(repo)  # One that is announced again is not back yet.
            if repository is None:
                absent.add(repo)
                continue
            try:
                found, odd = repository.survey(chain.from_iterable(wanted))
                present[repo] = found
                not_commits |= odd
                if proposed := found & survey.unvouched:
                    barred[repo] = frozenset(self._reach.barred(repo, proposed))
            except Damaged:
                damaged.add(repo)
        self._unmade.update(repo for repo in absent if not repo.contributor)
        return asked.Surveyed(
            present, frozenset(not_commits), frozenset(damaged), barred, frozenset(absent)
        )

    def _align(self, align: asked.Align) -> asked.Aligned | tuple[Copy, ...]:
        """If objects must be copied first, return those copies, and be asked again with them."""
        layouts = {plan.repo: plan.layout for plan in align.plans if plan.layout}
        self._unmade.difference_update(plan.repo for plan in align.plans)
        repositories = {repo: self._data.ensure(repo) for repo in layouts}
        if align.recovering:
            for repository in repositories.values():
                repository.clear_debris()

        # 1. Objects come from siblings: their packs are shared, or a `PackWorker` copies some.
        if align.copied is None:
            borrowers = (plan.repo for plan in align.plans if plan.layout and plan.partners)
            before = {repo: repositories[repo].packs() for repo in borrowers}
            if copies := self._borrow(align.plans, layouts):
                return copies
            shared = [repo for repo in before if repositories[repo].packs() != before[repo]]
        else:
            self._publish_copies(align.copied)
            shared = list(layouts)

        # 2. Refs move. A damaged repository is left as it is, and holds up none of its siblings.
        lacking: dict[RepoAddress, frozenset[Oid]] = {}
        damaged: dict[RepoAddress, str] = {}
        shown: list[Shown | Measured] = []
        for plan in align.plans:
            repo, layout = plan.repo, plan.layout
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

        # 3. Their sizes are taken for the quotas, and to see which need a repack.
        for plan in align.plans:
            if not plan.repo.contributor:
                repository = repositories.get(plan.repo) or self._data.wherever(plan.repo)
                shown.append(Measured(plan.repo, *repository.measure()))
        crowded = (repo for repo in layouts if is_due(repositories[repo], self.wiring.settings))
        return asked.Aligned(lacking, tuple(shown), tuple(crowded), tuple(shared), damaged)

    def _borrow(
        self, plans: Iterable[RepoPlan], layouts: Mapping[RepoAddress, Layout]
    ) -> tuple[Copy, ...]:
        """Return the copies that are still to be made."""
        copies: list[Copy] = []
        for plan in plans:
            if plan.layout:
                with suppress(Damaged):  # It is reported when its refs are to move.
                    copies += gather(self._data, plan, layouts, self._reach)
        return tuple(copies)

    def _publish_copies(self, quarantines: Iterable[Quarantine]) -> None:
        for quarantine in quarantines:
            try:
                self._publish(quarantine)
            except PurgatorioError as error:
                log.warning("could not copy objects into %s: %s", quarantine.repo, error)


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
        # Work that a stop has cut short gets no answer, so its round leaves the repository
        # marked as dirty, and the next start finishes it.
        if not self._stopping.cancelled:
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
            case Examine(repo):
                return flipped_bit(self._data.repository(repo))
            case DeleteWithdrawn(at):
                self._delete_put_aside(at - self.wiring.settings.withdrawn_days * DAY)
                return None
            case Prepare(work):
                return work()
            case _:
                assert_never(request)

    def _delete_put_aside(self, before: float) -> None:
        with self.wiring.readers.borrowed() as database:
            spared = set(spared_identifiers(database))
            lacking = {repo.identifier for repo in overview.incomplete(database, sys.maxsize)}
        self._data.delete_put_aside(WITHDRAWN, before, spared)
        # While a repository lacks objects, its damaged packs may be their last copy.
        self._data.delete_put_aside(DAMAGED, before, spared | lacking)

    def _former_objects(self, repo: RepoAddress) -> frozenset[Oid]:
        with self.wiring.readers.borrowed() as database:
            return former_objects(database, repo)

    def _copy(self, copies: tuple[Copy, ...]) -> Iterator[Quarantine]:
        """What cannot be copied stays lacking, and is hunted for."""
        for copy in copies:
            quarantine = None
            try:
                settings, wall = self.wiring.settings, self.wiring.clock.wall()
                usage = usage_for_transfer(
                    self.wiring.readers, settings, copy.target, copy.guest, wall
                )
                quarantine = Quarantine(settings, copy.target, guest=copy.guest, usage=usage)
                copy_objects(copy, quarantine, self._stopping)
            except Exception as error:
                log.warning("could not copy objects into %s: %s", copy.target, cause_of(error))
            if quarantine:
                yield quarantine
