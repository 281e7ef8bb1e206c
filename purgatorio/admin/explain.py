"""What the engine is doing, why an event waits, and what a repository used to be."""

import math
import shlex
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from purgatorio.actors.system import ASK_SECONDS, System
from purgatorio.admin.bans import bans_in, log, standing_of
from purgatorio.admin.held import HeldEvent, report_on
from purgatorio.admin.purge_notes import unfinished_purges
from purgatorio.admin.status import OldestEvent, OtherDomain, Status, WebhookStatus
from purgatorio.admin.targets import BadTarget, Target, resolve_target
from purgatorio.errors import PurgatorioError
from purgatorio.git.command import lines, run_git
from purgatorio.git.directory import WITHDRAWN, DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.git.salvage import unreadable
from purgatorio.git.scrub import commits_beyond
from purgatorio.messages.base import Request
from purgatorio.messages.gauges import ActorState
from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.messages.requests import (
    CountHeld,
    Explain,
    GetDomain,
    GetQueue,
    GetQueueSize,
    ListDamaged,
    ListDomains,
)
from purgatorio.nostr.bech32 import encode_npub
from purgatorio.nostr.event import EventId, Pubkey, is_hex32
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.bans import Ban, repositories_target
from purgatorio.nostr.nip34.state import Refs, State
from purgatorio.peers.peer_status import PeerStatus
from purgatorio.settings import DAY
from purgatorio.store.changes import Departure, Superseded
from purgatorio.store.inspection import announcements_not_listing, find_event
from purgatorio.store.lookups import held_events
from purgatorio.store.records import history as former_states
from purgatorio.store.records import is_served
from purgatorio.urls import tls_suffix

R = TypeVar("R")

ROWS = 20
MAX_HELD, MAX_DEPARTED = 100, 20

_GLANCE_SECONDS = 1.0


def status(
    system: System,
    running: bool,
    peers: Sequence[PeerStatus] = (),
    webhooks: Sequence[WebhookStatus] = (),
) -> Status:
    def ask(request: Request[R]) -> R:
        return _answer(system, system.ask_later(request))

    actors = system.actors() if running else []  # Before our own questions fill the inboxes.
    found = Status(running, peers=list(peers), webhooks=list(webhooks))
    try:
        held = (one for one in ask(Explain(limit=ROWS)) if not one.parked)
        domains = [system.ask_later(GetDomain(name)) for name in ask(ListDomains())]
        return replace(
            found,
            held=ask(CountHeld()),
            oldest=[msgspec.convert(one, OldestEvent, from_attributes=True) for one in held],
            queue_size=ask(GetQueueSize()),
            queue=ask(GetQueue(ROWS)),
            domains=[_answer(system, answer) for answer in domains],
            damaged=[str(repo) for repo in ask(ListDamaged(ROWS))],
            other_domain=other_domain(system) if running and system.settings.domain else None,
            purges=list(unfinished_purges(system.settings.data)),
            actors=actors,
        )
    except TimeoutError:
        return replace(found, actors=system.actors())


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


class Departed(Struct, frozen=True):
    id: EventId
    kind: int
    identifier: str | None
    expired: bool
    reason: str
    at: float
    revivable: bool


class Announced(Struct, frozen=True):
    repository: str
    status: RepoStatus
    hosted: bool
    state: EventId | None
    missing: list[Oid]
    """Objects of that served state which the repository lacks."""
    signer_has_left: bool


class Withdrawn(Struct, frozen=True):
    repository: str
    kept_until: float
    """At least."""


class Why(Struct, frozen=True):
    """All that is known about a target. These fields are the keys of `why --json`."""

    served: bool
    """Whether the target is the id of a served event."""
    repositories: list[Announced]
    held: list[HeldEvent]
    departed: list[Departed]
    truncated: bool
    author: str | None = None
    """The npub, if the target is a stored event."""
    bans: list[Ban] = []
    hidden: bool = False
    """Whether it is an event that is out of view."""
    withdrawn: list[Withdrawn] = []

    @property
    def is_empty(self) -> bool:
        is_gone = self.bans or self.hidden or self.withdrawn
        return not (self.author or self.repositories or self.held or self.departed or is_gone)


def why(system: System, running: bool, target: Target) -> Why:
    data, now, read_only = system.data, time.time(), system.settings.read_only
    held = target.held(system, MAX_HELD + 1)
    with system.reading() as database:
        served = is_served(database, target.name)
        departed = target.departed(system, database)
        event = find_event(database, target.name) if is_hex32(target.name) else None
        bodies = {one.id: one for one in held_events(database, [one.id for one in held])}
        standings = [standing_of(database, one) for one in _ban_targets(data, database, target)]
    return Why(
        served,
        [_announced(data, info) for info in target.repositories(system)],
        [report_on(one, bodies.get(one.id), now, running, read_only) for one in held[:MAX_HELD]],
        [_departed(gone) for gone in departed[:MAX_DEPARTED]],
        truncated=len(held) > MAX_HELD or len(departed) > MAX_DEPARTED,
        author=encode_npub(event.pubkey) if event else None,
        bans=list(dict.fromkeys(ban for one in standings for ban in one.bans)),
        hidden=any(one.hidden for one in standings),
        withdrawn=_withdrawn(system, target),
    )


