"""One bare repository on disk. Anyone may read it; only its `RepositoryActor` writes."""

import os
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dulwich.refs import DiskRefsContainer

from purgatorio.cancel import Cancel
from purgatorio.git.command import lines, run_git
from purgatorio.git.files import replace_file, sync_directory, sync_way_to, write_file
from purgatorio.git.packs import (
    Damaged,
    check_packs,
    naming_damage,
    not_commits,
    objects_present,
    packs_in,
)
from purgatorio.git.ref_table import RefTable
from purgatorio.nostr.nip34.address import Oid

_CONFIG = b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n[gc]\n\tauto = 0\n"
_UNBORN_HEAD = b"ref: refs/heads/master\n"
# The index comes last, because it is what makes a pack visible.
PACK_SUFFIXES = (".pack", ".rev", ".bitmap", ".keep", ".idx")
GUEST_MARK = ".keep"
"""Beside a pack that no maintainer has signed for. Git knows the suffix, and leaves it alone."""
NO_EPOCH = (0, 0)


@dataclass(frozen=True)
class Repository:
    path: Path

    @cached_property
    def pack_directory(self) -> Path:
        return self.path / "objects/pack"

    def exists(self) -> bool:
        return self.path.is_dir()

    def create(self) -> None:
        """Written directly: `git init` takes ten times as long and reads the host's templates."""
        for name in ("", "objects", "objects/pack", "refs"):
            (self.path / name).mkdir(exist_ok=True)
        write_file(self.path / "config", _CONFIG)
        write_file(self.path / "HEAD", _UNBORN_HEAD)
        sync_way_to(self.pack_directory, self.path)

    def packs(self) -> frozenset[str]:
        return packs_in(self.pack_directory)

    def size(self, packs: Container[str] | None = None) -> int:
        """Of these packs with their indexes, or of all."""
        total = 0
        with suppress(FileNotFoundError), os.scandir(self.pack_directory) as entries:
            for entry in entries:
                if packs is None or entry.name.partition(".")[0] in packs:
                    with suppress(FileNotFoundError):
                        total += entry.stat().st_size
        return total

    def guest_packs(self) -> frozenset[str]:
        return frozenset(mark.stem for mark in self.pack_directory.glob(f"*{GUEST_MARK}"))

    def measure(self) -> tuple[int, int]:
        """The bytes that maintainers have signed for, and those of guests."""
        guests = self.guest_packs()
        theirs = self.size(guests) if guests else 0
        return self.size() - theirs, theirs

    def reached(
        self, tips: Iterable[Oid], beyond: Iterable[Oid] = (), env: Mapping[str, str] | None = None
    ) -> frozenset[Oid]:
        """All objects that `tips` lead to, but for the history of `beyond`. All must be here."""
        walk = ("rev-list", "--objects", "--no-object-names", "--stdin")
        revisions = lines([*tips, *(f"^{oid}" for oid in beyond)])
        return frozenset(run_git(self.path, *walk, stdin=revisions, env=env).decode().split())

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
        check_packs(self.pack_directory)

    def not_commits(self, oids: Iterable[Oid]) -> frozenset[Oid]:
        """Which of `oids` are here as trees, blobs or tags."""
        return not_commits(self.pack_directory, oids)

    def recent_history(self, tips: Sequence[Oid], count: int, cancel: Cancel) -> list[Oid]:
        """The latest commits under `tips`. Git reads them, since one may be of any size."""
        walk = ("rev-list", f"--max-count={count}", "--ignore-missing", "--stdin")
        return run_git(self.path, *walk, stdin=lines(tips), cancel=cancel).decode().split()

    @naming_damage("packed-refs")
    def refs(self) -> dict[str, Oid]:
        container = DiskRefsContainer(self.path)
        found = container.as_dict() if self._loose_refs() else container.get_packed_refs()
        named = ((name.decode(errors="surrogateescape"), oid) for name, oid in found.items())
        return {name: oid.decode() for name, oid in named if name != "HEAD"}

    def branches_and_tags(self, also: Iterable[str] = ()) -> dict[str, Oid]:
        """With the refs named in `also`. It costs next to nothing by how many others there are."""
        table = self.ref_table()
        named = {name: oid for name in also if (oid := table.get(name))}
        return table.under("refs/heads/") | table.under("refs/tags/") | named

    def ref_table(self) -> RefTable:
        with suppress(FileNotFoundError):
            table = RefTable.read((self.path / "packed-refs").read_bytes())
            if table and not self._loose_refs():
                return table
        return RefTable.of(self.refs())

    def update_refs(self, changes: Mapping[str, Oid | None]) -> None:
        """None deletes a ref."""
        table = self.ref_table()
        for name, oid in changes.items():
            table.set(name, oid)
        self._write_refs(table)

    def set_refs(self, refs: Mapping[str, Oid]) -> None:
        self._write_refs(RefTable.of(refs))

    def _write_refs(self, table: RefTable) -> None:
        """All change in one atomic step, since they are kept in `packed-refs` alone."""
        replace_file(self.path / "packed-refs", bytes(table))
        for path in self._loose_refs():
            os.unlink(path)

    def _loose_refs(self) -> list[str]:
        """These are somebody else's doing, and hide ours."""
        walk = os.walk(self.path / "refs")
        return [os.path.join(directory, name) for directory, _, names in walk for name in names]

    def head(self) -> str:
        text = (self.path / "HEAD").read_text("utf-8", errors="replace")
        return text.removesuffix("\n").removeprefix("ref: ")

    def set_head(self, branch: str) -> None:
        if self.head() != branch:
            replace_file(self.path / "HEAD", f"ref: {branch}\n".encode())

    def clear_debris(self) -> None:
        """Remove the locks and half-written packs that a kill leaves behind."""
        for lock in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
            lock.unlink()
        # A pack that has only lost its index stays: it may be the last copy, and can be salvaged.
        for file in self.pack_directory.glob("tmp_*"):
            file.unlink()

    def was_served(self) -> bool:
        return (self.path / "git-daemon-export-ok").exists()

    def mark_served(self) -> None:
        if not self.was_served():
            write_file(self.path / "git-daemon-export-ok", b"")
            sync_directory(self.path)

    def epoch(self) -> tuple[int, int]:
        """Changes whenever objects go away: by pruning, or with the whole repository."""
        try:
            status = (self.path / "config").stat()
        except FileNotFoundError:
            return NO_EPOCH
        return status.st_ino, status.st_mtime_ns

    def start_epoch(self) -> None:
        replace_file(self.path / "config", (self.path / "config").read_bytes())
