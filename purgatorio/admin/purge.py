"""Destroying what is banned, or what a force-push has left behind.

The work is written down first, and every step can be repeated, so a start can finish it.
"""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from purgatorio.actors.system import System
from purgatorio.admin.bans import ban_target, log
from purgatorio.admin.purge_notes import Purge, forget_purges_but, note_of, noted, purge_notes
from purgatorio.admin.targets import resolve_target, shown
from purgatorio.errors import PurgatorioError, Refused, cause_of
from purgatorio.git.building import workshop
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import replace_file
from purgatorio.git.packs import Damaged
from purgatorio.git.scrub import Scrubber, commits_beyond, refs_reaching
from purgatorio.messages.reports import RepositoryInfo
from purgatorio.messages.requests import Administer, Compact, GetRepositories, WithRepositories
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.bans import BY_COMMAND, Bans
from purgatorio.nostr.nip34.git_event import parse_git_event
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS, PullRequest
from purgatorio.store.bans import load_bans
from purgatorio.store.changes import Destroy, ForgetStates, KeepOut
from purgatorio.store.families import host_of, identifiers_with_ref
from purgatorio.store.purging import Wipe, commits_kept_out, events_of, patches_with, states_of_team
from purgatorio.store.records import former_objects

PATIENCE_SECONDS = 15.0
"""For other programs to stop reading the database."""


@dataclass(frozen=True, slots=True)
class Purged:
    target: str
    events: int
    deleted: list[str]
    repacked: list[str]
    still_reached: list[str]
    """Each is a repository and a ref."""
    patches: list[EventId]
    moved: list[str] = field(default_factory=list)


def purge(
    system: System,
    text: str,
    unreachable: bool,
    really: bool,
    who: str,
    patience: float = PATIENCE_SECONDS,
) -> Purged:
    data = system.data
    with system.reading() as database:
        target = resolve_target(database, text)
    # An earlier try may have destroyed the rows that told what else is to go.
    work = noted(note_of(data.root, target, unreachable)) or Purge(target, unreachable)
    moved: list[str] = []
    if really and not unreachable:
        moved = ban_target(system, target, "", BY_COMMAND, who).moved
    work = _widened(system, work)
    if unreachable and not work.repacked:
        raise PurgatorioError(
            f"--unreachable needs a repository here, or its owner: {shown(target)} is neither"
        )
    if really:
        log.warning("%s purges %s", who, work)
        try:
            _carry_out(system, work, patience)
        except (PurgatorioError, OSError) as error:
            raise PurgatorioError(
                f"the purge is not finished: {cause_of(error)}; repeat it, or the next start will"
            ) from None
    elif not unreachable:
        work, moved = _foreseen(system, work)
    reached = _still_reached(data, work) if unreachable or really else []
    deleted, repacked = (sorted(map(str, repos)) for repos in (work.deleted, work.repacked))
    patches = sorted(work.patches)
    return Purged(shown(target), len(work.events), deleted, repacked, reached, patches, moved)


def finish_purges(system: System) -> None:
    """A failure is logged: what was to go is banned, or unreachable, and the rest can be served."""
    with system.reading() as database:
        forget_purges_but(system.settings.data, load_bans(database))
    for note in purge_notes(system.settings.data):
        try:
            if work := noted(note):
                log.warning("finishing the purge of %s", work)
                # A repository that stays has lived on, and its newer history was never meant.
                _carry_out(system, work if work.unreachable else _widened(system, work))
        except (PurgatorioError, OSError) as error:
            log.error("could not finish the purge in %s: %s", note, cause_of(error))


def _carry_out(system: System, work: Purge, patience: float = PATIENCE_SECONDS) -> None:
    data = system.data
    note = note_of(data.root, work.target, work.unreachable)
    replace_file(note, msgspec.json.encode(work))
    if work.unreachable:
        system.ask(Administer(ForgetStates(work.cause, work.events)), None)
    else:
        system.ask(Administer(Destroy(work.target, tuple(work.deleted))), None)
    failures = [
        failure for name in work.identifiers for failure in _clean_siblings(system, work, name)
    ]
    _drop_damaged_rows(data, work)
    _wipe_database(system, patience)
    if failures:
        raise PurgatorioError(failures[0])
    note.unlink(missing_ok=True)


