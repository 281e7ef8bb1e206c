"""Gathers a `Status`. That is defined apart, so that showing it takes no engine."""

from collections import Counter
from collections.abc import Sequence
from concurrent import futures
from typing import TypeVar

from purgatorio.actors.system import ASK_SECONDS, System
from purgatorio.admin.bans import log
from purgatorio.admin.explain.status import OldestEvent, OtherDomain, Status
from purgatorio.admin.purge_notes import unfinished_purges
from purgatorio.admin.webhooks.status import WebhookStatus
from purgatorio.messages.gauges import ActorState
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
from purgatorio.store.inspection import announcements_not_listing

R = TypeVar("R")

ROWS = 20

_GLANCE_SECONDS = 1.0


def status(
    system: System,
    running: bool,
    peers: Sequence[PeerStatus] = (),
    webhooks: Sequence[WebhookStatus] = (),
) -> Status:
    actors = system.actors() if running else []  # Before our own questions fill the inboxes.
    try:
        explained = _answer(system, system.ask_later(Explain(limit=ROWS)))
        names = _answer(system, system.ask_later(ListDomains()))
        domains = [system.ask_later(GetDomain(name)) for name in names]
        return Status(
            running,
            _answer(system, system.ask_later(CountHeld())),
            [
                OldestEvent(one.id, one.kind, one.identifier, one.age, one.expires_in)
                for one in explained
                if not one.parked
            ],
            _answer(system, system.ask_later(GetQueueSize())),
            _answer(system, system.ask_later(GetQueue(ROWS))),
            [_answer(system, answer) for answer in domains],
            list(peers),
            other_domain=other_domain(system) if running and system.settings.domain else None,
            damaged=list(map(str, _answer(system, system.ask_later(ListDamaged(ROWS))))),
            webhooks=list(webhooks),
            actors=actors,
            purges=list(unfinished_purges(system.settings.data)),
        )
    except TimeoutError:
        actors = system.actors()
        return Status(running, None, [], 0, (), [], list(peers), [], list(webhooks), actors=actors)


def _answer(system: System, answer: "futures.Future[R]") -> R:
    """Raises `TimeoutError` as soon as an actor is stuck that may stand in the answer's way."""
    for _ in range(round(ASK_SECONDS / _GLANCE_SECONDS)):
        futures.wait([answer], _GLANCE_SECONDS)
        if answer.done() or any(map(_is_in_the_way, system.actors())):
            break
    return answer.result(0)


def _is_in_the_way(actor: ActorState) -> bool:
    return actor.stuck and actor.name.startswith(("PurgatoryActor", "StoreActor", "ThrottleActor"))


def other_domain(system: System) -> OtherDomain | None:
    with system.reading() as database:
        strays = announcements_not_listing(database, system.settings.domains)
    hosts = Counter(host for announcement in strays for host in announcement.listed_hosts)
    return OtherDomain(len(strays), hosts.most_common(1)[0][0]) if hosts else None


def warn_of_other_domains(system: System) -> None:
    if other := other_domain(system):
        log.warning("%s", other)
