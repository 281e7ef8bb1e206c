"""A consistent copy of a data directory that may be in use.

The database is copied first, as of one moment. Objects are on disk before the events that name
them, so packs copied afterwards hold all that the copy needs, and refs are set from the copy.
"""

import hashlib
import logging
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from purgatorio.admin.snapshot import LOOKS, Snapshot, compare
from purgatorio.admin.tokens import Tokens
from purgatorio.admin.verify import finish_interrupted_work
from purgatorio.errors import PurgatorioError
from purgatorio.git.align import Layout, apply_layout
from purgatorio.git.command import GitError
from purgatorio.git.directory import HOSTED, WITHDRAWN, DataDirectory, DirectoryInUse
from purgatorio.git.files import move, replace_file, sync_directory
from purgatorio.git.journal import link_pack, packs_once_done
from purgatorio.git.repository import PACK_SUFFIXES, Repository
from purgatorio.git.salvage import readable_refs, unreadable
from purgatorio.key_files import read_key
from purgatorio.nostr.event import EventId, Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.store.copies import Milestone, copy_database, mark_dirty, progress
from purgatorio.store.database import reading
from purgatorio.store.records import former_objects, is_served, last_domain
from purgatorio.store.remembered import keep_settings_file

log = logging.getLogger("purgatorio.backup")

_LABEL = "backup.json"
_SUSPECT = "copied-from-damage"
_TRIES = 500
_CHECKSUM_BYTES = 20


class BackedUp(Struct, frozen=True):
    repositories: int
    changed: int
    packs: int
    bytes: int
    damaged: list[Path]
    """Repositories of the source that lack history or have a corrupt pack."""


class Wanted(Struct, frozen=True):
    """One repository of a backup. Without a layout it is copied as it is."""

    data: DataDirectory
    repo: RepoAddress
    layout: Layout | None
    promised: frozenset[Oid]
    former: frozenset[Oid]

    @property
    def source(self) -> Repository:
        return self.data.wherever(self.repo)

    def packs(self) -> dict[str, Path]:
        return packs_once_done(self.data, self.repo, self.source)


class Draft(Struct, frozen=True):
    repository: Repository
    is_whole: bool


class _Label(msgspec.Struct):
    """Makes sure that a backup overwrites nothing but an older backup of the same directory."""

    source: str
    events: set[EventId] = set()
    """The backup's last served event is one of these, unless it has taken events of its own."""
    uptime: float = 0.0
    """How long the source had run when it was copied."""


def back_up(source: DataDirectory, target: DataDirectory, config: Path | None = None) -> BackedUp:
    with _claimed(target, source):
        finish_interrupted_work(source)
        target.reset_scratch()
        try:
            _copy_settings(config or source.settings_copy, target)
            return _back_up(source, target)
        finally:
            target.reset_scratch()


def serving_command(backup: DataDirectory) -> str:
    """`--data` must be given, since the saved settings may name the original directory."""
    command = ["purgatorio", "serve", "--data", str(backup.root.absolute())]
    if backup.settings_copy.exists():
        command += ["--config", str(backup.settings_copy.absolute())]
    with reading(backup.database) as database:
        if domain := last_domain(database):
            command += ["--domain", domain]
    return shlex.join(command)


def _back_up(source: DataDirectory, target: DataDirectory) -> BackedUp:
    copier = Copier(target)
    if source.is_private:
        target.private_mark.touch()
    # Objects that were deleted after the database was copied are not needed by the next copy.
    for _ in range(LOOKS):
        database = target.scratch() / target.database.name
        copied, wanted = _copy_database(source, database)
        drafts = {
            path: draft
            for path, one in wanted.items()
            if (draft := copier.draft(one, Repository(target.root / path)))
        }
        if not (damaged := sorted(path for path, draft in drafts.items() if not draft.is_whole)):
            break
    _copy_key(source, target)
    Tokens(source).copy_to(Tokens(target))
    _move_in(target, database, drafts, set(wanted))
    # A start may release the held events, so any of them may become the last served.
    last_events = set(filter(None, (copied.last_served, *copied.held)))
    _write_label(target, _Label(_name(source), last_events, copied.uptime))
    return BackedUp(len(wanted), len(drafts), copier.packs, copier.bytes, damaged)


