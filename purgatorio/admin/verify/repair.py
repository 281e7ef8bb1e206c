"""`verify --repair`: mending what an audit has found."""

from contextlib import suppress
from types import NoneType

from purgatorio.admin.control.client import ask
from purgatorio.admin.verify.audit import Audit, audit, audit_events, hosted_on_disk
from purgatorio.admin.verify.differences import Check
from purgatorio.git.directory import DataDirectory, DirectoryInUse
from purgatorio.git.salvage import set_aside
from purgatorio.nostr import kinds
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.settings import Settings
from purgatorio.store.audit import mend_rows
from purgatorio.store.database import reading


def repair(settings: Settings, found: Audit) -> Audit:
    """Mend what can be mended, and return what is left."""
    data = DataDirectory(settings.data)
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
            found, _ = audit_events(data, database)  # Row numbers hold only while nobody writes.
        # Without a state, its commits would be pruned, and it may only have had a bit flipped.
        shaken = {event.value("d") for event in found.forged if event.kind in kinds.GIT}
        for repo in filter(None, hosted_on_disk(data).values()):
            if repo.identifier in shaken or any(row.event is None for row in found.rows):
                set_aside(data, repo)
        mend_rows(data.database, [*found.rows, *found.unauthorised], data.damaged / "events.jsonl")
        return True
    return False


def _to_realign(data: DataDirectory, found: Audit) -> dict[str, list[RepoAddress]]:
    faults = {(repo, check) for repo, (check, _) in found.findings if isinstance(repo, RepoAddress)}
    # The engine may believe a forged event. And refs that have lost their state would all go.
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
