"""Checking a data directory against the signatures in it, and mending it.

The check works beside a running server.
"""

import logging
import os
import sqlite3
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import NoneType

from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.admin.control import ask
from purgatorio.admin.snapshot import (
    LOOKS,
    Check,
    Difference,
    Finding,
    Snapshot,
    compare,
    pack_faults,
)
from purgatorio.git.align import Layout
from purgatorio.git.directory import HOSTED, DataDirectory, DirectoryInUse
from purgatorio.git.journal import pending_changes
from purgatorio.git.salvage import set_aside, unreadable
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.state import State
from purgatorio.settings import Settings
from purgatorio.store.audit import BadRow, check_rows, damage_to, mend_rows, rows_serving
from purgatorio.store.database import is_of_older_format, reading
from purgatorio.store.inspection import dirty_repositories
from purgatorio.text import printable

log = logging.getLogger("purgatorio.verify")

_Subject = RepoAddress | str
"""A hosted repository, or the path of a stray one."""


class Audit(Struct):
    events: int = 0
    layouts: dict[RepoAddress, Layout] = {}
    damage: list[str] = []
    rows: list[BadRow] = []
    unauthorised: list[BadRow] = []
    findings: set[tuple[_Subject, Finding]] = set()

    @property
    def forged(self) -> set[Event]:
        return {row.event for row in self.rows if row.event and not row.is_genuine}

    @property
    def differences(self) -> list[Difference]:
        return [
            *(Difference("events.sqlite", Check.DATABASE, text) for text in self.damage),
            *(Difference(row.id, Check.EVENT, row.problem) for row in self.rows),
            *(Difference(row.id, Check.AUTHORITY, row.problem) for row in self.unauthorised),
            *sorted(Difference(str(subject), *finding) for subject, finding in self.findings),
        ]


def audit(data: DataDirectory) -> Audit:
    with reading(data.database) as database:
        if damage := damage_to(database):
            return Audit(damage=damage)
        finish_interrupted_work(data)
        found, snapshot = _audit_events(data, database)
        found.findings = _compare(data, snapshot, [*snapshot.layouts, *_hosted_on_disk(data)])
        for _ in range(LOOKS - 1):
            if suspects := {subject for subject, _ in found.findings}:
                found.findings &= _compare(data, Snapshot.take(database, found.forged), suspects)
    changing = {entry.repo for entry in pending_changes(data).values()}
    for repo in changing:  # Half of a change would pass for damage.
        log.warning("did not check %s, whose packs are being changed", printable(str(repo)))
    found.findings = {finding for finding in found.findings if finding[0] not in changing}
    found.findings |= _read_packs(data, [repo for repo in found.layouts if repo not in changing])
    return found


def finish_interrupted_work(data: DataDirectory) -> None:
    """Do what the next start would do after a kill, unless a process is at work there.

    Only the directory's owner does: anybody else would leave files that a server cannot change.
    """
    if data.root.stat().st_uid != os.geteuid() or not os.access(data.root, os.W_OK):
        return
    if is_of_older_format(data.database):  # The engine would upgrade it, and there is no way back.
        return
    with reading(data.database) as database:
        if not (dirty_repositories(database) or any(data.journal.glob("*"))):
            return
        with suppress(DirectoryInUse):
            with data.locked():
                _, rows = check_rows(database)
            if all(row.is_genuine for row in rows):  # The engine would believe a forged one.
                System(Settings(data=data.root), None, hunting=False).stop()


def _audit_events(data: DataDirectory, database: sqlite3.Connection) -> tuple[Audit, Snapshot]:
    events, rows = check_rows(database)
    found = Audit(events, rows=rows)
    snapshot = Snapshot.take(database, found.forged)
    found.layouts = snapshot.layouts
    problem = "a state is served whose author maintains no repository of that name"
    ownerless = [
        state
        for state in snapshot.unauthorised
        # With a repository of its own, it is the announcement that was lost: that shows as a stray.
        if not data.repository(RepoAddress(state.pubkey, State.parse(state).identifier)).exists()
    ]
    found.unauthorised = rows_serving(database, ownerless, problem)
    return found, snapshot


def _compare(
    data: DataDirectory, snapshot: Snapshot, subjects: Iterable[_Subject]
) -> set[tuple[_Subject, Finding]]:
    on_disk = _hosted_on_disk(data)
    found: set[tuple[_Subject, Finding]] = set()
    for subject in subjects:
        if isinstance(subject, str):
            repo = on_disk.get(subject)
            is_known = repo in snapshot.layouts or repo in snapshot.dirty
            if subject in on_disk and not is_known:
                found.add((subject, (Check.STRAY, "no announcement accounts for this repository")))
        elif subject in snapshot.dirty:
            # Its refs may lag, but damage would keep it from ever catching up.
            repository = data.repository(subject)
            if repository.exists() and (reason := unreadable(repository)):
                found.add((subject, (Check.OBJECTS, reason)))
        elif subject in snapshot.layouts:
            layout, promised = snapshot.layouts[subject], snapshot.promised(subject)
            found.update((subject, f) for f in compare(data.repository(subject), layout, promised))
    return found


def _hosted_on_disk(data: DataDirectory) -> dict[str, RepoAddress | None]:
    found = data.repositories_in(HOSTED)
    return {str(path.relative_to(data.root)): repo for path, repo in found.items()}


def _read_packs(data: DataDirectory, repos: list[RepoAddress]) -> set[tuple[_Subject, Finding]]:
    pool = ThreadPoolExecutor(min(4, os.cpu_count() or 1))
    try:
        faults = pool.map(pack_faults, map(data.repository, repos))
        return {(repo, fault) for repo, own in zip(repos, faults, strict=True) for fault in own}
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def repair(data: DataDirectory, settings: Settings, found: Audit) -> Audit:
    """Mend what can be mended, and return what is left."""
    if (found.rows or found.unauthorised) and _mend_events(data):
        found = audit(data)
    if damaged := _to_realign(data, found):
        ask(settings, "repair", NoneType, damaged=damaged)
        found = audit(data)
    return found


def _mend_events(data: DataDirectory) -> bool:
    """Not while a server runs: it has the one write connection, and events in its memory."""
    with suppress(DirectoryInUse), data.locked():
        with reading(data.database) as database:
            found, _ = _audit_events(data, database)  # Row numbers hold only while nobody writes.
        # A forged state may only have a flipped bit. Once it is gone its commits would be pruned,
        # so its repositories' packs are put aside first.
        shaken = {event.value("d") for event in found.forged if event.kind in kinds.GIT}
        for repo in filter(None, _hosted_on_disk(data).values()):
            if repo.identifier in shaken or any(row.event is None for row in found.rows):
                set_aside(data, repo)
        mend_rows(data.database, [*found.rows, *found.unauthorised], data.damaged / "events.jsonl")
        return True
    return False


def _to_realign(data: DataDirectory, found: Audit) -> dict[str, list[RepoAddress]]:
    faults = {(repo, check) for repo, (check, _) in found.findings if isinstance(repo, RepoAddress)}
    # Realigning would obey a forged event, and delete all refs of a repository without a state.
    unsafe = {event.value("d") for event in found.forged if event.kind in kinds.GIT}
    for repo, _ in faults:
        if found.layouts[repo].served and found.layouts[repo].state is None:
            unsafe.add(repo.identifier)
    damaged: dict[str, list[RepoAddress]] = {}
    for repo, check in faults:
        if repo.identifier not in unsafe:
            to_salvage = damaged.setdefault(repo.identifier, [])
            if check is Check.OBJECTS and data.repository(repo).exists():
                to_salvage.append(repo)
    return damaged