def _withdrawn(system: System, target: Target) -> list[Withdrawn]:
    data, kept = system.data, system.settings.withdrawn_days * DAY
    repos = [target.repo] if target.repo else sorted(data.everywhere())
    return [
        Withdrawn(str(repo), data.withdrawn(repo).path.stat().st_mtime + kept)
        for repo in repos
        if repo.identifier == target.name and not (repo.contributor or repo in system.policy.bans)
        if data.withdrawn(repo).exists()
    ]


def _ban_targets(data: DataDirectory, database: sqlite3.Connection, target: Target) -> list[str]:
    """A bare identifier stands for each repository of that name that is out of view."""
    with suppress(BadTarget):
        return [target.wider or resolve_target(database, str(target.repo or target.name))]
    # One that was purged is known only by its ban, and one whose owner is banned only by its files.
    banned = (RepoAddress.from_coordinate(name) for name, _ in bans_in(database))
    set_aside = data.repositories_in(WITHDRAWN).values()
    repos = {repo for repo in (*banned, *set_aside) if repo and repo.identifier == target.name}
    return [repositories_target(None, target.name), *sorted(repo.coordinate for repo in repos)]


def _departed(gone: Departure) -> Departed:
    revivable = gone.event is not None
    return Departed(
        gone.id, gone.kind, gone.identifier, gone.expired, gone.reason, gone.at, revivable
    )


def _announced(data: DataDirectory, info: RepositoryInfo) -> Announced:
    state = info.state
    signed = state.oids if state and info.hosted else frozenset()
    repository = data.repository(info.address)
    missing = sorted(signed if unreadable(repository) else signed - repository.present(signed))
    state_id = state.event.id if state else None
    has_left = state is not None and state.event.pubkey not in info.maintainers
    return Announced(str(info.address), info.status, info.hosted, state_id, missing, has_left)


class Former(Struct, frozen=True):
    id: EventId
    author: Pubkey
    replaced_at: float
    kept_until: float | None
    refs: Refs
    """Those that the current state has otherwise, or not at all."""
    dropped: frozenset[Oid]
    """Their commits that are in no current branch or tag."""
    command: str | None
    """None if there is nothing to fetch."""


class FormerStates(Struct, frozen=True):
    repository: str
    states: list[Former]


def history(system: System, running: bool, target: Target) -> list[FormerStates]:
    data = system.data
    found = []
    with system.reading() as database:
        for info in target.repositories(system) or _of_event(system, database, target.name):
            repository = data.repository(info.address)
            if info.hosted and (info.state or repository.exists()):  # Its first pack may make it.
                if reason := unreadable(repository):
                    raise PurgatorioError(f"{info.address}: {reason}; run `purgatorio verify`")
                url = _url_here(info, system.settings.domain) if running else None
                former = list(former_states(database, info.address))
                states = _describe(repository, url, info, former, system.settings.history_days)
                found.append(FormerStates(str(info.address), states))
    return found


def _of_event(system: System, database: sqlite3.Connection, event_id: str) -> list[RepositoryInfo]:
    """The repositories that an announcement or a state, held, served or former, belongs to."""
    event = find_event(database, event_id) if is_hex32(event_id) else None
    if event is None:
        return []
    siblings = Target(event.value("d") or "").repositories(system)
    return [info for info in siblings if event.pubkey in info.maintainers] or siblings


def _url_here(info: RepositoryInfo, domain: str | None) -> str | None:
    for url in info.announcement.clone_urls:
        if RepoAddress.from_url_path(url.route(domain) or "") == info.address:
            return str(url)
    return f"http{tls_suffix(domain)}://{domain}{info.address.url_path}" if domain else None


def _describe(
    repository: Repository,
    url: str | None,
    info: RepositoryInfo,
    former: list[Superseded],
    days: float,
) -> list[Former]:
    current = set(info.state.refs if info.state else ())
    changed = [tuple(r for r in State.parse(old.state).refs if r not in current) for old in former]
    here = repository.present(oid for refs in (*changed, current) for _, oid in refs)
    unreached = commits_beyond(repository, here, (oid for _, oid in current))
    dropped = frozenset(oid for oid, commit in _peeled(repository, here) if commit in unreached)
    found = []
    for old, refs in zip(former, changed, strict=True):
        specs = [f"{oid}:{_recovered(name, old.state.id)}" for name, oid in refs if oid in here]
        fetch = shlex.join(["git", "fetch", url or repository.path.as_uri(), *specs])
        former_state = Former(
            id=old.state.id,
            author=old.state.pubkey,
            replaced_at=old.at,
            kept_until=old.at + days * DAY if math.isfinite(days) else None,
            refs=refs,
            dropped=dropped.intersection(oid for _, oid in refs),
            command=fetch if specs else None,
        )
        found.append(former_state)
    return found


def _peeled(repository: Repository, oids: frozenset[Oid]) -> Iterator[tuple[Oid, Oid]]:
    """Each object with what it points at if it is an annotated tag, or else with itself."""
    asked = lines([f"{oid}^{{}}" for oid in oids])
    answer = run_git(repository.path, "cat-file", "--batch-check=%(objectname)", stdin=asked)
    return zip(oids, answer.decode().splitlines(), strict=True)


def _recovered(name: str, state: EventId) -> str:
    _, kind, rest = name.split("/", 2)
    return f"refs/{kind}/recovered/{state[:8]}/{rest}"
