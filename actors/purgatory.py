"""The `PurgatoryActor`: it holds events, and has their objects fetched."""

from dataclasses import dataclass
from typing import Any, assert_never

from purgatorio.actors.base import Actor, Ref, settle
from purgatorio.actors.fetching.hunts import Hunts
from purgatorio.actors.flows import Flows, log_failure
from purgatorio.actors.holding.holding import Holding
from purgatorio.actors.outcomes import Outcomes
from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.actors.throttle import ThrottleActor
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Stopped
from purgatorio.messages import purgatory as told
from purgatorio.messages import requests as asked
from purgatorio.messages.base import Call, Done, Request, Wake
from purgatorio.messages.notices import Notice
from purgatorio.messages.packer import CopyObjects, PackRequest
from purgatorio.messages.repository import RepositoryRequest
from purgatorio.messages.throttle import StartThrottle, ToThrottle
from purgatorio.nostr.nip34.policy import Origin, Policy
from purgatorio.settings import Settings
from purgatorio.store import overview


@dataclass(frozen=True, slots=True)
class Subscribe(Request[None]):
    subscription: Subscription[Any]


class PurgatoryActor(Actor[told.PurgatoryMessage]):
    """Hands each message to holding or fetching. It does no I/O, and runs nobody else's code."""

    def __init__(self, policy: Policy, hunting: bool) -> None:
        super().__init__()
        self.flows = flows = Flows(self._send)
        self.hunts = Hunts(flows, policy.settings, lambda name: self.holding.look(name))
        self.holding: Holding = Holding(flows, policy, self.hunts, repacking=hunting)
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
            case told.Committed(results, entries):
                for entry in entries:  # Whoever has an answer can rely on these having been told.
                    self._send(entry)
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

    async def _answer(self, asked: told.Asked) -> None:
        try:
            value = await self._do(asked.request)
        except Exception as error:
            if not (asked.reply and isinstance(error, PurgatorioError)):
                log_failure(error)
            value = error
        if asked.reply:
            settle(asked.reply, value)

    async def _do(self, request: told.AskedRequest | Subscribe) -> object:
        if self._stopping:
            raise Stopped("the system is stopping")
        holding, hunts = self.holding, self.hunts
        match request:
            case asked.SubmitEvent(event, origin, authenticated):
                return await holding.intake.submit(event, Origin(origin), authenticated)
            case asked.HoldEvent(event, delay, sources):
                return await holding.intake.submit(event, Origin.EMBEDDER, False, delay, sources)
            case asked.DropEvent(event_id):
                return await holding.drop(event_id)
            case asked.HoldPlaceholder(repo, event_id, oid):
                await holding.pushes.hold_placeholder(repo, event_id, oid)
            case asked.BeginPush():
                return await holding.pushes.begin(request)
            case asked.FinishPush(permit, quarantine):
                await holding.pushes.finish(permit, quarantine)
            case asked.AbortPush(permit):
                holding.pushes.abort(permit)
            case asked.HasPendingEvents(identifier):
                return await self.flows.read(overview.has_pending, identifier)
            case asked.CountHeld():
                return await holding.reports.count_held(len(holding.intake.parking))
            case asked.Explain(target, limit, repo):
                return await holding.reports.explain(target, limit, repo, holding.intake.parking)
            case asked.GetRepositories(identifier):
                return await holding.reports.repositories(identifier)
            case asked.CountRepositories():
                return await self.flows.read(overview.count_repositories)
            case asked.ListDamaged(limit):
                return await self.flows.read(overview.incomplete, limit)
            case asked.ServeStateless():
                await holding.serve_stateless()
            case asked.Realign(identifier, salvaged):
                await holding.repairs.install(identifier, salvaged)
            case asked.RunUpkeep(crowded, sweep):
                await holding.upkeep.sweep(crowded, everything=sweep)
            case asked.Administer(change):
                await holding.takedowns.change(change)
            case asked.Reconfigure(settings):
                self._reconfigure(settings)
                await holding.takedowns.load_policy()
            case asked.WithRepositories(identifier, prepare):
                await holding.takedowns.run(identifier, prepare)
            case asked.Compact():
                return await holding.expiry.give_back_room()

            case asked.EnqueueSync(identifier, delay):
                usual = self.wiring.settings.sync_delay
                hunts.enqueue(identifier, usual if delay is None else delay)
            case asked.HuntNow(identifier):
                hunts.hunt_now(identifier)
            case asked.SkipDelays():
                hunts.queue.skip_delays()
            case asked.RemoveFromQueue(identifier):
                return hunts.remove(identifier)
            case asked.GetQueueSize():
                return len(hunts.queue.hunts)
            case asked.GetQueue(limit):
                return hunts.queue.entries(limit)
            case asked.ListDomains():
                return hunts.domains()
            case asked.GetDomain(domain):
                return await hunts.domain_state(domain.lower())

            case Subscribe(subscription):
                still_open = (one for one in self._subscriptions if not one.closed)
                self._subscriptions = [*still_open, subscription]
            case asked.AwaitIdle():
                await hunts.queue.until_idle(self._is_holding_idle)
            case asked.AwaitOutcome(event_id):
                return await self._outcomes.wait_for(event_id)
            case asked.ClearAll():
                await holding.clear()
                hunts.clear()
            case told.Restore(saved):
                hunts.restore(saved.throttles)
                await holding.restore(saved)
            case told.Shutdown():
                self._stopping, self._hunting = True, False
                await hunts.close()
                await self.flows.until(holding.is_idle)
            case _:
                assert_never(request)
        return None

    def _reconfigure(self, settings: Settings) -> None:
        self._policy.settings._adopt(settings)
        self._policy.read_lists()
        for throttle in self.children.values():
            throttle.tell(Wake())

    def _is_holding_idle(self) -> bool:
        return not self._stopping and self.holding.is_idle()

    def close(self) -> None:
        for throttle in self.children.values():
            throttle.actor.stop(block=False)
        for subscription in self._subscriptions:
            subscription._end()

    def _send(self, message: object) -> None:
        if isinstance(message, Call):
            self._callee(message.request).tell(message)
        elif isinstance(message, Notice):
            self._outcomes.hear(message)
            for subscription in self._subscriptions:
                subscription._offer(message)
        elif isinstance(message, ToThrottle):
            self.children[message.domain].tell(message)
        elif isinstance(message, StartThrottle):
            self._start_throttle(message)
        elif isinstance(message, Cancel):
            self.wiring.interrupts.tell(message.cancel)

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
