"""What the engine is doing. These fields are the keys of `status --json`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from purgatorio.actors.system import System
from purgatorio.admin.domains import OtherDomain, other_domain
from purgatorio.messages.reports import DomainState, HeldCount, QueueEntry
from purgatorio.messages.requests import (
    CountHeld,
    Explain,
    GetDomain,
    GetQueue,
    GetQueueSize,
    ListDamaged,
    ListDomains,
)
from purgatorio.nostr.event import EventId
from purgatorio.ops.webhooks.status import WebhookStatus
from purgatorio.sync.status import PeerStatus

ROWS = 20

_ANSWER_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Waiting:
    id: EventId
    kind: int
    identifier: str
    age: float
    expires_in: float


@dataclass(frozen=True, slots=True)
class Status:
    running: bool
    held: HeldCount
    oldest: list[Waiting]
    queue_size: int
    queue: tuple[QueueEntry, ...]
    domains: list[DomainState]
    peers: list[PeerStatus]
    damaged: list[str] = field(default_factory=list)
    webhooks: list[WebhookStatus] = field(default_factory=list)
    other_domain: OtherDomain | None = None


def status(
    system: System,
    running: bool,
    peers: Sequence[PeerStatus],
    webhooks: Sequence[WebhookStatus] = (),
) -> Status:
    oldest = system.ask(Explain(limit=ROWS))
    domains = [system.ask_later(GetDomain(name)) for name in system.ask(ListDomains())]
    return Status(
        running,
        system.ask(CountHeld()),
        [Waiting(one.id, one.kind, one.identifier, one.age, one.expires_in) for one in oldest],
        system.ask(GetQueueSize()),
        system.ask(GetQueue(ROWS)),
        [answer.result(_ANSWER_SECONDS) for answer in domains],
        list(peers),
        other_domain=other_domain(system) if running else None,
        damaged=list(map(str, system.ask(ListDamaged(ROWS)))),
        webhooks=list(webhooks),
    )
