"""The one way in for git objects, pushed, fetched or copied.

A pack is indexed beside the repository, never in it, and git refuses it unless everything that
it refers to is in the pack or already here. Hence a present object has its whole history.
"""

import re
import shutil
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git import bounds, fsck
from purgatorio.git.command import failure_of, spawn_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory
from purgatorio.git.journal import change_packs, link_pack
from purgatorio.git.packs import objects_in, objects_present, packs_in
from purgatorio.git.quotas import Usage, room_left
from purgatorio.git.repository import GUEST_MARK, NO_EPOCH, Repository
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.settings import Settings
from purgatorio.text import size

_EMPTY_PACK_BYTES = 32
_DISK_CHECK_BYTES = 1 << 20

DISK_IS_LOW = "the server's disk is full, but for a reserve for its owners' ordinary pushes"


class NoRoom(PurgatorioError):
    """New data would pass a size limit, a quota or the floor on free disk."""


class BadPack(PurgatorioError):
    """A pack is corrupt, malformed or lacks history."""


@dataclass(frozen=True, slots=True)
class Quarantine:
    """A scratch object directory for one transfer. Whoever holds it publishes or discards it."""

    settings: Settings
    repo: RepoAddress
    path: Path
    epoch: tuple[int, int]
    limit_setting: str
    guest: bool
    """No maintainer has signed for the data, so it counts against the guests' allowance."""
    usage: Usage

    @classmethod
    def open(
        cls,
        settings: Settings,
        repo: RepoAddress,
        limit_setting: str = "max_pack_bytes",
        guest: bool = False,
        usage: Usage | None = None,
    ) -> Self:
        data, guest = DataDirectory(settings.data), guest or repo.contributor
        epoch, usage = data.repository(repo).epoch(), usage or Usage()
        quarantine = cls(settings, repo, data.scratch(), epoch, limit_setting, guest, usage)
        (quarantine.path / "pack").mkdir()
        return quarantine

    def receive(self, pack: Iterable[bytes], cancel: Cancel) -> None:
        """Stream one pack through git. Raises `NoRoom`, `BadPack`, `GitError` or `Cancelled`."""
        settings = self.settings
        with bounds.incoming(self._metered(pack), settings.max_object_bytes, self.path) as incoming:
            file = self._index(incoming, cancel)
        depth = settings.max_delta_depth
        is_too_deep = incoming.objects > depth and bounds.is_deeper_than(depth, file)
        if is_too_deep or not incoming.objects:
            file.with_suffix(".idx").unlink()
        if is_too_deep:
            raise BadPack(f"the pack has a chain of more than {depth} deltas (max-delta-depth)")
        if incoming.objects:  # Its index, and the bases of a thin pack, can far outweigh what came.
            self._check_disk()

    def present(self, oids: Iterable[str]) -> frozenset[Oid]:
        """Which of `oids` the repository would have after publishing."""
        wanted = frozenset(oids)
        received = objects_present(self.path / "pack", wanted)
        return received | self._base().present(wanted - received)

    def objects(self) -> frozenset[Oid]:
        return objects_in(self.path / "pack", packs_in(self.path / "pack"))

    def beyond(self, tips: Iterable[Oid], known: Iterable[Oid]) -> frozenset[Oid]:
        """What `tips` would lead to after publishing, but for the history of `known`."""
        base = self._base()
        return base.reached(self.present(tips), base.present(known), self._with_repository())

    def is_empty(self) -> bool:
        return not packs_in(self.path / "pack")

    def publish(self) -> None:
        """Move the packs into the repository. Only the repository's owner may call this."""
        data = DataDirectory(self.settings.data)
        packs = packs_in(self.path / "pack")
        if not packs:
            return
        repository = data.ensure(self.repo) if self.repo.contributor else data.repository(self.repo)
        if not repository.exists():
            raise PurgatorioError("the repository was removed during the transfer")
        # Transfers that ran side by side were each promised the same room.
        for room, reason in self._quotas():
            if room < 0:
                raise NoRoom(reason)
        if self.epoch not in (repository.epoch(), NO_EPOCH):
            # Objects that git's check relied on may be gone.
            raise PurgatorioError("the repository changed during the transfer; try again")
        if self.guest:
            for name in packs - repository.packs():
                (self.path / "pack" / f"{name}{GUEST_MARK}").touch()
        if len(packs) > 1:
            change_packs(data, self.repo, [self.path / "pack" / name for name in packs])
        else:
            (name,) = packs
            link_pack(self.path / "pack", name, repository.pack_directory)
            sync_directory(repository.pack_directory)

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _base(self) -> Repository:
        data = DataDirectory(self.settings.data)
        repository = data.repository(self.repo)
        existed = self.epoch != NO_EPOCH and repository.exists()
        return repository if existed else data.empty_repository

    def _with_repository(self) -> dict[str, str]:
        """For a git that is to see both. A colon in an identifier would split an absolute path."""
        return {
            "GIT_OBJECT_DIRECTORY": str(self.path),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects",
        }

    def _metered(self, pack: Iterable[bytes]) -> Iterator[bytes]:
        room, reason = self._room()
        received = 0
        for chunk in pack:
            received += len(chunk)
            if received > max(room, _EMPTY_PACK_BYTES):
                raise NoRoom(reason)
            if received % _DISK_CHECK_BYTES < len(chunk):
                self._check_disk()
            yield chunk

    def _index(self, incoming: bounds.Incoming, cancel: Cancel) -> Path:
        """Return the pack's file."""
        arguments = [
            # A larger file that comes whole is streamed, and takes no memory.
            *("-c", f"core.bigFileThreshold={self.settings.max_object_bytes}"),
            *("index-pack", "--stdin", "--fix-thin", "--no-rev-index"),
            f"--threads={incoming.threads}",
            fsck.admitting(self.settings.allow_malformed_trees),
        ]
        env = self._with_repository() | {"GIT_ALLOC_LIMIT": str(incoming.largest_block)}
        received = 0
        with (
            (self.path / "log").open("w+b") as log,
            spawn_git(self._base().path, arguments, cancel, env, log) as git,
        ):
            assert git.stdin is not None and git.stdout is not None
            bounds.limit_time(git.pid, getattr(self.settings, self.limit_setting))
            with suppress(BrokenPipeError):  # Git has given up, and its log says why.
                for chunk in incoming.chunks:
                    received += git.stdin.write(chunk)
                git.stdin.close()
            bounds.limit_time(git.pid, received)
            if git.wait() != 0:
                cancel.check()
                self._check_disk()
                log.seek(max(0, log.seek(0, 2) - 4096))
                raise self._refusal(git.returncode, log.read())
            return self.path / f"pack/pack-{git.stdout.read().split()[1].decode()}.pack"

    def _refusal(self, status: int, complaint: bytes) -> PurgatorioError:
        if status == -signal.SIGXCPU:
            return BadPack("the pack takes more work to unpack than its size allows")
        if status < 0:
            return failure_of(status, complaint)
        if re.search(rb"(?m)^fatal: attempting to allocate \d+ over limit", complaint):
            most = size(self.settings.max_object_bytes)
            return BadPack(f"the pack needs over {most} to unpack one object (max-object-bytes)")
        return BadPack(fsck.explain(complaint))

    def _room(self) -> tuple[int, str]:
        """The bytes that may still come, and what to say when more do."""
        limit = getattr(self.settings, self.limit_setting)
        name = self.limit_setting.replace("_", "-")
        per_pack = (limit - self._size(), f"the pack is larger than {size(limit)} ({name})")
        return min(per_pack, self._disk_room(), *self._quotas())

    def _quotas(self) -> list[tuple[int, str]]:
        quotas = room_left(self.settings, self.repo, self.guest, self.usage)
        return [(left - self._size(), reason) for left, reason in quotas]

    def _disk_room(self) -> tuple[int, str]:
        free = DataDirectory(self.settings.data).free_bytes()
        room = free - self.settings.min_free_bytes
        if self.usage.reserved and room > 0:
            return room - self.usage.reserved, DISK_IS_LOW
        return room, disk_is_full(self.settings)

    def _check_disk(self) -> None:
        room, reason = self._disk_room()
        if room <= 0:
            raise NoRoom(reason)

    def _size(self) -> int:
        packs = self.path / "pack"
        return sum((packs / f"{name}.pack").stat().st_size for name in packs_in(packs))


def disk_is_full(settings: Settings) -> str:
    floor = size(settings.min_free_bytes)
    return f"the server's disk is full: it keeps {floor} free (min-free-bytes)"
