"""What an operator watches: the health check, Prometheus metrics, and what leaves purgatory.

Labels have fixed values, but for a few repositories that are in trouble.
"""

import asyncio
import logging
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator, Sequence

from aiohttp import web
from msgspec import Struct
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from purgatorio.actors.system import System
from purgatorio.admin.status import WebhookStatus
from purgatorio.git.fetch.contract import FetchResult
from purgatorio.logs import label
from purgatorio.messages.notices import Dropped, FetchEnded, HuntEnded, Released
from purgatorio.messages.requests import CountRepositories, ListDamaged
from purgatorio.nostr import kinds
from purgatorio.peers.peer_status import PeerState, PeerStatus
from purgatorio.store.feed import DropReason
from purgatorio.web import questions
from purgatorio.web.clients import Traffic

log = logging.getLogger("purgatorio.server")

_MOST_NAMED = 100
_NO_STORE = {"Cache-Control": "no-store"}

_RELEASE_SECONDS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800)


class Monitoring:
    def __init__(
        self,
        system: System,
        peers: Callable[[], Sequence[PeerStatus]],
        webhooks: Callable[[], Sequence[WebhookStatus]],
        traffic: Traffic,
    ) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._system, self._peers, self._traffic = system, peers, traffic
        self._webhooks = webhooks
        # One each, so that a crowd on one route does not starve the other.
        self._for_metrics, self._for_health = questions.Pacer(), questions.Pacer()
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._release_seconds = Histogram(
            "purgatorio_release_seconds",
            "Time in purgatory of the events that were released.",
            buckets=_RELEASE_SECONDS,
            registry=registry,
        )
        self._served = self._counter("served_events", "Events that came to be served.")
        self._expired = self._counter("expired_events", "Held events whose git data never came.")
        self._fetched_bytes = self._counter("fetched_bytes", "Bytes fetched from other hosts.")
        results = (result for result in FetchResult if result is not FetchResult.SKIPPED)
        self._fetches = self._counter("fetches", "Fetches that have ended.", *results)
        self._hunts = self._counter("hunts", "Hunts that have ended.", "complete", "incomplete")

    async def healthz(self, request: web.Request) -> web.Response:
        try:
            await self._for_health.get(asyncio.to_thread, self._system.vitals)
        except questions.NO_ANSWER as error:
            return self._failing(error)
        return web.Response(text="ok\n", headers=_NO_STORE)

    async def metrics(self, request: web.Request) -> web.Response:
        try:
            of_engine = await self._for_metrics.get(_of_engine, self._system)
        except questions.NO_ANSWER as error:
            return self._failing(error)
        families = [
            *of_engine,
            *_of_server(self._traffic),
            *_of_peers(self._peers(), may_name=not self._system.settings.private),
            *_of_webhooks(self._webhooks()),
            *self._registry.collect(),
        ]
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4, **_NO_STORE}
        return web.Response(body=generate_latest(_Families(families)), headers=headers)

    def note_releases(self, releases: Sequence[Released]) -> None:
        self._served.inc(len(releases))
        for release in releases:
            if release.waited is not None:
                self._release_seconds.observe(release.waited)
            if release.event.kind in kinds.GIT:
                log.info("released %s", label(release.event))

    def note_ends(self, notices: Sequence[Dropped | FetchEnded | HuntEnded]) -> None:
        for notice in notices:
            if isinstance(notice, FetchEnded):
                self._fetches.labels(notice.outcome.result).inc()
                self._fetched_bytes.inc(notice.received)
            elif isinstance(notice, HuntEnded):
                self._hunts.labels("complete" if notice.complete else "incomplete").inc()
            elif notice.event.kind in kinds.GIT and notice.reason is DropReason.EXPIRED:
                self._expired.inc()
                log.info("gave up waiting for %s", label(notice.event))

    def _failing(self, error: Exception) -> web.Response:
        # What an actor died of may name a repository.
        reason = "" if self._system.settings.private else str(error)
        text = f"{reason or 'the actors do not answer'}\n"
        return web.Response(status=503, text=text, headers=_NO_STORE)

    def _counter(self, name: str, text: str, *outcomes: str) -> Counter:
        labels = ["outcome"] if outcomes else []
        counter = Counter(f"purgatorio_{name}", text, labels, registry=self._registry)
        for outcome in outcomes:
            counter.labels(outcome)  # At zero from the start, so that rates see the first one.
        return counter