def _wipe_database(system: System, patience: float) -> None:
    wipe, last_step = Wipe(), time.monotonic()
    while not wipe.is_done:
        if system.ask(Compact(wipe.step), None):
            last_step = time.monotonic()
        elif time.monotonic() >= last_step + patience:
            raise PurgatorioError("another program keeps reading the database, such as a backup")
        else:
            time.sleep(0.1)


def _clean_siblings(system: System, work: Purge, identifier: str) -> Iterator[str]:
    """Yield the failures: a repository that is damaged must not spare the others."""
    commits: frozenset[Oid] = frozenset()
    try:
        commits = _dropped_commits(system, work, identifier)
        system.ask(Administer(KeepOut(work.cause, identifier, commits)), None)
    except PurgatorioError as error:
        yield f"{identifier}: {error}"
    with workshop(system.data) as target:
        scrubber = Scrubber(system.data, target)
        for repo in work.repos_under(identifier):
            prepare = partial(_clean, system, scrubber, work, commits, repo)
            try:
                system.ask(WithRepositories(identifier, prepare), None)
            except PurgatorioError as error:
                yield f"{repo}: {error}"


def _widened(system: System, work: Purge) -> Purge:
    """With all that the directory holds now."""
    data, bans = system.data, Bans([work.target])
    on_disk = data.everywhere()
    own = {repo for repo in on_disk if repo in bans}
    ids, tips, names = set(work.events), set(work.tips), {repo.identifier for repo in own}
    with system.reading() as database:
        if work.unreachable:
            events, own = _former_states(system, database, own), set()
        else:
            events = events_of(database, work.target)
            names.update(identifiers_with_ref(database, work.target))
        for event in events:
            ids.add(event.id)
            with suppress(Refused):  # Its row is damaged.
                subject = parse_git_event(event)
                if isinstance(subject, Announcement):  # Perhaps of a copy that only followed.
                    own |= {subject.address} & on_disk
                elif subject:
                    tips |= subject.oids
                named = subject.repositories if isinstance(subject, PullRequest) else [subject]
                names.update(one.identifier for one in named if one)
        # A team's repositories share their packs, whole.
        repacked = {repo for repo in on_disk if repo.identifier in names}
        patches: Iterable[EventId] = ()
        if work.unreachable:
            # An earlier run has forgotten its states, but something may still have their commits.
            earlier = set[Oid]().union(*(commits_kept_out(database, name) for name in names))
            tips |= earlier
            patches = _patches(data, database, repacked, tips, earlier)
        return Purge(
            work.target,
            work.unreachable,
            frozenset(ids),
            frozenset(tips.union(*(_tips_of(data, repo) for repo in own))),
            work.deleted | own,
            (work.repacked | repacked) - work.deleted - own,
            work.patches.union(patches),
        )


def _foreseen(system: System, work: Purge) -> tuple[Purge, list[str]]:
    """Add what the ban will take along. Also say whose branches and tags it will move."""
    events, deleted, moved = set(work.events), set(work.deleted), []
    with system.reading() as database:
        for identifier in work.identifiers:
            hosted = [info for info in system.ask(GetRepositories(identifier)) if info.hosted]
            going = [info for info in hosted if info.address in work.deleted]
            going += (info for info in hosted if _goes_along(database, info, hosted, work))
            staying = [info for info in hosted if info not in going]
            keys = frozenset[str]().union(*(info.maintainers for info in going))
            keys = keys.difference(*(info.maintainers for info in staying))
            states = states_of_team(database, identifier, keys)
            events.update(state.id for state in states if state.pubkey in keys)
            deleted.update(info.address for info in going)
            for info in staying:
                if info.state and info.state.event.id in work.events:
                    moved.append(f"{info.address}: all that its current state has set")
    whole = replace(work, events=frozenset(events), deleted=frozenset(deleted))
    return replace(whole, repacked=work.repacked - deleted), moved


def _goes_along(
    database: sqlite3.Connection, info: RepositoryInfo, hosted: list[RepositoryInfo], work: Purge
) -> bool:
    host = host_of(database, info.address)
    if host is None or host.original is None or info.address in work.deleted:
        return False
    followed = {host.original, *info.maintainers} - {info.address.owner}
    return all(one.address in work.deleted for one in hosted if one.address.owner in followed)


