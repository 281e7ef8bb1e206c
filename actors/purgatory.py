"""The `PurgatoryActor`: it holds events, and has their objects fetched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, assert_never

from purgatorio.actors.actor import Actor, Ref, settle
from purgatorio.actors.care.caretaker import Caretaker
from purgatorio.actors.fetching.hunts import Hunts
from purgatorio.actors.flows import Flows, log_failure
from purgatorio.actors.holding.holding import Holding
from purgatorio.actors.holding.round import Outcome
from purgatorio.actors.outcomes import Outcomes
from purgatorio.actors.reports import Reports
from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.actors.throttle import ThrottleActor
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Stopped
from purgatorio.messages import purgatory as told
from purgatorio.messages import requests as asked
from purgatorio.messages.base import Call, Done, Request, Wake
from purgatorio.messages.notices import Notice, Released
from purgatorio.messages.packer import CopyObjects, PackRequest
from purgatorio.messages.repositories import RepositoryRequest
from purgatorio.messages.throttle import StartThrottle, ToThrottle
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.settings import Settings


@dataclass(frozen=True, slots=True)
class Subscribe(Request[None]):
    subscription: Subscription[Any]


class PurgatoryActor(Actor[told.PurgatoryMessage]):
    """Hands each message to its part. It does no I/O, and runs nobody else's code."""

    def __init__(self, policy: Policy, hunting: bool) -> None:
        super().__init__()
        self.flows = flows = Flows(self._send)
        # Each half needs the other, so fetching finds holding only when it first has it look.
        self.hunts = Hunts(flows, policy.settings, lambda name: self.holding.look(name))
        self.holding: Holding = Holding(flows, policy, self.hunts, self._round_ended)
        self._caretaker = Caretaker(flows, policy, self.holding)
        self._reports = Reports(flows, self.holding, self.hunts, policy.settings)
        self._subscriptions: list[Subscription[Any]] = []
        self._outcomes = Outcomes(flows)
        self._policy = policy
        self._hunting = hunting
        self._stopping = False

    def handle(self, message: told.PurgatoryMessage) -> None:
        flows = self.flows
        flows.now, flows.wall = self.wiring.clock.now(), self.wiring.clock.wall()
        match message:
            case told.Asked():
                flows.start(self._answer(message))
            case told.GaveUp(given_up):
                self._outcomes.forget(given_up)
            case told.Committed(results, entries):
                # Subscribers hear first, so a caller that has its answer has missed no notice.
                if entries:
                    self._notify(entries)
                for entry in entries:
                    if isinstance(entry, Released):
                        self._caretaker.upkeep.watch_discussion(entry.event)
                for done in results:
                    flows.done(done)
            case Done():
                flows.done(message)
            case told.Retired(domain):
                del self.children[domain]
        if isinstance(message, told.FetchNews):
            flows.call(self.hunts.hear, message)
        flows.run(with_alarms=self._hunting)
        self.alarm = flows.next_alarm() if self._hunting else None

    async def _answer(self, caller: told.Asked) -> None:
        try:
            value = await self._do(caller.request, caller)
        except Exception as error:
            if not (caller.reply and isinstance(error, PurgatorioError)):
                log_failure(error)
            value = error
        if caller.reply:
            settle(caller.reply, value)

    async def _do(self, request: told.AskedRequest | Subscribe, caller: told.Asked) -> object:
        if self._stopping:
            raise Stopped("the system is stopping")
        if isinstance(request, asked.ForHolding):
            return await self.holding.answer(request)
        if isinstance(request, asked.ForFetching):
            return await self.hunts.answer(request)
        if isinstance(request, asked.ForCare):
            return await self._caretaker.answer(request)
        if isinstance(request, asked.ForReports):
            return await self._reports.answer(request)
        match request:
            case Subscribe(subscription):
                still_open = (one for one in self._subscriptions if not one.closed)
                self._subscriptions = [*still_open, subscription]
            case asked.AwaitIdle():
                await self.hunts.queue.until_idle(
                    lambda: not self._stopping and self.is_at_rest(), caller.is_awaited
                )
            case asked.AwaitIdleOrStuck():
                stuck = self.holding.rounds.stuck
                await self.hunts.queue.until_idle(
                    lambda: not self._stopping and (self.is_at_rest() or bool(stuck())),
                    caller.is_awaited,
                    excused=stuck,
                )
                return stuck()
            case asked.AwaitOutcome(event_id):
                return await self._outcomes.wait_for(event_id, caller)
            case asked.ClearAll():
                await self.holding.clear()
                self.hunts.clear()
            case asked.Reconfigure(settings):
                await self._reconfigure(settings)
            case told.Restore(saved):
                self.hunts.restore(saved.throttles)
                self.holding.rounds.occupancy.restore(saved)
                await self._caretaker.start()
                await self.holding.restore(saved)
            case told.Shutdown():
                self._stopping, self._hunting = True, False
                await self.hunts.close()
                await self.flows.until(self.is_at_rest)
            case _:
                assert_never(request)
        return None

    def is_at_rest(self) -> bool:
        """Whether no round, write or repair is under way. Hunts may be."""
        return self.holding.is_idle() and not self._caretaker.repairs.running

    def _round_ended(self, outcome: Outcome) -> None:
        if self._hunting:
            self._caretaker.follow(outcome)

    async def _reconfigure(self, settings: Settings) -> None:
        self._policy.settings._adopt(settings)
        self._policy.read_lists()
        for throttle in self.children.values():
            throttle.tell(Wake())
        await self._caretaker.load_policy()

    def close(self) -> None:
        for throttle in self.children.values():
            throttle.actor.stop(block=False)
        for subscription in self._subscriptions:
            subscription._end()

    def _send(self, message: object) -> None:
        """All that a flow sends comes through here, and its type says who gets it."""
        if isinstance(message, Call):
            self._callee(message.request).tell(message)
        elif isinstance(message, Notice):
            self._notify([message])
        elif isinstance(message, ToThrottle):
            self.children[message.domain].tell(message)
        elif isinstance(message, StartThrottle):
            self._start_throttle(message)
        elif isinstance(message, Cancel):
            self.wiring.interrupts.tell(message.cancel)

    def _notify(self, notices: Sequence[Notice]) -> None:
        self._outcomes.hear(notices)
        for subscription in self._subscriptions:
            subscription._offer(notices)

    def _start_throttle(self, start: StartThrottle) -> None:
        try:
            throttle = ThrottleActor.start(self.wiring, start.domain, start.memory)
        except RuntimeError:  # No thread is to be had, and the domain's hunts would never end.
            self.stop()
            raise
        self.children[start.domain] = Ref(throttle)
        throttle.tell(Wake())  # Its memory may hold a queue.

    def _callee(self, request: object) -> Ref[Any]:
        if isinstance(request, RepositoryRequest):
            return self.wiring.repository(request.identifier)
        if isinstance(request, PackRequest):
            return self.wiring.copier if isinstance(request, CopyObjects) else self.wiring.packer
        return self.wiring.store
