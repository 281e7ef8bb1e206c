"""Commits, trees, files and diffs. Git reads them, since one may be of any size."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

from purgatorio.cancel import Cancel
from purgatorio.git.command import GitError, lines, run_git, spawn_git
from purgatorio.nostr.event import EventId, is_hex32
from purgatorio.nostr.nip34.address import Oid, is_oid
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.settings import MIB
from purgatorio.web.repository.limits import remembered

MAX_OUTPUT_BYTES = 4 * MIB
MAX_DIFF_BYTES = MIB

_OPTIONS = ("--literal-pathspecs", "-c", "core.quotePath=false", "-c", "core.bigFileThreshold=4m")
_COMMIT = "--format=%H%x00%P%x00%an%x00%at%x00"
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_MODES = {"040000": "directory", "120000": "link", "160000": "submodule"}


@dataclass(frozen=True, slots=True)
class Commit:
    oid: Oid
    parents: list[Oid]
    author: str
    at: int
    subject: str
    body: str


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    kind: str
    """`file`, `directory`, `link` or `submodule`."""
    oid: Oid
    size: int


@dataclass(frozen=True, slots=True)
class Objects:
    path: Path

    def as_commit(self, text: str) -> Oid | None:
        """The commit that an object id names, through any tags."""
        if is_oid(text):
            with suppress(GitError):
                return self._read("rev-parse", "--verify", f"{text}^{{commit}}").decode().strip()
        return None

    def is_under(self, commit: Oid, tips: Iterable[Oid]) -> bool:
        excluded = lines([f"^{tip}" for tip in tips])
        return not self._read("rev-list", "--max-count=1", commit, "--stdin", stdin=excluded)

    def proposing(self, commit: Oid) -> list[EventId]:
        """The ids under refs/nostr/ whose history has `commit`."""
        listing = ("--count=1000", "--format=%(refname:lstrip=2)", f"--contains={commit}")
        found = run_git(self.path, "for-each-ref", *listing, NOSTR_REFS)
        return list(filter(is_hex32, _text(found).split()))

    def merge_base(self, one: Oid, other: Oid) -> Oid | None:
        with suppress(GitError):
            return self._read("merge-base", one, other).decode().strip()
        return None

    def commit(self, oid: Oid) -> Commit:
        output = self._read("log", "--max-count=1", f"{_COMMIT}%B", oid, "--")
        return _commit(_text(output).split("\0"))

    def log(self, revisions: str, count: int, skip: int = 0, path: str = "") -> list[Commit]:
        """With their subjects only."""
        limits = (f"--max-count={count}", f"--skip={skip}", revisions, "--", *filter(None, [path]))
        output = self._read("log", "-z", f"{_COMMIT}%<(200,trunc)%s", *limits)
        fields = _text(output).split("\0")[:-1]
        return [_commit(fields[start : start + 5]) for start in range(0, len(fields) - 4, 5)]

    def entry(self, commit: Oid, path: str) -> Entry | None:
        if not path:
            return Entry("", "directory", commit, 0)
        if "\0" in path or {"", ".", ".."}.intersection(path.split("/")):
            return None
        return next(iter(_entries(self._read("ls-tree", "-z", "-l", commit, "--", path))), None)

    def entries(self, tree: Oid) -> tuple[list[Entry], bool]:
        """Directories first, and whether these are all."""
        output = self._read("ls-tree", "-z", "-l", tree)
        found = sorted(_entries(output), key=lambda e: (e.kind != "directory", e.name.casefold()))
        return found, len(output) < MAX_OUTPUT_BYTES

    def content(self, entry: Entry) -> bytes:
        return self._read("cat-file", "blob", entry.oid, limit=entry.size + 1)

    def diff(self, base: Oid | None, commit: Oid) -> tuple[str, bool]:
        """And whether that is all of it."""
        sides = (base or _EMPTY_TREE, commit)
        output = self._read("diff-tree", "-r", "-p", "-M", *sides, limit=MAX_DIFF_BYTES)
        return _text(output), len(output) < MAX_DIFF_BYTES

    def described(self, refs: Iterable[tuple[str, Oid]]) -> dict[str, tuple[int, str]]:
        """The time and subject of each ref's tag or commit."""
        named = dict(refs)
        fields = "--format=%(refname)%00%(creatordate:unix)%00%(subject)"
        # The ids are no use to git, but keep the answer from being remembered once a ref moves.
        output = self._read("for-each-ref", fields, *named, *named.values()) if named else b""
        rows = (line.split("\0") for line in _text(output).split("\n"))
        return {row[0]: (_time(row[1]), row[2]) for row in rows if len(row) == 3}

    @remembered
    def _read(self, *arguments: str, stdin: bytes = b"", limit: int = MAX_OUTPUT_BYTES) -> bytes:
        """Git is stopped at `limit`, since a small object can stand for an endless output."""
        with spawn_git(self.path, (*_OPTIONS, *arguments), Cancel(), stderr=DEVNULL) as git:
            assert git.stdin and git.stdout
            with suppress(BrokenPipeError), git.stdin:
                git.stdin.write(stdin)
            output = git.stdout.read(limit)
            if len(output) < limit and git.wait() != 0:
                raise GitError(f"git {arguments[0]} failed")
            return output


def _text(output: bytes) -> str:
    return output.decode(errors="replace")


def _time(text: str) -> int:
    return int(text[:18]) if text.isascii() and text.isdigit() else 0


def _commit(fields: list[str]) -> Commit:
    oid, parents, author, at, message, *_ = *fields, "", "", "", ""
    subject, _break, body = message.strip().partition("\n")
    return Commit(oid, parents.split()[:16], author, _time(at), subject, body.strip("\n"))


def _entries(output: bytes) -> list[Entry]:
    found = []
    for record in output.decode(errors="surrogateescape").split("\0")[:-1]:
        facts, _, path = record.partition("\t")
        mode, _, oid, size = facts.split()
        length = int(size) if size.isdigit() else 0
        found.append(Entry(path.rpartition("/")[2], _MODES.get(mode, "file"), oid, length))
    return found
