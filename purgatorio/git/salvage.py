"""Finding damaged packs, and making it true again that a present object has its whole history."""

import hashlib
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from purgatorio.cancel import Cancel
from purgatorio.git.building import build_packs, workshop
from purgatorio.git.command import GitError, run_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory, sync_way_to
from purgatorio.git.fsck import links_only
from purgatorio.git.journal import change_packs, link_pack
from purgatorio.git.packs import Damaged
from purgatorio.git.quarantine import NoRoom
from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import Oid, RepoAddress, is_oid
from purgatorio.text import printable

_CHECKSUM_BYTES = 20
_IN_NO_PACK = "f" * 40
_CANNOT_WRITE = re.compile("space|quota|too large|write|memory|without saying why")


class Salvaged(Struct, frozen=True):
    """A scratch repository with the whole histories that could be read from the packs `old`."""

    repo: RepoAddress
    path: Path
    old: frozenset[str]

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def is_intact(repository: Repository) -> bool:
    """Whether it has the files without which git sees no repository."""
    parts = ("HEAD", "config", "refs", "objects/pack")
    return all((repository.path / part).exists() for part in parts)


def unreadable(repository: Repository) -> str | None:
    """Why not even the refs and the pack indexes can be used; None if they can."""
    if not repository.exists():
        return "the repository is not on disk"
    if not is_intact(repository):
        return "it is not a git repository any more"
    try:
        repository.refs()
        repository.present([_IN_NO_PACK])
    except (Damaged, OSError) as error:
        return printable(str(error))
    return None


def fault_in(repository: Repository, pack: str) -> str | None:
    """Why the pack is corrupt or refers to an object that is not here; None if it is sound."""
    check = ("index-pack", "--verify", links_only(), f"objects/pack/{pack}.pack")
    try:
        run_git(repository.path, *check)
    except (GitError, FileNotFoundError) as error:  # The repository may just have been removed.
        return str(error)
    is_corrupt = _fails_checksum(repository.pack_directory / f"{pack}.bitmap")
    return "its bitmap is corrupt" if is_corrupt else None


def flipped_bit(repository: Repository) -> str | None:
    """Which file differs from the checksum that it ends with. Far cheaper than `fault_in`."""
    for name in sorted(repository.packs()):
        for file in (f"{name}.pack", f"{name}.idx"):
            if _fails_checksum(repository.pack_directory / file):
                return f"{file} does not match its checksum"
    return None


def _fails_checksum(file: Path) -> bool:
    with suppress(FileNotFoundError), file.open("rb") as stream:
        digest, left = hashlib.sha1(), file.stat().st_size - _CHECKSUM_BYTES
        while chunk := stream.read(max(0, min(left, 1 << 20))):
            digest.update(chunk)
            left -= len(chunk)
        return digest.digest() != stream.read()
    return False


def salvage(
    data: DataDirectory, repo: RepoAddress, tips: Iterable[Oid], cancel: Cancel
) -> Salvaged:
    """Save the history of each ref and of each of `tips`, as far as it is whole."""
    repository = data.repository(repo)
    if data.free_bytes() < 2 * repository.size():
        raise NoRoom(f"there is no room on the disk to salvage {repo}; it needs twice its size")
    old = _pack_files(repository)
    with workshop(data, keep=True) as target, workshop(data) as source:
        for name in old:
            _link_readable(repository, name, source, cancel)
        wanted = sorted(filter(is_oid, {*tips, *readable_refs(repository).values()}))
        _save(source, target, wanted, [], cancel)
    return Salvaged(repo, target.path, old)


def install(data: DataDirectory, salvaged: Salvaged) -> None:
    """Swap the packs, and drop refs to what is lost. Only the repository's owner may call this."""
    repository, saved = data.repository(salvaged.repo), Repository(salvaged.path)
    # A pack that came since may build on what is lost, so the salvage has to be done again.
    if not (saved.exists() and repository.exists() and _pack_files(repository) == salvaged.old):
        return
    set_aside(data, salvaged.repo)
    if not is_intact(repository):
        repository.create()
    # A ref to a lost commit would tell a maintainer's git that there is nothing to push.
    refs = readable_refs(repository)
    kept = saved.present(refs.values())
    repository.set_refs({name: oid for name, oid in refs.items() if oid in kept})
    # In two steps, since a new pack can have the name of the damaged one that it replaces.
    change_packs(data, salvaged.repo, [], salvaged.old)
    repository.start_epoch()  # Transfers under way may have relied on what is lost.
    change_packs(data, salvaged.repo, [saved.pack_directory / name for name in saved.packs()])


def set_aside(data: DataDirectory, repo: RepoAddress) -> None:
    """Link the packs into `damaged/`, since they may hold the last copy of something."""
    repository = data.repository(repo)
    aside = data.aside(repo)
    aside.mkdir(parents=True, exist_ok=True)
    for name in _pack_files(repository):
        link_pack(repository.pack_directory, name, aside)
    sync_directory(aside)
    sync_way_to(aside, data.root)


def _pack_files(repository: Repository) -> frozenset[str]:
    """Packs that have lost their index count too."""
    return frozenset(file.stem for file in repository.pack_directory.glob("*.pack"))


def readable_refs(repository: Repository) -> dict[str, Oid]:
    try:
        return repository.refs()
    except Damaged:
        return {}


def _link_readable(repository: Repository, name: str, view: Repository, cancel: Cancel) -> None:
    """Take the pack with a new index if git can make one, as the old may be what is damaged."""
    pack, index = f"objects/pack/{name}.pack", f"objects/pack/{name}.idx"
    (view.path / pack).hardlink_to(repository.path / pack)
    try:
        run_git(view.path, "index-pack", pack, cancel=cancel)
    except GitError:
        with suppress(FileNotFoundError):
            (view.path / index).hardlink_to(repository.path / index)


def _save(
    source: Repository, target: Repository, tips: list[Oid], saved: list[Oid], cancel: Cancel
) -> None:
    """Copy all of `tips` at once if that works, or else each half by itself."""
    if not tips:
        return
    try:
        _copy(source, target, tips, saved, cancel)
    except GitError as error:
        if _CANNOT_WRITE.search(str(error)):
            raise  # Only history that cannot be read may be given up.
        if middle := len(tips) // 2:
            _save(source, target, tips[:middle], saved, cancel)
            _save(source, target, tips[middle:], saved, cancel)
    else:
        saved += tips


def _copy(
    source: Repository, target: Repository, tips: list[Oid], saved: list[Oid], cancel: Cancel
) -> None:
    if not (tips := sorted(set(tips) - target.present(tips))):
        return
    revisions = [*tips, *(f"^{oid}" for oid in saved)]
    for name in build_packs(source, target, revisions, "--revs", cancel=cancel):
        # Indexed afresh, so that every object is hashed and every reference followed.
        for suffix in (".idx", ".rev"):
            (target.pack_directory / f"{name}{suffix}").unlink(missing_ok=True)
        run_git(target.path, "index-pack", links_only(), f"objects/pack/{name}.pack", cancel=cancel)
