"""The `PurgatoryActor`: it holds events, and has their objects fetched."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, assert_never

from purgatorio.actors.base import Actor, Dismiss, Ref, settle
from purgatorio.actors.fetching.hunts import Hunts
from purgatorio.actors.flows import Flows, log
from purgatorio.actors.holding.holding import Holding
from purgatorio.actors.subscription import Subscription
from purgatorio.actors.throttle import ThrottleActor
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Stopped
from purgatorio.messages import purgatory as told
from purgatorio.messages import requests as asked
from purgatorio.messages.base import Call, Done, Wake
from purgatorio.messages.notices import Notice
from purgatorio.messages.packer import CopyObjects, PackRequest
from purgatorio.messages.repository import RepositoryRequest
from purgatorio.messages.throttle import StartThrottle, ThrottleMessage, ToThrottle
from purgatorio.nip34.policy import Origin, Policy


@dataclass(frozen=True, slots=True)
class Answer:
    reply: "Future[Any]"
    value: object


@dataclass(frozen=True, slots=True)
class Subscribe:
    subscription: Subscription[Any]


class Purgatory:
    """The actor without its thread: handed a message and the time, it returns what to send."""

    def __init__(self, policy: Policy, hunting: bool) -> None:
        self.flows = flows = Flows()
        self.hunts = Hunts(flows, policy.settings, lambda name: self.holding.look(name))
        self.holding: Holding = Holding(flows, policy, self.hunts, repacking=hunting)
        self._sync_delay = policy.settings.sync_delay
        self._hunting = hunting
        self._stopping = False

    def handle(self, message: told.PurgatoryMessage, now: float, wall: float) -> list[object]:
        flows = self.flows
        flows.now, flows.wall = now, wall
        flows.start(self._hear(message))
        flows.run(with_alarms=self._hunting)
        outbox = flows.outbox.copy()
        flows.outbox.clear()
        return outbox

    def next_due(self) -> float | None:
        return self.flows.next_alarm() if self._hunting else None

    async def _hear(self, message: told.PurgatoryMessage) -> None:
        match message:
            case told.Asked(request, None):
                await self._do(request)
            case told.Asked(request, reply) if reply:
                try:
                    value = await self._do(request)
                except Exception as error:
                    if not isinstance(error, PurgatorioError):
                        log.exception("purgatory failed to handle %s", type(request).__name__)
                    value = error
                self.flows.send(Answer(reply, value))
            case Done():
                self.flows.done(message)
            case told.Committed(results):
                for done in results:
                    self.flows.done(done)
            case _ if isinstance(message, told.FetchNews):
                self.hunts.hear(message)

    async def _do(self, request: asked.PublicRequest | told.Restore | told.Shutdown) -> object:
        if self._stopping:
            raise Stopped("the system is stopping")
        holding, hunts = self.holding, self.hunts
        match request:
            case asked.SubmitEvent(event, origin, authenticated):
                return await holding.intake.submit(event, Origin(origin), authenticated)
            case asked.HoldEvent(event, delay):
                return await holding.intake.submit(event, Origin.EMBEDDER, delay=delay)
            case asked.HoldPlaceholder(repo, event_id, oid):
                await holding.pushes.hold_placeholder(repo, event_id, oid)
            case asked.BeginPush():
                return await holding.pushes.begin(request)
            case asked.FinishPush(permit, quarantine):
                await holding.pushes.finish(permit, quarantine)
            case asked.AbortPush(permit):
                holding.pushes.abort(permit)
            case asked.HasPendingEvents(identifier):
                return await holding.reports.has_pending(identifier)
            case asked.CountHeld():
                return await holding.reports.count_held(len(holding.intake.parking))
            case asked.Explain(target, limit, repo):
                return await holding.reports.explain(target, limit, repo)
            case asked.GetRepositories(identifier):
                return await holding.reports.repositories(identifier)
            case asked.CountRepositories():
                return await holding.reports.count_repositories()
            case asked.ServeStateless():
                await holding.serve_stateless()
            case asked.Realign(identifier, salvaged):
                await holding.realign(identifier, salvaged)
            case asked.RunUpkeep():
                await holding.upkeep.sweep()

            case asked.EnqueueSync(identifier, delay):
                hunts.enqueue(identifier, self._sync_delay if delay is None else delay)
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

            case asked.AwaitIdle():
                await self.flows.until(self._is_idle)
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

    def _is_idle(self) -> bool:
        return not self._stopping and self.holding.is_idle() and self.hunts.all_heard()


class PurgatoryActor(Actor[told.PurgatoryMessage | Subscribe]):
    """Delivers what `Purgatory` decides. It does no I/O, and runs nobody else's code."""

    def __init__(self, policy: Policy, hunting: bool) -> None:
        super().__init__()
        self._purgatory = Purgatory(policy, hunting)
        self._throttles: dict[str, Ref[ThrottleMessage]] = {}
        self._subscriptions: list[Subscription[Any]] = []
        self._unanswered: set[Future[Any]] = set()

    def handle(self, message: told.PurgatoryMessage | Subscribe) -> None:
        if isinstance(message, Subscribe):
            self._subscriptions = [one for one in self._subscriptions if not one.closed]
            self._subscriptions.append(message.subscription)
            return
        if isinstance(message, told.Asked) and message.reply:
            self._unanswered.add(message.reply)
        elif isinstance(message, told.Retired):
            del self._throttles[message.domain]
        now = self.wiring.clock.now()
        try:
            self._deliver(self._purgatory.handle(message, now, self.wiring.clock.wall()))
        except Exception:
            log.exception("purgatory's decisions cannot be delivered, so it cannot go on")
            self.stop()
        self.wake_at(self._purgatory.next_due(), now)

    def children(self) -> tuple[Ref[Any], ...]:
        return tuple(self._throttles.values())

    def turn_away(self, message: object) -> None:
        if isinstance(message, told.Asked) and message.reply:
            self._unanswered.add(message.reply)
        elif isinstance(message, Subscribe):
            message.subscription.close()
        super().turn_away(message)

    def close(self) -> None:
        for throttle in self._throttles.values():
            throttle.deliver(Dismiss(Future()))
        for reply in self._unanswered:
            settle(reply, Stopped("the system has stopped"))
        for subscription in self._subscriptions:
            subscription.close()

    def _deliver(self, outbox: list[object]) -> None:
        notices, answers = [], []
        for message in outbox:
            if isinstance(message, Call):
                self._callee(message.request).tell(message)
            elif isinstance(message, Answer):
                answers.append(message)
            elif isinstance(message, Notice):
                notices.append(message)
            elif isinstance(message, ToThrottle):
                self._throttles[message.domain].tell(message)
            elif isinstance(message, StartThrottle):
                throttle = ThrottleActor.start(self.wiring, message.domain, message.memory)
                self._throttles[message.domain] = Ref(throttle)
                self._throttles[message.domain].tell(Wake())  # Its memory may hold a queue.
            elif isinstance(message, Cancel):
                self.wiring.interrupts.submit(message.cancel)
        # Whoever has an answer can rely on subscribers having been told.
        for subscription in self._subscriptions if notices else ():
            subscription._offer(notices)
        for answer in answers:
            self._unanswered.discard(answer.reply)
            settle(answer.reply, answer.value)

    def _callee(self, request: object) -> Ref[Any]:
        if isinstance(request, RepositoryRequest):
            return self.wiring.repository(request.identifier)
        if isinstance(request, PackRequest):
            return self.wiring.copier if isinstance(request, CopyObjects) else self.wiring.packer
        return self.wiring.store
