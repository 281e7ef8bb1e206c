"""Destroying what is banned, or what a force-push has left behind.

The work is written down first, and every step can be repeated, so a start can finish it.
"""

import hashlib
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from purgatorio.actors.system import System
from purgatorio.admin.bans import ban_target, log, records
from purgatorio.admin.targets import resolve_target, shown
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import replace_file
from purgatorio.git.packs import Damaged
from purgatorio.git.scrub import refs_reaching, scrub
from purgatorio.messages.requests import Administer, Compact, GetRepositories, WithRepositories
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.bans import BY_COMMAND, Bans
from purgatorio.nostr.nip34.git_event import parse_git_event
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS, PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.store.bans import hidden_objects
from purgatorio.store.changes import Destroy, ForgetHistory, Hold, Serve
from purgatorio.store.database import reading
from purgatorio.store.families import identifiers_with_ref, load_family
from purgatorio.store.purging import former_states, history_of_team
from purgatorio.store.reach import reach_of
from purgatorio.store.records import former_objects


@dataclass(frozen=True, slots=True)
class Purge:
    """All that is to go."""

    target: str
    unreachable: bool
    events: frozenset[EventId] = frozenset()
    tips: frozenset[Oid] = frozenset()
    """What those events name, and the branches and tags of what is deleted."""
    deleted: frozenset[RepoAddress] = frozenset()
    repacked: frozenset[RepoAddress] = frozenset()
    teams: dict[str, frozenset[Pubkey]] = field(default_factory=dict)
    """By identifier, those whose former states are forgotten."""


@dataclass(frozen=True, slots=True)
class Purged:
    target: str
    events: int
    deleted: list[str]
    repacked: list[str]
    still_reached: list[str]
    """Each is a repository and a ref."""


def purge(system: System, text: str, unreachable: bool, really: bool, who: str) -> Purged:
    data = DataDirectory(system.settings.data)
    with records(system) as database:
        target = resolve_target(database, text)
    # An earlier try may have destroyed the rows that told what else is to go.
    work = _widened(
        system, _noted(_note_of(data, target, unreachable)) or Purge(target, unreachable)
    )
    if unreachable and not work.repacked:
        raise PurgatorioError(
            f"--unreachable needs a repository here, or its owner: {shown(target)} is neither"
        )
    if really:
        log.warning("%s purges %s%s", who, "what is unreachable in " * unreachable, shown(target))
        try:
            work = _carry_out(system, work, who)
        except (PurgatorioError, OSError) as error:
            raise PurgatorioError(
                f"the purge is not finished: {cause_of(error)}; repeat it, or the next start will"
            ) from None
    reached = (
        f"{repo} {name}" + " (a commit that no branch or tag has)" * is_stray
        for repo in sorted(work.repacked)
        if (unreachable or really) and data.repository(repo).exists()
        for name, is_stray in refs_reaching(data.repository(repo), work.tips).items()
    )
    deleted, repacked = (sorted(map(str, repos)) for repos in (work.deleted, work.repacked))
    return Purged(shown(target), len(work.events), deleted, repacked, list(reached))


def finish_purges(system: System) -> None:
    """A failure is logged: what was to go is banned, or unreachable, and the rest can be served."""
    for note in system.settings.data.glob("purge-*.json"):
        try:
            if work := _noted(note):
                log.warning("finishing the purge of %s", shown(work.target))
                _carry_out(system, work, "a purge")
        except (PurgatorioError, OSError) as error:
            log.error("could not finish the purge in %s: %s", note, cause_of(error))


def _carry_out(system: System, work: Purge, who: str) -> Purge:
    data = DataDirectory(system.settings.data)
    note = _note_of(data, work.target, work.unreachable)
    replace_file(note, msgspec.json.encode(work))
    if not work.unreachable:
        ban_target(system, work.target, "", BY_COMMAND, who)
        work = _widened(system, work)  # More may have come before the ban.
        replace_file(note, msgspec.json.encode(work))
        system.ask(Administer(Destroy(work.target, tuple(work.deleted))), None)
    for identifier, team in work.teams.items():
        system.ask(Administer(ForgetHistory(identifier, team)), None)
    failures = []
    for repo in sorted(work.deleted | work.repacked):
        try:
            system.ask(WithRepositories(repo.identifier, partial(_clean, data, work, repo)), None)
        except PurgatorioError as error:  # One that is damaged must not spare the others.
            failures.append(f"{repo}: {error}")
    _drop_damaged_rows(data, work)
    system.ask(Compact(), None)
    if failures:
        raise PurgatorioError(failures[0])
    note.unlink(missing_ok=True)
    return work


