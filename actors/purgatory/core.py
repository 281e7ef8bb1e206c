"""Purgatory as a plain object: handed a message and the time, it returns what to send."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import assert_never

from purgatorio.actors.purgatory import release, removal
from purgatorio.actors.purgatory.context import Context, Outgoing, log
from purgatorio.actors.purgatory.domains import Domains
from purgatorio.actors.purgatory.edit import Edit
from purgatorio.actors.purgatory.expiry import Expiry
from purgatorio.actors.purgatory.hunts import Hunts
from purgatorio.actors.purgatory.intake import Intake
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.actors.purgatory.parking import Parking
from purgatorio.actors.purgatory.pushes import Pushes
from purgatorio.actors.purgatory.reports import Reports
from purgatorio.actors.purgatory.restore import restore
from purgatorio.actors.purgatory.rounds import Rounds, Then
from purgatorio.actors.purgatory.upkeep import Upkeep
from purgatorio.actors.purgatory.wanted import wanted_by
from purgatorio.errors import PurgatorioError, Stopped
from purgatorio.messages import purgatory as told
from purgatorio.messages import requests as asked
from purgatorio.messages.base import Ticket, Wake
from purgatorio.messages.reports import DomainState
from purgatorio.messages.repository import InstallSalvaged
from purgatorio.messages.requests import SOON
from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.policy import Origin
from purgatorio.settings import Settings
from purgatorio.store.changes import Change, ForgetThrottles, Serve
from purgatorio.store.records import Saved

_ALARMS_PER_MESSAGE = 256
"""When thousands fall due together, other messages get a word in between."""


class Purgatory:
    def __init__(self, settings: Settings, hunting: bool = True) -> None:
        self._context = context = Context(settings)
        self._ledger = ledger = Ledger(settings)
        self._rounds = rounds = Rounds(context, ledger, self._round_ended, self._crowded)
        self._domains = Domains(context)
        self._hunts = Hunts(context, self._domains, self._resurvey)
        self._pushes = Pushes(context, ledger, rounds)
        self._expiry = Expiry(context, ledger, rounds, self._hunts, self._pushes)
        self._intake = Intake(context, ledger, rounds, self._expiry)
        self._upkeep = Upkeep(context, ledger, rounds, self._pushes)
        self._reports = Reports(context, ledger, self._hunts)
        self._hunting = hunting
        self._stopping = False
        self._throttles_saved = False
        self._awaiting_idle: list[Ticket | None] = []
        self._awaiting_stop: list[Ticket | None] = []

    def handle(
        self, message: told.PurgatoryMessage, now: float, wall: float, ticket: Ticket | None = None
    ) -> list[Outgoing]:
        """`ticket` stands for the asker, if there is one. A failure costs this message alone."""
        context = self._context
        context.now, context.wall = now, wall
        try:
            if isinstance(message, told.FromActors | Wake):
                self._hear(message)
            elif self._stopping:
                raise Stopped("the system is stopping")
            else:
                self._do(message, ticket)
        except Exception as error:
            if ticket is None or not isinstance(error, PurgatorioError):
                log.exception("purgatory failed to handle %s", type(message).__name__)
            context.answer(ticket, error)
        self._ring_alarms()
        self._answer_the_patient()
        outbox, context.outbox = context.outbox, []
        return outbox

    def next_due(self) -> float | None:
        return self._context.alarms.next() if self._hunting else None

    def _hear(self, message: told.FromActors | Wake) -> None:
        match message:
            case told.Done():
                self._context.fulfil(message)
            case told.Committed(results):
                for done in results:
                    _guarded(partial(self._context.fulfil, done))
            case told.Throttled(_, job_id):
                self._hunts.throttled(job_id)
            case told.TurnOffered(domain, identifier):
                self._hunts.turn_offered(domain, identifier)
            case told.FetchProgressed():
                self._hunts.flights.progressed(message)
            case told.FetchFinished():
                self._hunts.finished(message)
            case told.DomainReported(ticket, state):
                self._answer_with_health(ticket, state)
            case told.Retired(domain, memory):
                self._domains.retired(domain, memory)
            case Wake():
                pass
            case _:
                assert_never(message)

    def _do(
        self, request: asked.ProducerRequest | told.Restore | told.Shutdown, ticket: Ticket | None
    ) -> None:
        answer = partial(self._context.answer, ticket)
        families, hunts = self._ledger.families, self._hunts
        match request:
            case asked.SubmitEvent(event, origin, authenticated):
                self._intake.submit(event, Origin(origin), ticket, authenticated)
            case asked.HoldEvent(event, delay):
                self._intake.submit(event, Origin.EMBEDDER, ticket, delay=self._delay(delay))
            case asked.HoldPlaceholder(repo):
                place = partial(self._pushes.hold_placeholder, request=request)
                self._rounds.run(repo.identifier, place, answer, optional=True)
            case asked.EnqueueSync(identifier, delay):
                hunts.enqueue(identifier, self._delay(delay))
                answer(None)
            case asked.HuntNow(identifier):
                hunts.hunt_now(identifier)
                answer(None)
            case asked.SkipDelays():
                hunts.skip_delays()
                answer(None)
            case asked.RemoveFromQueue(identifier):
                answer(hunts.remove(identifier))
            case asked.HasPendingEvents(identifier):
                answer(self._reports.has_pending(identifier))
            case asked.GetQueueSize():
                answer(len(hunts.queue))
            case asked.GetQueue(limit):
                answer(self._reports.queue(limit))
            case asked.CountHeld():
                answer(self._reports.count_held(len(self._intake.parking)))
            case asked.Explain(target, limit, repo):
                answer(self._reports.explain(target, limit, repo))
            case asked.GetRepositories(identifier):
                answer(self._reports.repositories(identifier))
            case asked.ListDomains():
                down = (url.host for url in hunts.health.down())
                answer(tuple(sorted(self._domains.names().union(down))))
            case asked.GetDomain(domain):
                if ticket is not None and (state := self._domains.report(domain.lower(), ticket)):
                    self._answer_with_health(ticket, state)
            case asked.AwaitIdle():
                self._awaiting_idle.append(ticket)
            case asked.ClearAll():
                self._intake.parking = Parking()
                self._rounds.run_each(families, removal.clear, partial(self._cleared, answer))
            case asked.ServeStateless():
                ready = [name for name, one in families.items() if release.stateless_mirrors(one)]
                self._rounds.run_each(ready, release.serve_stateless, answer)
            case asked.Realign(identifier, salvaged):
                # Ahead of any round, since the damage may be what keeps one from ending.
                for one in salvaged:
                    token = self._context.expect(_log_failed_repair)
                    self._context.send(InstallSalvaged(identifier, token, one))
                self._rounds.run(identifier, _realign, answer)
            case asked.RunUpkeep():
                self._upkeep.sweep(ticket)
            case asked.BeginPush():
                self._pushes.begin(request, ticket)
            case asked.FinishPush(permit, quarantine):
                self._pushes.finish(permit, quarantine, ticket)
            case asked.AbortPush(permit):
                self._pushes.abort(permit)
                answer(None)
            case told.Restore(saved):
                # A disk that is still full must not keep the server from starting.
                self._restore(saved, lambda _: answer(None))
            case told.Shutdown():
                self._shut_down(ticket)
            case _:
                assert_never(request)

    def _delay(self, delay: float | None) -> float:
        if delay is not None and not 0 <= delay < math.inf:
            raise PurgatorioError(f"a delay must be zero or more seconds, not {delay}")
        return self._context.settings.sync_delay if delay is None else delay

    def _round_ended(self, edit: Edit) -> None:
        family, identifier = edit.family, edit.family.identifier
        self._expiry.round_ended(edit)
        self._intake.round_ended(edit)
        self._pushes.round_ended(edit)
        if edit.hunt_in is not None and not self._stopping:
            self._hunts.enqueue(identifier, edit.hunt_in)
        if identifier in self._hunts.queue and not edit.is_void():
            self._hunts.update(identifier, wanted_by(family, self._context.settings.domain))
        if not family.is_pending():
            self._hunts.attempts.forget(identifier)

    def _resurvey(self, identifier: str, then: Callable[[], None]) -> None:
        def look(edit: Edit) -> None:
            edit.survey = True
            edit.dirty.update(edit.family.lacking)

        self._rounds.run(identifier, look, lambda _: then(), patient=True)

    def _crowded(self, repo: RepoAddress) -> None:
        if self._hunting:
            self._upkeep.repack_soon(repo)

    def _cleared(self, then: Then, error: Exception | None) -> None:
        for identifier in list(self._hunts.queue):
            self._hunts.remove(identifier)
        then(error)

    def _answer_with_health(self, ticket: Ticket, state: DomainState) -> None:
        down = sorted(url.endpoint for url in self._hunts.health.down(state.domain))
        self._context.answer(ticket, replace(state, down=tuple(down)))

    def _restore(self, saved: Saved, then: Then) -> None:
        lagging, catch_up = restore(self._context, self._ledger, saved)
        changes: list[Change] = [*map(Serve, saved.served), *saved.held, *saved.pins]
        for change in changes:
            self._expiry.watch(change)
        self._hunts.attempts.restore(saved.attempts)
        for throttle in saved.throttles:
            self._hunts.health.note_pause(throttle.domain, self._domains.restore(throttle))
        if saved.throttles:
            self._context.record(ForgetThrottles())
        for identifier, family in self._ledger.families.items():
            if family.is_pending():
                self._hunts.enqueue(identifier, SOON)
        self._upkeep.begin()
        self._rounds.run_each(lagging, catch_up, then)

    def _shut_down(self, ticket: Ticket | None) -> None:
        self._stopping, self._hunting = True, False
        self._awaiting_stop.append(ticket)
        self._domains.close()
        for identifier in list(self._hunts.queue):
            self._hunts.remove(identifier)

    def _ring_alarms(self) -> None:
        due = self._context.alarms.take_due(self._context.now) if self._hunting else ()
        for _, (action, subject) in zip(range(_ALARMS_PER_MESSAGE), due, strict=False):
            _guarded(partial(action, subject))

    def _answer_the_patient(self) -> None:
        context = self._context
        if self._stopping and not self._throttles_saved and not self._domains.are_retiring():
            self._throttles_saved = True
            context.record(*self._domains.saved())
        if not (self._intake.is_idle() and self._rounds.are_idle()):
            return
        while self._awaiting_stop and self._throttles_saved:
            context.answer(self._awaiting_stop.pop(), None)
        while self._awaiting_idle and not self._stopping and self._hunts.all_heard():
            context.answer(self._awaiting_idle.pop(), None)


def _guarded(action: Callable[[], None]) -> None:
    try:
        action()
    except Exception:
        log.exception("a step in purgatory failed")


def _log_failed_repair(result: told.Result) -> None:
    if isinstance(result, told.Failure):
        log.error("a repair failed: %s", result.reason)


def _realign(edit: Edit) -> None:
    edit.dirty.update(edit.family.layouts())
    edit.family.lacking.clear()
    edit.survey = edit.recovering = True
