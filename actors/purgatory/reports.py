"""Answers to questions about what is held and hosted."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice

from purgatorio.actors.clock import later
from purgatorio.actors.purgatory.context import Context
from purgatorio.actors.purgatory.family import Family, Listing
from purgatorio.actors.purgatory.hunt import Hunt
from purgatorio.actors.purgatory.hunts import Hunts
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.actors.purgatory.wanted import Lane, lanes_of_author, lanes_of_request, wanted_by
from purgatorio.messages.reports import (
    Activity,
    Explanation,
    HeldCount,
    QueueEntry,
    RepositoryInfo,
    RepoStatus,
    SourceReport,
)
from purgatorio.nip34.address import RepoAddress
from purgatorio.nostr import kinds
from purgatorio.nostr.event import EventId
from purgatorio.urls import Url

MAX_SOURCES_SHOWN = 64


class Reports:
    def __init__(self, context: Context, ledger: Ledger, hunts: Hunts) -> None:
        self._context = context
        self._ledger = ledger
        self._hunts = hunts

    def has_pending(self, identifier: str) -> bool:
        family = self._ledger.families.get(identifier)
        return bool(family and family.missing) or identifier in self._ledger.also_named

    def count_held(self, parked: int) -> HeldCount:
        ledger = self._ledger
        oldest = next(iter(ledger.held.values()), None)
        return HeldCount(
            announcements=ledger.held_kinds[kinds.ANNOUNCEMENT],
            states=ledger.held_kinds[kinds.STATE],
            pull_requests=sum(ledger.held_kinds[kind] for kind in kinds.PULL_REQUESTS),
            placeholders=ledger.placeholder_count,
            parked=parked,
            bytes=ledger.held_bytes,
            oldest_age=-self._until(oldest.arrived) if oldest else 0.0,
        )

    def queue(self, limit: int | None) -> tuple[QueueEntry, ...]:
        hunts = self._hunts.queue.values()
        count = len(hunts) if limit is None else limit
        soonest = heapq.nsmallest(count, hunts, key=lambda hunt: hunt.due or 0.0)
        return tuple(
            QueueEntry(h.identifier, self._due_in(h), h.retries, h.running) for h in soonest
        )

    def repositories(self, identifier: str | None) -> tuple[RepositoryInfo, ...]:
        families = self._ledger.families
        chosen = (
            families.values() if identifier is None else filter(None, [families.get(identifier)])
        )
        return tuple(_info(family, one) for family in chosen for one in family.listings.values())

    def explain(
        self, target: str | None, limit: int | None, repo: RepoAddress | None
    ) -> tuple[Explanation, ...]:
        ledger = self._ledger
        ids: Iterable[EventId] = ledger.held
        if target in ledger.held:
            ids = [target]
        elif target is not None:
            holds = ledger.families[target].holds if target in ledger.families else {}
            ids = sorted(
                (id for id in holds if id in ledger.held), key=lambda id: holds[id].arrived
            )
        if repo is not None:
            ids = (
                id for id in ids if repo in ledger.families[ledger.identifier_of[id]].concerned(id)
            )
        lanes: dict[str, dict[RepoAddress, Lane]] = {}
        found = []
        for event_id in islice(ids, limit):
            family = ledger.families[ledger.identifier_of[event_id]]
            if family.identifier not in lanes:
                wanted = wanted_by(family, self._context.settings.domain)
                lanes[family.identifier] = {lane.repo: lane for lane in wanted.lanes}
            found.append(self._explain(family, event_id, lanes[family.identifier]))
        return tuple(found)

    def _explain(
        self, family: Family, event_id: EventId, lanes: dict[RepoAddress, Lane]
    ) -> Explanation:
        hold, hunt = family.holds[event_id], self._hunts.queue.get(family.identifier)
        event = hold.event
        missing = family.missing.get(event_id, ())
        if event_id in family.pull_requests:
            repos = lanes_of_request(family, family.pull_requests[event_id])
        elif event_id in family.held_states:
            repos = lanes_of_author(family, event.pubkey)
        else:
            states = [state.event for state in family.held_states_for(event.pubkey)]
            missing = tuple(dict.fromkeys(oid for s in states for oid in family.missing[s.id]))
            repos = [repo for state in states for repo in lanes_of_author(family, state.pubkey)]
        own = [lanes[repo] for repo in dict.fromkeys(repos) if repo in lanes]
        return Explanation(
            event_id,
            event.kind,
            event.pubkey,
            family.identifier,
            tuple(family.concerned(event_id)),
            hold.origin,
            age=-self._until(hold.arrived),
            missing=missing,
            sources=tuple(self._sources(family.identifier, own, hunt)),
            hunting=hunt is not None and hunt.running,
            next_try_in=self._due_in(hunt) if hunt else None,
            expires_in=max(0.0, self._until(hold.expires)),
        )

    def _sources(
        self, identifier: str, lanes: list[Lane], hunt: Hunt | None
    ) -> Iterator[SourceReport]:
        attempts = self._hunts.attempts.of(identifier)
        urls = (url for lane in lanes for url in (*lane.trusted, *lane.others[:MAX_SOURCES_SHOWN]))
        for url in islice(dict.fromkeys(urls), MAX_SOURCES_SHOWN):
            yield SourceReport(
                str(url), url.host, self._activity(url, hunt), attempts.get(str(url))
            )

    def _activity(self, url: Url, hunt: Hunt | None) -> Activity:
        if hunt and any(flight.source.url == url for flight in hunt.flights):
            return Activity.FETCHING
        if hunt and url.host in hunt.places:
            return Activity.QUEUED
        return Activity.BACKED_OFF if self._hunts.health.is_backed_off(url) else Activity.IDLE

    def _due_in(self, hunt: Hunt) -> float | None:
        return None if hunt.due is None else max(0.0, self._until(hunt.due))

    def _until(self, moment: float) -> float:
        return later(moment, -self._context.now)


def _info(family: Family, listing: Listing) -> RepositoryInfo:
    status = RepoStatus.SERVED if family.is_served(listing) else RepoStatus.HELD
    return RepositoryInfo(
        listing.announcement,
        RepoStatus.DORMANT if family.is_dormant(listing) else status,
        listing.hosting,
        family.maintainers(listing.repo.owner),
        family.current_state(listing.repo.owner),
    )