def _widened(system: System, work: Purge) -> Purge:
    """With all that the directory holds now."""
    data = DataDirectory(system.settings.data)
    bans, on_disk = Bans([work.target]), data.everywhere()
    own = {repo for repo in on_disk if repo in bans}
    with records(system) as database:
        if work.unreachable:
            teams = _teams(system, (repo for repo in own if not repo.contributor))
            events = [
                one for name in teams for _, one in history_of_team(database, name, teams[name])
            ]
            work, own, names = replace(work, teams=work.teams | teams), set(), set(teams)
        else:
            events = [event for event, _ in reach_of(database, bans).values()]
            events += former_states(database, work.target)
            names = {*_identifiers(events), *identifiers_with_ref(database, work.target)}
            names |= {repo.identifier for repo in own}
    # Anybody who names an owner as a maintainer is given that owner's packs, whole.
    repacked = {repo for repo in on_disk if repo.identifier in names}
    subjects = (one for one in map(parse_git_event, events) if isinstance(one, State | PullRequest))
    return replace(
        work,
        events=work.events.union(event.id for event in events),
        tips=work.tips.union(*(one.oids for one in subjects), *(_tips_of(data, r) for r in own)),
        deleted=work.deleted | own,
        repacked=(work.repacked | repacked) - own,
    )


def _tips_of(data: DataDirectory, repo: RepoAddress) -> Iterable[Oid]:
    """Its state is not among the events that go, if another repository follows that too."""
    for repository in (data.repository(repo), data.withdrawn(repo)):
        with suppress(Damaged, FileNotFoundError):
            yield from repository.branches_and_tags().values()


def _teams(system: System, repos: Iterable[RepoAddress]) -> dict[str, frozenset[Pubkey]]:
    teams = {}
    for repo in repos:
        siblings = system.ask(GetRepositories(repo.identifier))
        own = (info.maintainers for info in siblings if info.address == repo)
        teams[repo.identifier] = frozenset([repo.owner]).union(*own)
    return teams


def _identifiers(events: Iterable[Event]) -> Iterable[str]:
    for subject in filter(None, map(parse_git_event, events)):
        named = subject.repositories if isinstance(subject, PullRequest) else [subject]
        yield from (one.identifier for one in named)


def _clean(data: DataDirectory, work: Purge, repo: RepoAddress, in_use: frozenset[Oid]) -> None:
    """Runs as the repository's owner. Its packs may be linked to another's, which has its turn."""
    hosted, withdrawn = data.repository(repo), data.withdrawn(repo)
    for path in (data.aside(repo), *([hosted.path, withdrawn.path] * (repo in work.deleted))):
        data.delete(path)
    with reading(data.database) as database:
        signed = former_objects(database, repo)
        if work.unreachable:
            in_use -= _named_by_served_states_alone(database, repo.identifier)
    if withdrawn.exists():  # Nothing has moved its refs.
        refs = withdrawn.refs().items()
        doomed = (
            name
            for name, oid in refs
            if oid in work.tips - in_use
            or name.removeprefix(NOSTR_REFS) in (*work.events, work.target)
        )
        withdrawn.update_refs(dict.fromkeys(() if work.unreachable else doomed))
    for repository in (hosted, withdrawn):
        if repository.exists():
            scrub(data, repository, signed, in_use)


def _named_by_served_states_alone(database: sqlite3.Connection, identifier: str) -> frozenset[Oid]:
    """A co-maintainer's older state may still lead to the secret. The current one has its refs."""
    served, held = set[Oid](), set(hidden_objects(database, identifier))
    for change in load_family(database, identifier):
        if isinstance(change, Serve | Hold) and not isinstance(change.subject, Announcement):
            (served if isinstance(change, Serve) else held).update(change.subject.oids)
    return frozenset(served - held)


def _drop_damaged_rows(data: DataDirectory, work: Purge) -> None:
    """Those that `verify --repair` has put aside may not parse, so any mention counts."""
    file = data.damaged / "events.jsonl"
    if file.exists() and not work.unreachable:
        names = [name.encode() for name in (work.target.removeprefix(":"), *work.events)]
        rows = file.read_bytes().splitlines(keepends=True)
        replace_file(file, b"".join(r for r in rows if not any(name in r for name in names)))


def _note_of(data: DataDirectory, target: str, unreachable: bool) -> Path:
    digest = hashlib.sha256(f"{unreachable} {target}".encode()).hexdigest()
    return data.root / f"purge-{digest[:16]}.json"


def _noted(note: Path) -> Purge | None:
    try:
        return msgspec.json.decode(note.read_bytes(), type=Purge)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise PurgatorioError(f"{note} is damaged; delete it, and purge again: {error}") from None