def _copy_database(source: DataDirectory, path: Path) -> tuple[Milestone, dict[Path, Wanted]]:
    """Return how far the copy has got, and its repositories by their paths from the root."""
    if damage := copy_database(source.database, path):
        raise PurgatorioError(
            f"{source.database} is corrupt, so the backup was left as it was: {damage[0]}"
        )
    with reading(path) as copy:
        snapshot = Snapshot.take(copy)
        # Listed twice, so that one which moves meanwhile is still seen.
        on_disk = source.repositories_in(HOSTED, WITHDRAWN, HOSTED).values()
        wanted, moving = {}, []
        for repo in {*snapshot.layouts, *filter(None, on_disk)}:
            one = Wanted(
                source,
                repo,
                snapshot.layouts.get(repo),
                snapshot.promised(repo),
                former_objects(copy, repo),
            )
            place = source.repository(repo) if one.layout else one.source
            if one.layout is None and place == source.repository(repo):
                # It is on its way in or out. Whoever opens the backup puts it aside.
                moving.append(repo)
            wanted[place.path.relative_to(source.root)] = one
        milestone = progress(copy)
    mark_dirty(path, moving)
    return milestone, wanted


def _copy_key(source: DataDirectory, target: DataDirectory) -> None:
    key, copy = source.operator_key, target.operator_key
    if copy.exists() or not key.exists():
        return
    if not os.access(key, os.R_OK):
        log.warning("the backup lacks the server's key, since this user cannot read %s", key)
    else:
        replace_file(copy, key.read_bytes(), key.stat().st_mode & 0o777)


def _copy_settings(file: Path, target: DataDirectory) -> None:
    """It has the members and the deny lists. A pipe that was given for it has been read."""
    if not file.is_file():
        return
    if os.access(file, os.R_OK):
        keep_settings_file(target, file)
    else:
        log.warning("the backup lacks the settings, since this user cannot read %s", file)


def _move_in(
    target: DataDirectory, database: Path, drafts: dict[Path, Draft], kept: set[Path]
) -> None:
    """Nothing but renames, so the older backup stays whole until the last moment."""
    grave = target.scratch()
    for path, draft in drafts.items():
        if (target.root / path).exists():
            (target.root / path).rename(grave / draft.repository.path.name)
        move(draft.repository.path, target.root / path)
    for suffix in ("-wal", "-shm"):
        Path(f"{target.database}{suffix}").unlink(missing_ok=True)
    move(database, target.database)
    for number, path in enumerate(target.repositories_in(HOSTED, WITHDRAWN)):
        if path.relative_to(target.root) not in kept:
            path.rename(grave / str(number))


@contextmanager
def _claimed(target: DataDirectory, source: DataDirectory) -> Iterator[None]:
    """Lock the target, which is made if need be. Raises if it may not be overwritten."""
    there, here = target.root.resolve(), source.root.resolve()
    if there.is_relative_to(here) or here.is_relative_to(there):
        raise PurgatorioError("the backup and the data directory must lie outside each other")
    is_new = not there.exists() or all(file.name == "lost+found" for file in there.iterdir())
    if not is_new and not (there / _LABEL).exists():
        raise PurgatorioError(f"{target.root} is not empty, and is no backup; name a new directory")
    there.mkdir(here.stat().st_mode & 0o777 | 0o700, parents=True, exist_ok=True)
    if is_new:
        _write_label(target, _Label(_name(source)))
    with ExitStack() as stack:
        try:
            stack.enter_context(target.locked())
        except DirectoryInUse:
            raise PurgatorioError(f"{target.root} is in use by a server or a command") from None
        _check_label(target, source)
        yield


def _write_label(target: DataDirectory, label: _Label) -> None:
    replace_file(target.root / _LABEL, msgspec.json.encode(label))


def _check_label(target: DataDirectory, source: DataDirectory) -> None:
    try:
        found = msgspec.json.decode((target.root / _LABEL).read_bytes(), type=_Label)
    except ValueError:
        raise PurgatorioError(f"{target.root} is no backup; name a new directory") from None
    key = _key_of(target)
    if key and (os.access(source.operator_key, os.R_OK) or not source.operator_key.exists()):
        is_same_server = key == _key_of(source)
    else:  # Without two keys to compare, it goes by the directory's path.
        is_same_server = found.source == _name(source)
    if not is_same_server:
        raise PurgatorioError(
            f"{target.root} is the backup of another server; name a new directory"
        )
    if not target.database.exists():
        return
    with reading(target.database) as copy, reading(source.database) as original:
        there, here = progress(copy), progress(original)
        if there.identity != here.identity or here.uptime < found.uptime:
            raise PurgatorioError(
                f"{target.root} has events that {source.root} has lost, since its database"
                " was replaced or is an older copy; restore it, or name a new directory"
            )
        newest = there.last_served
        if newest and newest not in found.events and not is_served(original, newest):
            raise PurgatorioError(
                f"{target.root} has taken events of its own since the last backup;"
                " name a new directory"
            )


def _name(source: DataDirectory) -> str:
    return source.root.resolve().as_uri()


