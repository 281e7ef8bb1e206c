"""One round at a time for each family, so that no rule has to think of another's timing.

    async with (visit := rounds.visit(identifier)) as round:
        round.apply(rule(round.facts()))
    outcome = await visit.outcome

The block waits for its turn, and has the family to itself. It ends when all is on disk. Visits
that queue up meanwhile share the next round, and so its writes.
"""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

from msgspec import Struct

from purgatorio.actors.flows import Flows, Promise, log
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.occupancy import Occupancy
from purgatorio.actors.holding.round import Outcome, Round
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.messages.base import Failure, R_co, Request
from purgatorio.nostr.event import EventId
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.store.families import load_families, load_pull_requests
from purgatorio.text import printable

RETRY_SECONDS = 5.0
MAX_IDLE_FAMILIES = 1024
IDLE_SECONDS = 600.0
UNMADE_SECONDS = 60.0
"""How long a repository waits for its first pack before it is made empty."""


class Visit(Struct):
    """The round keeps `turn`, the visitor keeps `left`, and then the round keeps `outcome`."""

    about: Collection[EventId]
    patient: bool
    turn: Promise[Round]
    left: Promise[None]
    outcome: Promise[Outcome]

    async def __aenter__(self) -> Round:
        return await self.turn

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.left.keep(None)
        if failure is None:
            await self.outcome
        elif issubclass(failure, Exception):
            with suppress(Failure):  # Its own error says more.
                await self.outcome

    def turn_away(self, error: Exception) -> None:
        if not self.turn.is_kept:
            self.turn.keep(error)
            self.left.keep(None)
        self.outcome.keep(error)


class _Line(Struct):
    """The visits to one family: those of the round under way, and those that wait for the next."""

    waiting: list[Visit]
    inside: list[Visit] = []
    pause: Promise[None] | None = None
    """Before the next try of a step that has failed."""
    failure: str = ""


class Rounds:
    def __init__(self, flows: Flows, policy: Policy, ended: Callable[[Outcome], None]) -> None:
        """`ended` is called after each round, before its visitors go on."""
        self.busy: dict[str, _Line] = {}
        self.families: dict[str, Family] = {}
        """Those in memory. The database is the record, so an idle one is simply dropped."""
        self.left_unmade: dict[str, set[RepoAddress]] = {}
        """Of the families that were dropped."""
        self.occupancy = Occupancy(policy.settings)
        self._flows = flows
        self._policy = policy
        self._ended = ended
        self._by_last_use: OrderedDict[str, None] = OrderedDict()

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

    async def recover(self, identifier: str, repos: list[RepoAddress]) -> None:
        """If the disk fails, this returns, and goes on in the background until it works."""

        async def attempt(patient: bool) -> None:
            async with self.visit(identifier, patient=patient) as round:
                round.recover(repos)

        try:
            await attempt(patient=False)
        except Failure:
            self._flows.start(attempt(patient=True))

    def stuck(self) -> dict[str, str]:
        """If every round that is under way waits for the disk to work again: why each does."""
        if all(line.pause for line in self.busy.values()):
            return {identifier: line.failure for identifier, line in self.busy.items()}
        return {}

    async def load(self, identifiers: Iterable[str]) -> dict[str, Family]:
        """Outside a visit, a family is only to be read."""
        known = {identifier: self.families.get(identifier) for identifier in identifiers}
        absent = [identifier for identifier, family in known.items() if family is None]
        rows = await self._flows.read(load_families, absent) if absent else {}
        found = {}
        for identifier, family in known.items():
            # One that was loaded meanwhile may have changed since.
            family = self.families.get(identifier) or family
            if family is None:
                family = self.families[identifier] = Family(identifier, rows[identifier])
                family.unmade = self.left_unmade.pop(identifier, family.unmade)
            found[identifier] = family
            self._note_use(identifier)
        return found

    async def _serve(self, identifier: str) -> None:
        line = self.busy[identifier]
        while line.waiting:
            line.inside, line.waiting = line.waiting, []
            try:
                await self._round(identifier, line)
            except Exception as error:
                log.exception("a round for %s failed", printable(identifier))
                self.families.pop(identifier, None)  # It may differ from the record.
                for visit in line.inside:
                    visit.turn_away(error)
        del self.busy[identifier]
        self._note_use(identifier)

    async def _round(self, identifier: str, line: _Line) -> None:
        family = await self._retrying(identifier, partial(self._prepare, identifier, line))
        round = Round(family, partial(self._facts, family), partial(self._insist, identifier))
        for visit in line.inside:
            visit.turn.keep(round)
            await visit.left
        outcome = await round.carry_out()
        self._ended(outcome)
        family.shed()
        if family.unmade:
            self._flows.set_alarm_by(self._flows.after(UNMADE_SECONDS), self._make, identifier)
        else:
            self._flows.cancel_alarm(self._make, identifier)
        for visit in line.inside:
            visit.outcome.keep(outcome)

    async def _make(self, identifier: str) -> None:
        async with self.visit(identifier, patient=True) as round:
            round.realign(round.family.unmade)

    async def _prepare(self, identifier: str, line: _Line) -> Family:
        family = (await self.load([identifier]))[identifier]
        line.inside += line.waiting  # Those who have come while it was loaded.
        line.waiting = []
        about = (event_id for visit in line.inside for event_id in visit.about)
        if ids := [event_id for event_id in about if event_id not in family.holds]:
            family.recall(*await self._flows.read(load_pull_requests, identifier, ids))
        return family

    async def _insist(self, identifier: str, request: Request[R_co]) -> R_co:
        return await self._retrying(identifier, partial(self._flows.ask, request))

    async def _retrying(self, identifier: str, step: Callable[[], Awaitable[R_co]]) -> R_co:
        """Try until it works. Visitors that are not patient are told of the first failure."""
        line = self.busy[identifier]
        while True:
            try:
                result = await step()
                break
            except Failure as failure:
                line.failure = str(failure)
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

    def _note_use(self, identifier: str) -> None:
        self._by_last_use[identifier] = None
        self._by_last_use.move_to_end(identifier)
        self._flows.set_alarm(self._flows.after(IDLE_SECONDS), self._drop, identifier)
        if len(self._by_last_use) > MAX_IDLE_FAMILIES:
            self._drop(next(iter(self._by_last_use)))

    def _drop(self, identifier: str) -> None:
        """A family that is busy or lacks objects stays. Its next round lists it here again."""
        del self._by_last_use[identifier]
        self._flows.cancel_alarm(self._drop, identifier)
        family = self.families.get(identifier)
        if family and not (family.lacking or identifier in self.busy):
            del self.families[identifier]
            if family.unmade:
                self.left_unmade[identifier] = family.unmade