class _Families(Struct, frozen=True):
    """`generate_latest` takes a collector, not a list."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


async def _of_engine(system: System) -> list[Metric]:
    inboxes = Tally({"throttle": 0, "timer": 0})  # There is no timer, but its series is public.
    for actor in await asyncio.to_thread(system.vitals):
        inboxes[actor.name.removesuffix("Actor").lower()] += actor.inbox
    repositories = await system.ask_async(CountRepositories())
    free_bytes = await asyncio.to_thread(system.data.free_bytes)
    damaged = await system.ask_async(ListDamaged(_MOST_NAMED))
    named = [] if system.settings.private else [(str(repo), 1) for repo in damaged]
    work = await questions.workload(system)
    held = work.held
    by_kind = {
        "announcement": held.announcements,
        "state": held.states,
        "pull_request": held.pull_requests,
    }
    return [
        _gauges("repositories", "Hosted repositories.", "status", repositories.items()),
        _gauge("damaged_repositories", "Those that lack signed objects.", len(damaged)),
        _gauges("repository_damaged", "It lacks signed objects.", "repository", named),
        _gauges("held_events", "Events in purgatory.", "kind", by_kind.items()),
        _gauge("held_bytes", "Size of the events in purgatory.", held.bytes),
        _gauge("oldest_held_seconds", "Age of the oldest held event.", held.oldest_age),
        _gauge("placeholders", "Pushes that wait for their pull request.", held.placeholders),
        _gauge("parked_events", "Events that wait for one that they refer to.", held.parked),
        _gauge("sync_queue", "Identifiers in the sync queue.", work.queued),
        _gauge("domains", "Domains fetched from lately, or about to be.", len(work.domains)),
        _gauge("disk_free_bytes", "Free space under the data directory.", free_bytes),
        _gauges("inbox_depth", "Messages that wait for an actor.", "actor", inboxes.items()),
    ]


def _of_server(traffic: Traffic) -> Iterator[Metric]:
    yield _gauge("connections", "Open WebSocket connections.", len(traffic.connections))
    yield _gauge("subscriptions", "Open subscriptions.", len(traffic.subscriptions))
    yield _gauge("git_processes", "Clones and pushes under way.", len(traffic.git_processes))

    events = CounterMetricFamily(
        "purgatorio_client_events", "Events that clients sent.", labels=["outcome"]
    )
    for outcome, count in traffic.events.items():
        events.add_metric([outcome], count)
    yield events
    requests = CounterMetricFamily(
        "purgatorio_git_requests", "Git requests that have ended.", labels=["service", "outcome"]
    )
    for labels, count in traffic.git_requests.items():
        requests.add_metric(labels, count)
    yield requests


def _of_peers(peers: Sequence[PeerStatus], may_name: bool) -> Iterator[Metric]:
    states = ((state, sum(peer.state is state for peer in peers)) for state in PeerState)
    yield _gauges("peers", "Relays that are followed.", "state", states)
    behind = sorted({repo for peer in peers for repo in peer.behind})
    yield _gauge("behind_repositories", "Those of which a peer has a newer state.", len(behind))
    named = [(repo, 1) for repo in behind[:_MOST_NAMED] if may_name]
    yield _gauges("repository_behind", "A peer has a newer state of it.", "repository", named)


def _of_webhooks(webhooks: Sequence[WebhookStatus]) -> Iterator[Metric]:
    failing = sum(hook.failures > 0 for hook in webhooks)
    states = {"ok": len(webhooks) - failing, "failing": failing}
    yield _gauges("webhooks", "Receivers of the change feed.", "state", states.items())
    behind = max((hook.behind for hook in webhooks), default=0)
    yield _gauge("webhook_backlog", "Entries that the slowest of them has yet to take.", behind)


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"purgatorio_{name}", text, value)


def _gauges(name: str, text: str, label: str, values: Iterable[tuple[str, int]]) -> Metric:
    family = GaugeMetricFamily(f"purgatorio_{name}", text, labels=[label])
    for key, value in values:
        family.add_metric([key], value)
    return family
