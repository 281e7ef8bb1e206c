"""Carries out changes to a family, one round at a time.

A round applies the jobs that have queued up, then walks the disk through them:

    survey, release in memory, write with dirty marks, align, write as served, tell everyone

Jobs that come meanwhile wait for the next round, so no rule has to think of another's timing.
"""

import itertools
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from functools import partial

from purgatorio.actors.purgatory import release
from purgatorio.actors.purgatory.context import Context, Outgoing, log
from purgatorio.actors.purgatory.edit import Edit
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.errors import PurgatorioError
from purgatorio.git.align import Layout
from purgatorio.messages.notices import AnnouncementsChanged, Expired, Held
from purgatorio.messages.purgatory import Aligned, Failure, Result, Surveyed
from purgatorio.messages.repository import Align, Survey, SwapPacks
from purgatorio.messages.requests import SOON
from purgatorio.messages.store import Write
from purgatorio.nip34.address import RepoAddress
from purgatorio.nostr import kinds
from purgatorio.store.changes import Change, Incomplete, Mark, Serve, Superseded
from purgatorio.text import printable

RETRY_SECONDS = 5.0

Step = Callable[[int], Outgoing]
"""A message that lacks only its token."""
Then = Callable[[Exception | None], None]

_BROADCAST_ORDER = {kinds.ANNOUNCEMENT: 0, kinds.STATE: 1}


class DiskTrouble(PurgatorioError):
    """A change could not be written. It is tried again until it can."""


@dataclass(slots=True)
class _Job:
    apply: Callable[[Edit], object]
    then: Then | None
    optional: bool
    """A producer's job, which is turned away while the disk fails, since it can be sent again."""
    patient: bool
    """Nobody outside waits for it, so it hears nothing until the disk works again."""
    error: Exception | None = None


@dataclass(slots=True)
class _Round:
    jobs: list[_Job]
    edit: Edit
    steps: Generator[Step, Result, None]
    step: Step | None = None
    trouble: DiskTrouble | None = None
    next_jobs: list[_Job] = field(default_factory=list)


