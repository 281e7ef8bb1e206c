"""One round at a time for each family, so that no rule has to think of another's timing.

    async with rounds.visit(identifier) as round:
        round.apply(rule(round.facts()))

The block waits for its turn, and has the family to itself. It ends when all is on disk. Visits
that queue up meanwhile share the next round, and so its writes.
"""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from purgatorio.actors.flows import Flows, Promise, log
from purgatorio.actors.holding.families import Families
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.occupancy import Occupancy
from purgatorio.actors.holding.round import Round
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.messages.base import Failure, R_co, Request
from purgatorio.nip34.policy import Policy
from purgatorio.nostr.event import EventId
from purgatorio.store.families import load_pull_requests
from purgatorio.text import printable

RETRY_SECONDS = 5.0


@dataclass(slots=True)
class Visit:
    about: Collection[EventId]
    patient: bool
    turn: Promise[Round]
    left: Promise[None]
    written: Promise[None]

    async def __aenter__(self) -> Round:
        return await self.turn

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.left.keep(None)
        if failure is None:
            await self.written
        elif issubclass(failure, Exception):
            with suppress(Failure):  # Its own error says more.
                await self.written

    def turn_away(self, error: Exception) -> None:
        if not self.turn.is_kept:
            self.turn.keep(error)
            self.left.keep(None)
        self.written.keep(error)


@dataclass(slots=True)
class _Line:
    waiting: list[Visit]
    inside: list[Visit] = field(default_factory=list)
    pause: Promise[None] | None = None
    """Before the next try of a step that has failed."""


class Rounds:
    def __init__(self, flows: Flows, policy: Policy, ended: Callable[[Round], None]) -> None:
        """`ended` is called after each round, before its visitors go on."""
        self.busy: dict[str, _Line] = {}
        self.families = Families(flows, self.busy.__contains__)
        self.occupancy = Occupancy(policy.settings)
        self._flows = flows
        self._policy = policy
        self._ended = ended

    def visit(
        self, identifier: str, about: Collection[EventId] = (), patient: bool = False
    ) -> Visit:
        """`about` names pull requests that the rules must know of, and whose refs they need.

        While the disk fails, a visit that is not patient raises `Failure`. What it has applied
        by then is still written in the end.
        """
        promise = self._flows.promise
        visit = Visit(about, patient, promise(), promise(), promise())
        if (line := self.busy.get(identifier)) is None:
            self.busy[identifier] = _Line([visit])
            self._flows.start(self._serve(identifier))
        else:
            line.waiting.append(visit)
            if line.pause and not patient:  # It learns at once whether the disk still fails.
                line.pause.keep(None)
        return visit

    async def _serve(self, identifier: str) -> None:
        line = self.busy[identifier]
        while line.waiting:
            line.inside, line.waiting = line.waiting, []
            try:
                await self._round(identifier, line.inside)
            except Exception as error:
                log.exception("a round for %s failed", printable(identifier))
                self.families.loaded.pop(identifier, None)  # It may differ from the record.
                for visit in line.inside:
                    visit.turn_away(error)
        del self.busy[identifier]
        self.families.note_use(identifier)

    async def _round(self, identifier: str, visits: list[Visit]) -> None:
        family = await self._retrying(identifier, partial(self._prepare, identifier, visits))
        round = Round(family, partial(self._facts, family), partial(self._insist, identifier))
        for visit in visits:
            visit.turn.keep(round)
            await visit.left
        await round.carry_out()
        self._ended(round)
        family.shed()
        for visit in visits:
            visit.written.keep(None)

    async def _prepare(self, identifier: str, visits: list[Visit]) -> Family:
        family = await self.families.get(identifier)
        if ids := [one for visit in visits for one in visit.about if one not in family.holds]:
            family.recall(*await self._flows.read(load_pull_requests, identifier, ids))
        return family

    async def _insist(self, identifier: str, request: Request[R_co]) -> R_co:
        return await self._retrying(identifier, partial(self._flows.ask, request))

    async def _retrying(self, identifier: str, step: Callable[[], Awaitable[R_co]]) -> R_co:
        line = self.busy[identifier]
        while True:
            try:
                result = await step()
                break
            except Failure as failure:
                if line.pause is None:
                    log.error("%s: %s; trying again until it works", printable(identifier), failure)
                for visit in (*line.inside, *line.waiting):
                    if not visit.patient:
                        visit.turn_away(Failure(str(failure)))
                line.waiting = [visit for visit in line.waiting if visit.patient]
            line.pause = self._flows.sleep(RETRY_SECONDS)
            await line.pause
        if line.pause:
            log.info("%s: the disk works again", printable(identifier))
            line.pause = None
        return result

    def _facts(self, family: Family) -> Facts:
        return Facts(family, self._policy, self.occupancy, self._flows.now, self._flows.wall)
