"""The states that a repository used to have, and how to get each back."""

import math
import shlex
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from purgatorio.actors.system import System
from purgatorio.admin.targets import Target
from purgatorio.errors import PurgatorioError
from purgatorio.git.command import lines, run_git
from purgatorio.git.repository import Repository
from purgatorio.git.salvage import unreadable
from purgatorio.git.scrub import commits_beyond
from purgatorio.messages.reports import RepositoryInfo
from purgatorio.nostr.event import EventId, Pubkey, is_hex32
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.state import Refs, State
from purgatorio.settings import DAY
from purgatorio.store.changes import Superseded
from purgatorio.store.inspection import find_event
from purgatorio.store.records import history as former_states
from purgatorio.urls import tls_suffix


@dataclass(frozen=True, slots=True)
class Former:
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


@dataclass(frozen=True, slots=True)
class FormerStates:
    repository: str
    states: list[Former]


def history(system: System, running: bool, target: Target) -> list[FormerStates]:
    data = system.data
    found = []
    with system.reading() as database:
        for info in target.repositories(system) or _of_event(system, database, target.name):
            if info.hosted:
                repository = data.repository(info.address)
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
    return domain and f"http{tls_suffix(domain)}://{domain}{info.address.url_path}"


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
