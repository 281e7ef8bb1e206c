"""What the pages and the metrics ask the engine. Every question goes through a `Pacer`."""

import asyncio
from dataclasses import dataclass
from itertools import chain, islice

from purgatorio.actors.system import System
from purgatorio.messages.gauges import DomainState, HeldCount
from purgatorio.messages.reports import Explanation, RepositoryInfo, RepoStatus, Vitals
from purgatorio.messages.requests import (
    CountHeld,
    Explain,
    GetDomain,
    GetQueueSize,
    GetRepositories,
    ListDomains,
)
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import MAX_NAMED_KEYS
from purgatorio.store.own_held import held_by

MAX_DOMAINS_ASKED = 256
MAX_DOMAINS_SHOWN = 12
MAX_OWN_SHOWN = 6
MAX_HELD_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Workload:
    held: HeldCount
    queued: int
    domains: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Hosted:
    info: RepositoryInfo
    moderators: frozenset[Pubkey]
    published_urls: frozenset[str]
    """The clone URLs that served announcements give."""


async def workload(system: System) -> Workload:
    return Workload(
        *await asyncio.gather(
            system.ask_async(CountHeld()),
            system.ask_async(GetQueueSize()),
            system.ask_async(ListDomains()),
        )
    )


async def throttles(system: System) -> tuple[Workload, list[DomainState]]:
    """The workload, and the domains that bear most of it."""
    work = await workload(system)
    asked = work.domains[:MAX_DOMAINS_ASKED]
    states = list(await asyncio.gather(*(system.ask_async(GetDomain(name)) for name in asked)))
    states.sort(key=lambda state: (state.queued, state.in_flight, state.window_used), reverse=True)
    return work, states[:MAX_DOMAINS_SHOWN]


async def hosted(system: System, repo: RepoAddress) -> Hosted | None:
    siblings = await system.ask_async(GetRepositories(repo.identifier))
    info = next((one for one in siblings if one.address == repo and one.hosted), None)
    if info is None:
        return None
    team = [
        one.announcement
        for one in siblings
        if one.status is RepoStatus.SERVED and one.address.owner in info.maintainers
    ]
    announcements = {one.address.owner: one.announcement.event for one in siblings}
    invited = {key for one in team for key in _holding("o", one.event)}
    moderators = _accepted(invited, info.maintainers, announcements)
    return Hosted(info, moderators, frozenset(str(url) for one in team for url in one.clone_urls))


def _accepted(
    invited: set[Pubkey], maintainers: frozenset[Pubkey], announcements: dict[Pubkey, Event]
) -> frozenset[Pubkey]:
    """As for ngit, a moderator's own announcement must take the role, and name a member."""
    willing = {
        key: _holding("Mmo", event) - {key}
        for key, event in announcements.items()
        if key in invited and key in _holding("o", event)
    }
    members = set(maintainers)
    while joining := {key for key, named in willing.items() if named & members} - members:
        members |= joining
    return frozenset(members - maintainers)


def _holding(letters: str, announcement: Event) -> set[Pubkey]:
    """After a role's key come the times at which it started and ended, in turn."""
    roles = (role for one in letters for role in islice(announcement.named(one), MAX_NAMED_KEYS))
    return {role[0] for role in roles if len(role) == 1 or (role and len(role) % 2 == 0)}


async def held_request(
    system: System, repo: RepoAddress, event_id: EventId
) -> tuple[Explanation, ...]:
    found = await system.ask_async(Explain(event_id, 1, repo))
    return tuple(one for one in found if one.kind in kinds.PULL_REQUESTS)


async def held(
    system: System, repo: RepoAddress, maintainers: frozenset[Pubkey]
) -> tuple[Explanation, ...]:
    """The maintainers' newest states and announcements, then the oldest pull requests."""

    def own_ids() -> list[EventId]:
        with system.reading() as database:
            return held_by(database, repo.identifier, maintainers | {repo.owner}, MAX_OWN_SHOWN)

    asked = [Explain(event_id, 1, repo) for event_id in await asyncio.to_thread(own_ids)]
    oldest = Explain(repo.identifier, MAX_OWN_SHOWN + MAX_HELD_SHOWN, repo)
    *own, others = await asyncio.gather(*map(system.ask_async, (*asked, oldest)))
    requests = [one for one in others if one.kind in kinds.PULL_REQUESTS]
    return (*chain.from_iterable(own), *requests[:MAX_HELD_SHOWN])


async def vitals(system: System) -> list[Vitals]:
    """Raises `TimeoutError`, naming the actor that is silent."""
    return await asyncio.to_thread(system.vitals)
