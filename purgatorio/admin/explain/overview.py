"""Asking the engine for its `Status`."""

from collections.abc import Sequence

from purgatorio.actors.system import System
from purgatorio.admin.domains import other_domain
from purgatorio.admin.explain.status import Status, Waiting
from purgatorio.admin.webhooks.status import WebhookStatus
from purgatorio.messages.requests import (
    CountHeld,
    Explain,
    GetDomain,
    GetQueue,
    GetQueueSize,
    ListDamaged,
    ListDomains,
)
from purgatorio.peers.status import PeerStatus

ROWS = 20

_ANSWER_SECONDS = 60.0


def status(
    system: System,
    running: bool,
    peers: Sequence[PeerStatus],
    webhooks: Sequence[WebhookStatus] = (),
) -> Status:
    oldest = [one for one in system.ask(Explain(limit=ROWS)) if not one.parked]
    domains = [system.ask_later(GetDomain(name)) for name in system.ask(ListDomains())]
    return Status(
        running,
        system.ask(CountHeld()),
        [Waiting(one.id, one.kind, one.identifier, one.age, one.expires_in) for one in oldest],
        system.ask(GetQueueSize()),
        system.ask(GetQueue(ROWS)),
        [answer.result(_ANSWER_SECONDS) for answer in domains],
        list(peers),
        other_domain=other_domain(system) if running and system.settings.domain else None,
        damaged=list(map(str, system.ask(ListDamaged(ROWS)))),
        webhooks=list(webhooks),
    )
