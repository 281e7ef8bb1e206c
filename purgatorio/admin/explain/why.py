"""All that is known about a target. These fields are the keys of `why --json`."""

import sqlite3
import time
from dataclasses import dataclass, field

from purgatorio.actors.system import System
from purgatorio.admin.bans import BanStanding, standing_of
from purgatorio.admin.held import HeldEvent, report_on
from purgatorio.admin.targets import BadTarget, Target, resolve_target
from purgatorio.git.directory import DataDirectory
from purgatorio.git.salvage import unreadable
from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.nostr.bech32 import encode_npub
from purgatorio.nostr.event import EventId, is_hex32
from purgatorio.nostr.nip34.address import Oid
from purgatorio.nostr.nip34.bans import Ban, repositories_target
from purgatorio.settings import DAY
from purgatorio.store.changes import Departure
from purgatorio.store.inspection import find_event
from purgatorio.store.lookups import held_events
from purgatorio.store.records import is_served

MAX_HELD, MAX_DEPARTED = 100, 20


@dataclass(frozen=True, slots=True)
class Departed:
    id: EventId
    kind: int
    identifier: str | None
    expired: bool
    reason: str
    at: float
    revivable: bool


@dataclass(frozen=True, slots=True)
class Announced:
    repository: str
    status: RepoStatus
    hosted: bool
    state: EventId | None
    missing: list[Oid]
    """Objects of that served state which the repository lacks."""
    signer_has_left: bool


@dataclass(frozen=True, slots=True)
class Withdrawn:
    repository: str
    kept_until: float
    """At least."""


@dataclass(frozen=True, slots=True)
class Why:
    served: bool
    """Whether the target is the id of a served event."""
    repositories: list[Announced]
    held: list[HeldEvent]
    departed: list[Departed]
    truncated: bool
    author: str | None = None
    """The npub, if the target is a stored event."""
    bans: list[Ban] = field(default_factory=list)
    hidden: bool = False
    """Whether it is an event that is out of view."""
    withdrawn: list[Withdrawn] = field(default_factory=list)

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
        standing = _standing(database, target)
    return Why(
        served,
        [_announced(data, info) for info in target.repositories(system)],
        [report_on(one, bodies.get(one.id), now, running, read_only) for one in held[:MAX_HELD]],
        [_departed(gone) for gone in departed[:MAX_DEPARTED]],
        truncated=len(held) > MAX_HELD or len(departed) > MAX_DEPARTED,
        author=encode_npub(event.pubkey) if event else None,
        bans=standing.bans,
        hidden=standing.hidden,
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


def _standing(database: sqlite3.Connection, target: Target) -> BanStanding:
    try:
        named = target.wider or resolve_target(database, str(target.repo or target.name))
    except BadTarget:
        named = repositories_target(None, target.name)
    return standing_of(database, named)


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
