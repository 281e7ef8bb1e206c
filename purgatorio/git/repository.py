"""One bare repository on disk. Anyone may read it; only its `RepositoryActor` writes."""

import os
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from purgatorio.cancel import Cancel
from purgatorio.git.command import lines, run_git
from purgatorio.git.files import (
    read_file,
    replace_file,
    replace_unsynced,
    sync_directory,
    write_file,
)
from purgatorio.git.packs import (
    Damaged,
    check_packs,
    naming_damage,
    objects_present,
    packs_in,
    survey,
)
from purgatorio.git.ref_table import RefTable
from purgatorio.nostr.nip34.address import Oid

_CONFIG = b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n[gc]\n\tauto = 0\n"
_UNBORN_HEAD = b"ref: refs/heads/main\n"
_SERVED_MARK = "git-daemon-export-ok"
# The index comes last, because it is what makes a pack visible.
PACK_SUFFIXES = (".pack", ".rev", ".bitmap", ".keep", ".idx")
GUEST_MARK = ".keep"
"""Beside a pack that no maintainer has signed for. Git knows the suffix, and leaves it alone."""
NO_EPOCH = (0, 0)
REPACK_STAMP = "repacked"
_LARGE_INDEX_BYTES = 280_000
"""About 10,000 objects."""


@dataclass(frozen=True)
class Repository:
    path: Path

    @cached_property
    def pack_directory(self) -> Path:
        return self.path / "objects/pack"

    def exists(self) -> bool:
        return os.path.isdir(self.path)

    def create(self, packs: str | None = None) -> None:
        """Written directly: `git init` takes ten times as long and reads the host's templates."""
        for name in ("", "objects", "refs"):
            with suppress(FileExistsError):
                os.mkdir(self._at(name))
        if packs:
            os.rename(packs, self._at("objects/pack"))
            sync_directory(self._at("objects/pack"))
        else:
            os.makedirs(self._at("objects/pack"), exist_ok=True)
        write_file(self._at("config"), _CONFIG)
        write_file(self._at("HEAD"), _UNBORN_HEAD)
        sync_directory(self._at("objects"))
        sync_directory(self.path)

    def _at(self, name: str) -> str:
        """Joining with `pathlib` would cost more than most of what is then done."""
        return f"{self.path}/{name}"

    def packs(self) -> frozenset[str]:
        return packs_in(self.pack_directory)

    def size(self, packs: Container[str] | None = None) -> int:
        """Of these packs with their indexes, or of all."""
        sizes = self._file_sizes().items()
        return sum(size for name, size in sizes if packs is None or name.partition(".")[0] in packs)

    def awaits_bitmap(self) -> bool:
        """It is large, and has never been repacked."""
        indexes = (self.pack_directory / f"{name}.idx" for name in self.packs())
        is_large = any(index.stat().st_size > _LARGE_INDEX_BYTES for index in indexes)
        return is_large and not (self.path / REPACK_STAMP).exists()

    def guest_packs(self) -> frozenset[str]:
        return frozenset(mark.stem for mark in self.pack_directory.glob(f"*{GUEST_MARK}"))

    def measure(self) -> tuple[int, int]:
        """The bytes that maintainers have signed for, and those of guests."""
        sizes = self._file_sizes()
        guests = sum(
            size for name, size in sizes.items() if name.partition(".")[0] + GUEST_MARK in sizes
        )
        return sum(sizes.values()) - guests, guests

    def _file_sizes(self) -> dict[str, int]:
        sizes = {}
        with suppress(FileNotFoundError), os.scandir(self.pack_directory) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    sizes[entry.name] = entry.stat().st_size
        return sizes

    def walk(
        self,
        tips: Iterable[Oid],
        beyond: Iterable[Oid] = (),
        *options: str,
        cancel: Cancel | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[Oid]:
        """The commits that `tips` lead to, but for the history of `beyond`. All must be here."""
        revisions = lines([*tips, *(f"^{oid}" for oid in beyond)])
        arguments = ("rev-list", *options, "--stdin")
        listing = run_git(self.path, *arguments, stdin=revisions, cancel=cancel, env=env)
        return listing.decode().split()

    def reached(
        self, tips: Iterable[Oid], beyond: Iterable[Oid] = (), env: Mapping[str, str] | None = None
    ) -> frozenset[Oid]:
        """Like `walk`, with every kind of object."""
        return frozenset(self.walk(tips, beyond, "--objects", "--no-object-names", env=env))

    def present(self, oids: Iterable[str]) -> frozenset[Oid]:
        """Which of `oids` are here. An object that is here has its whole history."""
        return objects_present(self.pack_directory, oids)

    def whole_and_present(self, oids: Iterable[str]) -> frozenset[Oid]:
        """Like `present`, but a damaged repository has nothing."""
        with suppress(Damaged):
            if found := self.present(oids):
                self.check_packs()
                return found
        return frozenset()

    def check_packs(self) -> None:
        """Raises `Damaged`."""
        check_packs(self.pack_directory, self.packs())

    def survey(self, oids: Iterable[str]) -> tuple[frozenset[Oid], frozenset[Oid]]:
        """Which of `oids` are here, and which of those are no commits. Raises `Damaged`."""
        return survey(self.pack_directory, oids)

    def not_commits(self, oids: Iterable[Oid]) -> frozenset[Oid]:
        return self.survey(oids)[1]

    def refs(self) -> dict[str, Oid]:
        return self.ref_table().everything()

    def branches_and_tags(self, also: Iterable[str] = ()) -> dict[str, Oid]:
        """With the refs named in `also`. It costs next to nothing by how many others there are."""
        table = self.ref_table()
        named = {name: oid for name in also if (oid := table.get(name))}
        return table.under("refs/heads/") | table.under("refs/tags/") | named

    def ref_table(self) -> RefTable:
        try:
            table = RefTable.read(read_file(self._at("packed-refs")))
        except FileNotFoundError:
            table = RefTable([])
        if table and not self._loose_refs():
            return table
        from dulwich.refs import DiskRefsContainer  # Slow to import, and seldom needed.

        with naming_damage("packed-refs"):
            found = DiskRefsContainer(self.path).as_dict().items()
        named = ((name.decode(errors="surrogateescape"), oid.decode()) for name, oid in found)
        return RefTable.of({name: oid for name, oid in named if name != "HEAD"})

    def update(
        self, refs: Mapping[str, Oid | None], head: str | None = None, served: bool = False
    ) -> None:
        """None deletes a ref. All move in one step, since they are kept in `packed-refs` alone.

        Refs, HEAD and the mark share one sync, so a power cut before it may keep any of them.
        The caller's dirty mark in the database then has the next start do it again.
        """
        is_newly_served = served and not self.was_served()
        if refs:
            table = self.ref_table()
            for name, oid in refs.items():
                table.set(name, oid)
            self._write_refs(table)
        if head:
            replace_unsynced(self._at("HEAD"), f"ref: {head}\n".encode())
        if is_newly_served:
            os.close(os.open(self._at(_SERVED_MARK), os.O_WRONLY | os.O_CREAT, 0o666))
        if refs or head or is_newly_served:
            sync_directory(self.path)

    def set_refs(self, refs: Mapping[str, Oid]) -> None:
        self._write_refs(RefTable.of(refs))
        sync_directory(self.path)

    def _write_refs(self, table: RefTable) -> None:
        replace_unsynced(self._at("packed-refs"), bytes(table))
        if loose := self._loose_refs():
            sync_directory(self.path)
            for path in loose:
                os.unlink(path)

    def _loose_refs(self) -> list[str]:
        """These are somebody else's doing, and hide ours."""
        with suppress(OSError):
            if not os.listdir(self._at("refs")):
                return []
        walk = os.walk(self._at("refs"))
        return [os.path.join(directory, name) for directory, _, names in walk for name in names]

    def head(self) -> str:
        text = read_file(self._at("HEAD")).decode(errors="replace")
        return text.removesuffix("\n").removeprefix("ref: ")

    def clear_debris(self) -> None:
        """Remove the locks and half-written packs that a kill leaves behind."""
        for lock in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
            lock.unlink()
        # A pack that has only lost its index stays: it may be the last copy, and can be salvaged.
        for file in self.pack_directory.glob("tmp_*"):
            file.unlink()

    def was_served(self) -> bool:
        return os.path.exists(self._at(_SERVED_MARK))

    def mark_served(self) -> None:
        self.update({}, served=True)

    def epoch(self) -> tuple[int, int]:
        """Changes whenever objects go away: by pruning, or with the whole repository."""
        try:
            status = os.stat(self._at("config"))
        except FileNotFoundError:
            return NO_EPOCH
        return status.st_ino, status.st_mtime_ns

    def start_epoch(self) -> None:
        replace_file(self.path / "config", (self.path / "config").read_bytes())