class Rounds:
    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        settled: Callable[[Edit], None],
        crowded: Callable[[RepoAddress], None],
    ) -> None:
        """`settled` is called at the end of each round, before the jobs' own callbacks."""
        self._context = context
        self._ledger = ledger
        self._settled = settled
        self._crowded = crowded
        self._running: dict[str, _Round] = {}
        self._versions = itertools.count(1)

    def are_idle(self) -> bool:
        return not self._running

    def run(
        self,
        identifier: str,
        apply: Callable[[Edit], object],
        then: Then | None = None,
        optional: bool = False,
        patient: bool = False,
    ) -> None:
        """Apply a job to a family. `then` gets its error, or None once it is all on disk."""
        job = _Job(apply, then, optional, patient)
        running = self._running.get(identifier)
        if running is None:
            self._begin(identifier, [job])
        elif running.trouble and optional:
            _report([job], running.trouble)
        else:
            running.next_jobs.append(job)

    def run_each(
        self, identifiers: Iterable[str], apply: Callable[[Edit], object], then: Then
    ) -> None:
        """Like `run` for several families; `then` gets the first error, after the last."""
        waiting = sorted(set(identifiers))
        outcomes: list[Exception | None] = []

        def one_done(error: Exception | None) -> None:
            outcomes.append(error)
            if len(outcomes) == len(waiting):
                then(next(filter(None, outcomes), None))

        for identifier in waiting:
            self.run(identifier, apply, one_done)
        if not waiting:
            then(None)

    def _begin(self, identifier: str, jobs: list[_Job]) -> None:
        edit = Edit(self._context, self._ledger, self._ledger.family(identifier))
        self._running[identifier] = _Round(jobs, edit, self._steps(edit, jobs))
        self._advance(identifier, None)

    def _steps(self, edit: Edit, jobs: list[_Job]) -> Generator[Step, Result, None]:
        family, identifier = edit.family, edit.family.identifier
        before = family.layouts()
        for job in jobs:
            try:
                job.apply(edit)
            except Exception as error:
                job.error = error
                if not isinstance(error, PurgatorioError):
                    log.exception("a change to %s failed", printable(identifier))
        if edit.announcements_changed:
            release.drop_unauthorised(edit)
        if edit.survey:
            wanted = release.objects_to_survey(family)
            found = (yield partial(Survey, identifier, wanted=wanted)) if wanted else Surveyed(())
            assert isinstance(found, Surveyed)
            release.release_what_is_whole(edit, dict(found.present))

        unchanged = not (edit.changes or edit.to_serve or edit.dirty)
        after = before if unchanged else family.layouts()
        dirty = sorted(edit.dirty | {r for r in {*before, *after} if before.get(r) != after.get(r)})
        first = [*edit.changes, *self._superseded(edit, before, after), *_marks(dirty, True)]
        if first:
            yield partial(Write, changes=tuple(first))
        if dirty:
            plans = tuple(family.plan(repo, after) for repo in dirty)
            aligned = yield partial(Align, identifier, plans=plans, recovering=edit.recovering)
            assert isinstance(aligned, Aligned)
            self._note_alignment(edit, dirty, after, aligned)
            if family.missing and len(after) > 1:
                # What came from a sibling may complete another held event.
                edit.elsewhere.append((identifier, _look_again))
        if last := [
            *map(Serve, edit.to_serve.values()),
            *_marks(dirty, False),
            *self._gaps(edit, dirty),
        ]:
            yield partial(Write, changes=tuple(last))

        if not unchanged:
            family.version = next(self._versions)
        if edit.swap:
            repacked, undisturbed = edit.swap
            yield partial(SwapPacks, identifier, repacked=repacked, prune=undisturbed and unchanged)

    def _advance(self, identifier: str, result: Result) -> None:
        running = self._running[identifier]
        if isinstance(result, Failure):
            self._retry_later(running, result)
            return
        if running.trouble:
            log.info("%s: the disk works again", printable(identifier))
            running.trouble = None
        try:
            running.step = running.steps.send(result)
        except StopIteration:
            self._end(running, None)
        except Exception as error:
            log.exception("a round for %s failed", printable(identifier))
            self._end(running, error)
        else:
            self._send_step(identifier)

    def _send_step(self, identifier: str) -> None:
        step = self._running[identifier].step
        assert step is not None
        self._context.send(step(self._context.expect(partial(self._advance, identifier))))

    def _retry_later(self, running: _Round, failure: Failure) -> None:
        identifier = running.edit.family.identifier
        if running.trouble is None:
            log.error("%s: %s; trying again until it works", printable(identifier), failure.reason)
        running.trouble = DiskTrouble(failure.reason)
        self._context.set_alarm(self._context.after(RETRY_SECONDS), self._send_step, identifier)
        turned_away = [job for job in running.next_jobs if job.optional]
        running.next_jobs = [job for job in running.next_jobs if not job.optional]
        jobs = (*running.jobs, *turned_away, *running.next_jobs)
        _report([job for job in jobs if not job.patient], running.trouble)

    def _end(self, running: _Round, error: Exception | None) -> None:
        edit, identifier = running.edit, running.edit.family.identifier
        try:
            if error is None:
                self._announce(edit)
            self._settled(edit)
        finally:
            _report(running.jobs, error)
            del self._running[identifier]
            if running.next_jobs:
                self._begin(identifier, running.next_jobs)
            elif edit.family.is_empty():
                del self._ledger.families[identifier]
            else:
                edit.family.close()
        for other, apply in edit.elsewhere:
            self.run(other, apply)

    def _announce(self, edit: Edit) -> None:
        send, holds = self._context.send, edit.family.holds
        for event_id, delay in edit.arrivals.items():
            if event_id in holds:
                send(Held(holds[event_id].event))
                edit.hunt_within(delay)
        for event in edit.expired:
            send(Expired(event))
        for notice in sorted(
            edit.released.values(), key=lambda notice: _BROADCAST_ORDER.get(notice.event.kind, 2)
        ):
            send(notice)
        if edit.announcements_changed:
            send(AnnouncementsChanged(edit.family.identifier))

    def _superseded(
        self, edit: Edit, before: dict[RepoAddress, Layout], after: dict[RepoAddress, Layout]
    ) -> list[Change]:
        return [
            Superseded(repo, old.state.event, self._context.wall)
            for repo, old in before.items()
            if old.state and old.state.event.id not in edit.erased
            if repo in after and after[repo].state is not old.state
        ]

    def _gaps(self, edit: Edit, aligned: list[RepoAddress]) -> list[Change]:
        """Note which repositories have become incomplete, or whole again."""
        lacking, incomplete = edit.family.lacking, self._ledger.incomplete
        changed = [repo for repo in aligned if (repo in lacking) != (repo in incomplete)]
        incomplete.symmetric_difference_update(changed)
        return [Incomplete(repo, repo in lacking) for repo in changed]

    def _note_alignment(
        self,
        edit: Edit,
        dirty: list[RepoAddress],
        layouts: dict[RepoAddress, Layout],
        aligned: Aligned,
    ) -> None:
        family = edit.family
        edit.removed = {repo for repo in dirty if repo not in layouts}
        known = {repo: family.lacking.pop(repo, frozenset()) for repo in dirty}
        for repo, oids in aligned.lacking:
            if oids and not repo.contributor:
                state = layouts[repo].state
                tips = (r.tip for r in family.pull_requests.values() if r.id not in family.holds)
                # Nobody has signed for a placeholder's commit, so it is not worth a hunt.
                if signed := oids & {*tips, *(state.oids if state else ())}:
                    family.lacking[repo] = signed
                    if not signed <= known[repo]:
                        edit.hunt_within(SOON)
                        edit.newly_lacking = True
        for repo in aligned.crowded:
            self._crowded(repo)


def _look_again(edit: Edit) -> None:
    edit.survey = True


def _marks(repos: Iterable[RepoAddress], dirty: bool) -> list[Change]:
    return [Mark(repo, dirty) for repo in repos]


def _report(jobs: list[_Job], error: Exception | None) -> None:
    """Call each job's callback, once at most."""
    for job in jobs:
        then, job.then = job.then, None
        if then:
            try:
                then(job.error or error)
            except Exception:
                log.exception("a round's callback failed")