def _key_of(data: DataDirectory) -> Pubkey | None:
    return read_key(data.operator_key).pubkey if data.operator_key.exists() else None


class Copier:
    """Packs are named after their content, so one that the backup has anywhere is only linked."""

    def __init__(self, target: DataDirectory) -> None:
        self.packs = self.bytes = 0
        self._target = target
        self._known = {
            name: repository.pack_directory
            for repository in map(Repository, target.repositories_in(HOSTED, WITHDRAWN))
            if not unreadable(repository)
            for name in repository.packs()
        }

    def draft(self, wanted: Wanted, old: Repository) -> Draft | None:
        """Build the repository in the backup's scratch space. None if `old` is up to date."""
        if self._is_current(old, wanted):
            return None
        draft = Repository(self._target.scratch())
        draft.create()
        draft.path.chmod(self._target.root.stat().st_mode & 0o777)
        refs = readable_refs(wanted.source)
        is_whole = self._copy_packs(wanted, draft)
        if wanted.promised:
            tips = draft.present(refs.values()) | wanted.promised
        else:  # No event says what must be there, so the refs do.
            tips = frozenset(refs.values())
        has_old = not unreadable(old)
        kept = old.present(wanted.former) if has_old else frozenset()
        is_whole = is_whole and _has_history(draft, kept.union(tips))
        if not is_whole:
            (draft.path / _SUSPECT).touch()
        if has_old and not is_whole:  # Damage to the source must not cost the backup its good copy.
            for name in old.packs():
                link_pack(old.pack_directory, name, draft.pack_directory)
        sync_directory(draft.pack_directory)
        here = draft.present(refs.values())
        draft.set_refs({name: oid for name, oid in refs.items() if oid in here})
        with suppress(FileNotFoundError):
            draft.update({}, head=wanted.source.head())
        if wanted.layout:
            apply_layout(draft, wanted.layout)
        else:
            draft.mark_served()
            with suppress(FileNotFoundError):
                withdrawn_at = wanted.source.path.stat().st_mtime_ns
                os.utime(draft.path, ns=(withdrawn_at, withdrawn_at))
        return Draft(draft, is_whole)

    def _is_current(self, old: Repository, wanted: Wanted) -> bool:
        if (
            old.packs() != wanted.source.packs()
            or unreadable(old)
            or (old.path / _SUSPECT).exists()
        ):
            return False
        if wanted.layout is None:
            return readable_refs(old) == readable_refs(wanted.source)
        is_marked = old.was_served() or not wanted.layout.served
        return is_marked and not compare(old, wanted.layout, wanted.promised)

    def _copy_packs(self, wanted: Wanted, draft: Repository) -> bool:
        """Return whether each was sound."""
        for _ in range(_TRIES):
            # Half-way through a change, a pack may be there without the one that it builds on.
            packs = wanted.packs()
            if packs != wanted.packs():
                time.sleep(0.02)
                continue
            try:
                sound = [name for name in packs if self._fetch(packs[name], name)]
            except FileNotFoundError:  # It was repacked or moved meanwhile.
                continue
            for name in sound:
                link_pack(self._known[name], name, draft.pack_directory)
            return len(sound) == len(packs)
        raise PurgatorioError(f"the packs of {wanted.repo} never stop changing; try again")

    def _fetch(self, directory: Path, name: str) -> bool:
        if name in self._known:
            return True
        copies = self._target.scratch()
        for suffix in PACK_SUFFIXES:
            file = directory / f"{name}{suffix}"
            is_vital = suffix in (".pack", ".idx")  # Git does without the rest.
            if not (is_vital or file.exists()):
                continue
            if _copy_checked(file, copies / file.name):
                self.bytes += (copies / file.name).stat().st_size
            elif is_vital:
                return False
            else:
                (copies / file.name).unlink()
        self._known[name] = copies
        self.packs += 1
        return True


def _copy_checked(source: Path, target: Path) -> bool:
    """Each of a pack's files ends in the checksum of the rest. Return whether that holds."""
    digest, tail = hashlib.sha1(), b""
    with source.open("rb") as original, target.open("wb") as copy:
        while chunk := original.read(1 << 20):
            copy.write(chunk)
            tail += chunk
            digest.update(tail[:-_CHECKSUM_BYTES])
            tail = tail[-_CHECKSUM_BYTES:]
        copy.flush()
        os.fsync(copy.fileno())
    target.chmod(0o444)
    return digest.digest() == tail


def _has_history(repository: Repository, tips: frozenset[Oid]) -> bool:
    if repository.present(tips) != tips:
        return False
    try:
        repository.walk(sorted(tips), (), "--objects", "--quiet")
    except GitError:
        return False
    return True
