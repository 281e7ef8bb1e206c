"""What the pages and the metrics ask the engine. Every question goes through a `Pacer`."""

import asyncio
from dataclasses import dataclass

from purgatorio.actors.system import System
from purgatorio.messages.reports import (
    DomainState,
    Explanation,
    HeldCount,
    RepositoryInfo,
    RepoStatus,
    Vitals,
)
from purgatorio.messages.requests import (
    CountHeld,
    Explain,
    GetDomain,
    GetQueueSize,
    GetRepositories,
    ListDomains,
)
from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.policy import Policy

MAX_DOMAINS_ASKED = 256
MAX_DOMAINS_SHOWN = 12
MAX_HELD_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Workload:
    held: HeldCount
    queued: int
    domains: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Hosted:
    info: RepositoryInfo
    held: tuple[Explanation, ...]
    more_held: bool
    published_urls: frozenset[str]
    """The clone URLs that served announcements give."""


async def catalogue(system: System) -> list[RepositoryInfo]:
    """The served repositories, the latest change first."""
    known = await system.ask_async(GetRepositories())
    return await asyncio.to_thread(_listed, known, system.policy)


def _listed(known: tuple[RepositoryInfo, ...], policy: Policy) -> list[RepositoryInfo]:
    served = (info for info in known if info.hosted and info.status is RepoStatus.SERVED)
    # The engine keeps what was hosted before it was denied.
    allowed = (info for info in served if not policy.denies(info.address))
    return sorted(allowed, key=lambda info: (-changed_at(info), info.announcement.event.id))


def changed_at(info: RepositoryInfo) -> int:
    return max(info.announcement.event.created_at, info.state.event.created_at if info.state else 0)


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
    held = await system.ask_async(Explain(repo.identifier, MAX_HELD_SHOWN + 1, repo))
    served = (
        one.announcement
        for one in siblings
        if one.status is RepoStatus.SERVED and one.address.owner in info.maintainers
    )
    urls = frozenset(str(url) for announcement in served for url in announcement.clone_urls)
    return Hosted(info, held[:MAX_HELD_SHOWN], len(held) > MAX_HELD_SHOWN, urls)


async def vitals(system: System) -> list[Vitals]:
    """Raises `TimeoutError`, naming the actor that is silent."""
    return await asyncio.to_thread(system.vitals)
