"""What the pages and the metrics ask the engine, paced so that visitors cannot keep it busy."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from itertools import chain, islice
from typing import Any, TypeVar

from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.errors import Stopped
from purgatorio.messages.gauges import DomainState, HeldCount
from purgatorio.messages.reports import Explanation, RepositoryInfo, RepoStatus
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
from purgatorio.store.lookups import held_by
from purgatorio.web.clients import Busy

T = TypeVar("T")

MAX_QUESTIONS = 256
ANSWER_SECONDS = 10.0

# Multiples of the time that an answer took, each with its ceiling in seconds.
_REST, _LONGEST_REST = 3, 1.0
_REUSE, _LONGEST_REUSE = 20, 10.0

MAX_DOMAINS_ASKED = 256
MAX_DOMAINS_SHOWN = 12
MAX_OWN_SHOWN = 6
MAX_HELD_SHOWN = 20


NO_ANSWER = (Busy, Stopped, TimeoutError)


class Pacer:
    """Asks one question at a time, rests after each, and shares the answer for a while.

    Rest and reuse grow with the time that the answer took, so a small or idle server is
    always up to date, and a large or busy one is left alone.
    """

    def __init__(self) -> None:
        self._answers: dict[Hashable, asyncio.Task[Any]] = {}
        self._turn = asyncio.Lock()
        self._era = 0

    async def get(self, question: Callable[..., Awaitable[T]], *arguments: Hashable) -> T:
        """Raises `Busy`, `TimeoutError` or what `question` raised."""
        key = (self._era, question, arguments)
        if key not in self._answers:
            if len(self._answers) >= MAX_QUESTIONS:
                raise Busy("too many requests are waiting")
            self._answers[key] = asyncio.create_task(self._ask(key, question, arguments))
            # Marks a failure as seen, in case every visitor has left by then.
            self._answers[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        # A visitor who hangs up must not free the turn: the question is in an inbox already.
        answer: T = await asyncio.shield(self._answers[key])
        return answer

    def forget(self) -> None:
        """Whoever asks from now on shares no earlier answer, not even one still on its way."""
        self._era += 1

    async def _ask(
        self, key: Hashable, question: Callable[..., Awaitable[T]], arguments: tuple[Hashable, ...]
    ) -> T:
        loop, reuse = asyncio.get_running_loop(), 0.0
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._turn.acquire()
                began = loop.time()
                try:
                    answer = await question(*arguments)
                finally:
                    took = loop.time() - began
                    loop.call_later(min(took * _REST, _LONGEST_REST), self._turn.release)
            reuse = min(took * _REUSE, _LONGEST_REUSE)
            return answer
        finally:
            loop.call_later(reuse, self._answers.pop, key)


class Workload(Struct, frozen=True):
    held: HeldCount
    queued: int
    domains: tuple[str, ...]


class Hosted(Struct, frozen=True):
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
    """The keys that have one of these roles now."""
    keys = set()
    for letter in letters:
        for key, *times in filter(None, islice(announcement.named(letter), MAX_NAMED_KEYS)):
            # The times are starts and ends in turn, so an odd number means that it has not ended.
            if not times or len(times) % 2 == 1:
                keys.add(key)
    return keys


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