def _former_states(
    system: System, database: sqlite3.Connection, repos: set[RepoAddress]
) -> Iterator[Event]:
    """With a co-maintainer's last one, which is still served if only others have pushed since."""
    for repo in (repo for repo in repos if not repo.contributor):
        siblings = system.ask(GetRepositories(repo.identifier))
        team = {repo.owner}.union(*(one.maintainers for one in siblings if one.address == repo))
        states = list(states_of_team(database, repo.identifier, team))
        siblings = system.ask(GetRepositories(repo.identifier))  # One may have come meanwhile.
        current = {one.state.event.id for one in siblings if one.state and one.hosted}
        yield from (state for state in states if state.id not in current)


def _patches(
    data: DataDirectory,
    database: sqlite3.Connection,
    repos: set[RepoAddress],
    tips: set[Oid],
    dropped_earlier: set[Oid],
) -> Iterator[EventId]:
    for repo in repos:
        repository = data.wherever(repo)
        with suppress(Damaged, FileNotFoundError):
            kept = repository.branches_and_tags().values()
            present = repository.present(tips)
            if dropped := repository.reached(present, beyond=kept):
                # Git leaves out only the files at the edge of `kept`, not rewritten commits' files.
                dropped -= repository.reached(kept)
            dropped |= dropped_earlier - present
            yield from patches_with(database, repo.identifier, dropped) if dropped else ()


def _tips_of(data: DataDirectory, repo: RepoAddress) -> Iterable[Oid]:
    """Its state is not among the events that go, if another repository follows that too."""
    with suppress(Damaged, FileNotFoundError):
        return data.wherever(repo).branches_and_tags().values()
    return ()


def _dropped_commits(system: System, work: Purge, identifier: str) -> frozenset[Oid]:
    """Those of its commits that no branch, tag or former state under the identifier has."""
    dropped: set[Oid] = set()
    views = []
    with system.reading() as database:
        for repo in work.repos_under(identifier):
            repository = system.data.wherever(repo)
            dropped |= repository.present(work.tips)
            if repo in work.repacked and repository.exists():
                kept = {*repository.branches_and_tags().values(), *former_objects(database, repo)}
                dropped |= commits_beyond(repository, work.tips, kept)
                views.append((repository, kept))
    for repository, kept in views:
        dropped -= repository.present(dropped) - commits_beyond(repository, dropped, kept)
    return frozenset(dropped)


def _clean(
    system: System,
    scrubber: Scrubber,
    work: Purge,
    dropped: frozenset[Oid],
    repo: RepoAddress,
    in_use: frozenset[Oid],
) -> Callable[[], None]:
    """Does the slow part. What it returns runs as the repository's only writer."""
    data = system.data
    hosted, withdrawn = data.repository(repo), data.withdrawn(repo)
    data.delete(data.aside(repo))
    if repo in work.deleted or hosted.exists():
        data.discard_withdrawn(repo)
    if repo in work.deleted:
        return partial(data.delete, hosted.path)
    if not data.wherever(repo).exists():
        return lambda: None
    if withdrawn.exists() and not work.unreachable:  # Nothing has moved its refs.
        is_one_key = work.target.startswith(":")
        doomed = [
            name
            for name, oid in withdrawn.refs().items()
            if name.removeprefix(NOSTR_REFS) in work.events
            or (oid in work.tips and oid not in in_use and not is_one_key)
        ]
        withdrawn.update(dict.fromkeys(doomed))
    with system.reading() as database:
        # Anybody can have a state held that names the secret.
        keep = former_objects(database, repo) | (in_use - dropped)
    return partial(scrubber.scrub(repo, keep).install, data)


def _still_reached(data: DataDirectory, work: Purge) -> list[str]:
    """Those that need doing something about come first."""
    stray, others = [], []
    for repo in sorted(repo for repo in work.repacked if data.repository(repo).exists()):
        for name, is_stray in refs_reaching(data.repository(repo), work.tips).items():
            if is_stray:
                advice = "it keeps a dropped commit fetchable: purge its id too"
                stray.append(f"{repo} {name} ({advice})")
            else:
                others.append(f"{repo} {name}")
    return stray + others


def _drop_damaged_rows(data: DataDirectory, work: Purge) -> None:
    """Those that `verify --repair` has put aside may not parse, so any mention counts."""
    file = data.damaged / "events.jsonl"
    if file.exists() and not work.unreachable:
        names = [name.encode() for name in (work.target.removeprefix(":"), *work.events)]
        rows = file.read_bytes().splitlines(keepends=True)
        replace_file(file, b"".join(r for r in rows if not any(name in r for name in names)))
