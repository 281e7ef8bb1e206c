"""One bare repository on disk. Anyone may read it; only its `RepositoryActor` writes."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from dulwich.object_format import SHA1
from dulwich.objects import ObjectID
from dulwich.pack import PackIndex, load_pack_index
from dulwich.refs import DiskRefsContainer, Ref, write_packed_refs

from purgatorio.cancel import Cancel
from purgatorio.git.command import lines, run_git
from purgatorio.git.files import replace_file, sync_directory, write_file
from purgatorio.nip34.address import Oid, is_oid

_CONFIG = b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n[gc]\n\tauto = 0\n"
_UNBORN_HEAD = b"ref: refs/heads/master\n"
# The index comes last, because it is what makes a pack visible.
PACK_SUFFIXES = (".pack", ".rev", ".bitmap", ".idx")
NO_EPOCH = (0, 0)


@dataclass(frozen=True, slots=True)
class Repository:
    path: Path

    @property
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
        sync_directory(self.path)

    def packs(self) -> frozenset[str]:
        return packs_in(self.pack_directory)

    def size(self) -> int:
        total = 0
        with suppress(FileNotFoundError), os.scandir(self.pack_directory) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    total += entry.stat().st_size
        return total

    def present(self, oids: Iterable[str]) -> frozenset[Oid]:
        """Which of `oids` are here. An object that is here has its whole history."""
        return objects_present(self.path / "objects", oids)

    def recent_history(self, tips: Sequence[Oid], count: int, cancel: Cancel) -> list[Oid]:
        """The latest commits under `tips`. Git reads them, since one may be of any size."""
        walk = ("rev-list", f"--max-count={count}", "--ignore-missing", "--stdin")
        return run_git(self.path, *walk, stdin=lines(tips), cancel=cancel).decode().split()

    def refs(self) -> dict[str, Oid]:
        container = DiskRefsContainer(self.path)
        found = container.as_dict() if self._loose_refs() else container.get_packed_refs()
        named = ((name.decode(errors="surrogateescape"), oid) for name, oid in found.items())
        return {name: oid.decode() for name, oid in named if name != "HEAD"}

    def set_refs(self, refs: Mapping[str, Oid]) -> None:
        """Replace all refs in one atomic step, by keeping them in `packed-refs` alone."""
        encoded = {
            Ref(name.encode(errors="surrogateescape")): ObjectID(oid.encode())
            for name, oid in refs.items()
        }
        content = io.BytesIO()
        content.write(b"# pack-refs with: sorted \n")  # dulwich cannot read an empty file.
        write_packed_refs(content, encoded)
        replace_file(self.path / "packed-refs", content.getvalue())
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
        (self.path / "git-daemon-export-ok").touch()

    def epoch(self) -> tuple[int, int]:
        """Changes whenever objects go away: by pruning, or with the whole repository."""
        try:
            status = (self.path / "config").stat()
        except FileNotFoundError:
            return NO_EPOCH
        return status.st_ino, status.st_mtime_ns

    def start_epoch(self) -> None:
        replace_file(self.path / "config", (self.path / "config").read_bytes())


def packs_in(directory: Path) -> frozenset[str]:
    """The names, without suffix, of the packs that have an index."""
    try:
        names = set(os.listdir(directory))
    except FileNotFoundError:
        return frozenset()
    indexed = (name.removesuffix(".idx") for name in names if name.endswith(".idx"))
    return frozenset(stem for stem in indexed if f"{stem}.pack" in names)


def objects_present(objects: Path, oids: Iterable[str]) -> frozenset[Oid]:
    """Pack indexes alone count: a loose object has passed no check of its history."""
    wanted = frozenset(filter(is_oid, oids))
    absent = set(wanted)
    unread = set(packs_in(objects / "pack")) if wanted else set()
    read = set()
    while absent and unread:
        read.add(name := unread.pop())
        try:
            with closing(load_pack_index(f"{objects}/pack/{name}.idx", SHA1)) as index:
                absent = {oid for oid in absent if not _lists(index, oid)}
        except FileNotFoundError:  # A repack has put another in its place.
            unread = set(packs_in(objects / "pack")) - read
    return wanted - absent


def _lists(index: PackIndex, oid: Oid) -> bool:
    try:
        index.object_offset(ObjectID(oid.encode()))
    except KeyError:
        return False
    return True
