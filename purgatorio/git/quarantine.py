"""The one way in for git objects, pushed, fetched or copied.

A pack is indexed beside the repository, never in it, and git refuses it unless everything that
it refers to is in the pack or already here. Hence a present object has its whole history.
"""

import os
import re
import shutil
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git import bounds, fsck
from purgatorio.git.command import failure_of, spawn_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory
from purgatorio.git.journal import change_packs, link_pack
from purgatorio.git.packs import objects_in, objects_present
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


class Quarantine:
    """A scratch object directory for one transfer. Whoever holds it publishes or discards it."""

    def __init__(
        self,
        settings: Settings,
        repo: RepoAddress,
        limit_setting: str = "max_pack_bytes",
        guest: bool = False,
        usage: Usage | None = None,
    ) -> None:
        self.settings, self.repo = settings, repo
        self.guest = guest or repo.contributor
        """No maintainer has signed for the data, so it counts against the guests' allowance."""
        self._limit_setting, self._usage = limit_setting, usage or Usage()
        self._data = data = DataDirectory(settings.data)
        self._repository = data.repository(repo)
        self._epoch = self._repository.epoch()
        self._path = data.scratch()
        self._directory = self._path / "pack"
        self._directory.mkdir()
        self._packs: dict[str, int] = {}
        """Those that have passed, with their sizes."""

    def receive(self, pack: Iterable[bytes], cancel: Cancel) -> None:
        """Stream one pack through git. Raises `NoRoom`, `BadPack`, `GitError` or `Cancelled`."""
        try:
            self._take(pack, cancel)
        except BaseException:
            self._drop_leftovers()
            raise

    def present(self, oids: Iterable[str]) -> frozenset[Oid]:
        """Which of `oids` the repository would have after publishing."""
        wanted = frozenset(oids)
        received = objects_present(self._directory, wanted, self._packs)
        if rest := wanted - received:
            return received | self._base().present(rest)
        return received

    def objects(self) -> frozenset[Oid]:
        return objects_in(self._directory, self._packs)

    def beyond(self, tips: Iterable[Oid], known: Iterable[Oid]) -> frozenset[Oid]:
        """What `tips` would lead to after publishing, but for the history of `known`."""
        base = self._base()
        return base.reached(self.present(tips), base.present(known), self._with_repository())

    def is_empty(self) -> bool:
        return not self._packs

    def publish(self, may_create: bool = False) -> None:
        """Move the packs into the repository. Only the repository's owner may call this."""
        if not self._packs:
            return
        data, repository = self._data, self._repository
        if self.repo.contributor:
            data.ensure(self.repo)
        if not (exists := repository.exists()) and not may_create:
            raise PurgatorioError("the repository was removed during the transfer")
        # Transfers that ran side by side were each promised the same room.
        for room, reason in self._quotas():
            if room < 0:
                raise NoRoom(reason)
        if self._epoch != NO_EPOCH and self._epoch != repository.epoch():
            # Objects that git's check relied on may be gone.
            raise PurgatorioError("the repository changed during the transfer; try again")
        if self.guest:
            for name in self._packs.keys() - repository.packs():
                (self._directory / f"{name}{GUEST_MARK}").touch()
        if not exists:
            os.unlink(f"{self._path}/log")
            data.create(repository, self._path)
        elif len(self._packs) > 1:
            change_packs(data, self.repo, [self._directory / name for name in self._packs])
        else:
            (name,) = self._packs
            link_pack(self._directory, name, repository.pack_directory)
            sync_directory(repository.pack_directory)

    def discard(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)

    def _take(self, pack: Iterable[bytes], cancel: Cancel) -> None:
        largest, depth = self.settings.max_object_bytes, self.settings.max_delta_depth
        with bounds.incoming(self._metered(pack), largest, self._path) as incoming:
            name = self._index(incoming, cancel)
        file = f"{self._directory}/{name}.pack"
        if incoming.objects > depth and bounds.is_deeper_than(depth, Path(file)):
            raise BadPack(f"the pack has a chain of more than {depth} deltas (max-delta-depth)")
        if incoming.objects:
            self._packs[name] = os.stat(file).st_size
            self._check_disk()  # Its index, and the bases of a thin pack, can far outweigh it.
        else:
            self._drop_leftovers()

    def _drop_leftovers(self) -> None:
        """Git would let the next pack build on one that was refused, or cut off at its very end."""
        for file in self._directory.glob("*"):
            if file.stem not in self._packs:
                file.unlink()

    def _base(self) -> Repository:
        existed = self._epoch != NO_EPOCH and self._repository.exists()
        return self._repository if existed else self._data.empty_repository

    def _with_repository(self) -> dict[str, str]:
        """For a git that is to see both. A colon in an identifier would split an absolute path."""
        return {
            "GIT_OBJECT_DIRECTORY": str(self._path),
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

    def _index(self, incoming: bounds.Incoming, cancel: Cancel) -> str:
        """Return the pack's name."""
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
            open(f"{self._path}/log", "w+b", buffering=0) as log,
            spawn_git(self._base().path, arguments, cancel, env, log) as git,
        ):
            assert git.stdin is not None and git.stdout is not None
            bounds.limit_time(git.pid, getattr(self.settings, self._limit_setting))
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
            return f"pack-{git.stdout.read().split()[1].decode()}"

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
        limit = getattr(self.settings, self._limit_setting)
        name = self._limit_setting.replace("_", "-")
        per_pack = (limit - self._size(), f"the pack is larger than {size(limit)} ({name})")
        return min(per_pack, self._disk_room(), *self._quotas())

    def _quotas(self) -> list[tuple[int, str]]:
        quotas = room_left(self.settings, self.repo, self.guest, self._usage)
        return [(left - self._size(), reason) for left, reason in quotas]

    def _disk_room(self) -> tuple[int, str]:
        free = self._data.free_bytes()
        room = free - self.settings.min_free_bytes
        if self._usage.reserved and room > 0:
            return room - self._usage.reserved, DISK_IS_LOW
        return room, disk_is_full(self.settings)

    def _check_disk(self) -> None:
        room, reason = self._disk_room()
        if room <= 0:
            raise NoRoom(reason)

    def _size(self) -> int:
        return sum(self._packs.values())


def disk_is_full(settings: Settings) -> str:
    floor = size(settings.min_free_bytes)
    return f"the server's disk is full: it keeps {floor} free (min-free-bytes)"
