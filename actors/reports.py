"""Answers to questions about what is held and hosted."""

import math
import sys
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import assert_never

from purgatorio.actors.between import Fetching, Want
from purgatorio.actors.clock import later
from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.holding import Holding
from purgatorio.actors.holding.wanted import announcements_for, fetched_into, wants_of
from purgatorio.git.fetch.contract import FetchResult
from purgatorio.messages import requests as asked
from purgatorio.messages.gauges import HeldCount
from purgatorio.messages.reports import Activity, Explanation, RepositoryInfo, SourceReport
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement, skipped_urls
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.pull_request import repositories_named
from purgatorio.settings import Settings
from purgatorio.store import overview
from purgatorio.store.changes import Attempt, Hold

MAX_SOURCES_SHOWN = 64
_PAGE = 200


class Reports:
    def __init__(
        self, flows: Flows, holding: Holding, fetching: Fetching, settings: Settings
    ) -> None:
        self._flows = flows
        self._rounds = holding.rounds
        self._parking = holding.intake.parking
        self._fetching = fetching
        self._settings = settings

    async def answer(self, request: asked.ForReports) -> object:
        match request:
            case asked.HasPendingEvents(identifier):
                return await self._flows.read(overview.has_pending, identifier)
            case asked.CountHeld():
                return await self.count_held()
            case asked.Explain(target, limit, repo):
                return await self.explain(target, limit, repo)
            case asked.GetRepositories(identifier):
                return await self.repositories(identifier)
            case asked.CountRepositories():
                return await self._flows.read(overview.count_repositories)
            case asked.ListDamaged(limit):
                return await self._flows.read(overview.incomplete, limit)
            case _:
                assert_never(request)

    async def count_held(self) -> HeldCount:
        oldest = await self._flows.read(overview.first_arrival)
        occupancy = self._rounds.occupancy
        awake = occupancy.awake_by_kind
        return HeldCount(
            announcements=awake[kinds.ANNOUNCEMENT],
            states=awake[kinds.STATE],
            pull_requests=sum(awake[kind] for kind in kinds.PULL_REQUESTS),
            placeholders=occupancy.placeholders,
            parked=len(self._parking),
            bytes=occupancy.bytes,
            oldest_age=0.0 if oldest is None else later(self._flows.now, -oldest),
        )

    async def repositories(self, identifier: str | None) -> tuple[RepositoryInfo, ...]:
        names = await self._flows.read(overview.announced) if identifier is None else [identifier]
        found: list[RepositoryInfo] = []
        for start in range(0, len(names), _PAGE):
            for family in (await self._rounds.load(names[start : start + _PAGE])).values():
                found += (_info(family, owner) for owner in family.announcements)
        return tuple(found)

    async def explain(
        self, target: str | None, limit: int | None, repo: RepoAddress | None
    ) -> tuple[Explanation, ...]:
        """The parked ones come last. They concern no repository yet."""
        name = repo.identifier if repo and target is None else target
        held = await self._flows.read(overview.held_ids, name, None if repo else limit)
        found: list[Explanation] = []
        while len(found) != limit and (page := dict(islice(held.items(), _PAGE))):
            identifiers = set(page.values())
            attempts = await self._flows.read(overview.attempts, identifiers)
            families = await self._rounds.load(sorted(identifiers))
            wants = cache(partial(wants_of, domains=self._settings.domains))
            for event_id in page:
                family = families[held.pop(event_id)]
                hold = family.holds.get(event_id)
                concerns = hold and (repo is None or repo in family.concerned(hold.subject))
                if hold and concerns and len(found) != limit:
                    found.append(self._explain(family, hold, wants(family), attempts))
        if repo is None:
            room = None if limit is None else min(int(limit), sys.maxsize) - len(found)
            found += islice(self._explain_parked(target), room)
        return tuple(found)

    def _explain_parked(self, target: str | None) -> Iterator[Explanation]:
        for one in self._parking:
            event = one.submission.event
            named = (repo.identifier for repo in repositories_named(event))
            identifier = identifier_of(event) or next(named, "")
            if target in (None, event.id, identifier):
                yield Explanation(
                    event.id,
                    event.kind,
                    event.pubkey,
                    identifier,
                    repositories=(),
                    origin=Origin(one.submission.origin),
                    age=later(self._flows.now, -one.since),
                    missing=(),
                    sources=(),
                    hunting=False,
                    next_try_in=None,
                    expires_in=math.inf,
                    parked=True,
                    awaits=one.awaits,
                )

    def _explain(
        self, family: Family, hold: Hold, wants: list[Want], attempts: overview.Attempts
    ) -> Explanation:
        subject, event, identifier = hold.subject, hold.event, family.identifier
        causes = (
            family.held_states_for(event.pubkey) if isinstance(subject, Announcement) else [subject]
        )
        missing = (oid for cause in causes for oid in family.holds[cause.event.id].missing)
        repos = dict.fromkeys(repo for cause in causes for repo in fetched_into(family, cause))
        own = (want for want in wants if want.repo in repos)
        urls = dict.fromkeys(u for w in own for u in (*w.trusted, *w.others[:MAX_SOURCES_SHOWN]))
        sources = [
            SourceReport(
                str(url),
                url.host,
                self._fetching.activity(identifier, url),
                attempts.get((identifier, str(url))),
            )
            for url in islice(urls, MAX_SOURCES_SHOWN)
        ]
        events = (*causes, *(one for repo in repos for one in announcements_for(family, repo)))
        unusable = (pair for one in events for pair in skipped_urls(one.event))
        skipped = [
            Attempt(identifier, text, FetchResult.SKIPPED, why, self._flows.wall)
            for text, why in dict(islice(unusable, MAX_SOURCES_SHOWN)).items()
        ]
        entry = self._fetching.entry(identifier)
        return Explanation(
            event.id,
            event.kind,
            event.pubkey,
            identifier,
            tuple(family.concerned(subject)),
            hold.origin,
            age=later(self._flows.now, -hold.arrived),
            missing=tuple(dict.fromkeys(missing)),
            sources=tuple(sources),
            hunting=entry is not None and entry.hunting,
            next_try_in=entry.due_in if entry else None,
            expires_in=max(0.0, later(hold.expires, -self._flows.now)),
            skipped=tuple(SourceReport(one.url, "", Activity.IDLE, one) for one in skipped),
        )


def _info(family: Family, owner: Pubkey) -> RepositoryInfo:
    return RepositoryInfo(
        family.announcements[owner],
        family.status(owner),
        family.host(owner).hosting,
        family.maintainers(owner),
        family.current_state(owner),
        family.host(owner).since,
        family.host(owner).repo in family.incomplete,
    )
