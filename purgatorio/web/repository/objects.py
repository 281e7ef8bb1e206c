"""Commits, trees, files and diffs. Git reads them, since one may be of any size."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from subprocess import DEVNULL

from msgspec import Struct

from purgatorio.cancel import Cancel
from purgatorio.git.command import GitError, lines, run_git, spawn_git
from purgatorio.nostr.event import EventId, is_hex32
from purgatorio.nostr.nip34.address import Oid, is_oid
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.settings import MIB
from purgatorio.web.repository.budget import remembered
from purgatorio.web.repository.highlight import decoded

MAX_OUTPUT_BYTES = 4 * MIB
MAX_DIFF_BYTES = 8 * MIB

_OPTIONS = ("--literal-pathspecs", "-c", "core.quotePath=false", "-c", "core.bigFileThreshold=4m")
_COMMIT = "--format=%H%x00%P%x00%an%x00%at%x00"
_TIPS_AT_ONCE = 500
"""So few that the question, or the answer, fits into a pipe."""
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_MODES = {"040000": "directory", "120000": "link", "160000": "submodule"}


class Commit(Struct, frozen=True):
    oid: Oid
    parents: list[Oid]
    author: str
    at: int
    subject: str
    body: str

    @property
    def first_parent(self) -> Oid | None:
        return self.parents[0] if self.parents else None


class TreeEntry(Struct, frozen=True):
    name: str
    kind: str
    """`file`, `directory`, `link` or `submodule`."""
    oid: Oid
    size: int


class Objects(Struct, frozen=True):
    path: Path

    def as_commit(self, text: str) -> Oid | None:
        """The commit that an object id names, through any tags."""
        if is_oid(text):
            with suppress(GitError):
                return self._read("rev-parse", "--verify", f"{text}^{{commit}}").decode().strip()
        return None

    def starting_with(self, prefix: str) -> list[Oid]:
        """The objects whose ids begin with these hex digits."""
        return run_git(self.path, "rev-parse", f"--disambiguate={prefix}").decode().split()

    def is_under(self, commit: Oid, tips: Iterable[Oid]) -> bool:
        """Whether the history of any of `tips` has `commit`.

        `rev-list` would stop too early where a commit is dated before its parent.
        """
        distinct = list(dict.fromkeys(tips))
        if commit in distinct:
            return True
        for start in range(0, len(distinct), _TIPS_AT_ONCE):
            commits = filter(None, self._peeled(distinct[start : start + _TIPS_AT_ONCE]))
            if self.merge_base(commit, *commits) == commit:
                return True
        return False

    def _peeled(self, oids: list[Oid]) -> list[Oid | None]:
        """The commit that each leads to. A tag can name a tree or a file, too."""
        asked = lines([f"{oid}^{{commit}}" for oid in oids])
        output = self._read("cat-file", "--batch-check=%(objectname)", stdin=asked)
        return [line if is_oid(line) else None for line in output.decode().splitlines()]

    def proposing(self, commit: Oid) -> list[EventId]:
        """The ids under refs/nostr/ whose history has `commit`."""
        listing = ("--format=%(refname:lstrip=2)", f"--contains={commit}")
        found = run_git(self.path, "for-each-ref", *listing, NOSTR_REFS)
        return list(filter(is_hex32, _text(found).split()))

    def merge_base(self, one: Oid, *others: Oid) -> Oid | None:
        with suppress(GitError):
            return self._read("merge-base", one, *others).decode().strip()
        return None

    def first_parents(self, tip: Oid, without: Oid) -> list[Oid]:
        """Where a branch has been, the newest first, leaving out the history of `without`."""
        output = self._read("rev-list", "--first-parent", tip, f"^{without}").decode()
        return list(filter(is_oid, output.split()))

    def commit(self, oid: Oid) -> Commit:
        return _commit(self._read("log", "--max-count=1", f"{_COMMIT}%B", oid, "--").split(b"\0"))

    def log(self, revisions: list[str], count: int, skip: int = 0, path: str = "") -> list[Commit]:
        """With their subjects only."""
        if not _is_path(path):
            return []
        paths = [path] if path else []
        limits = (f"--max-count={count}", f"--skip={skip}", *revisions, "--", *paths)
        fields = self._read("log", "-z", f"{_COMMIT}%<(200,trunc)%s", *limits).split(b"\0")[:-1]
        return [_commit(fields[start : start + 5]) for start in range(0, len(fields) - 4, 5)]

    def count(self, revisions: list[str]) -> int:
        return int(self._read("rev-list", "--count", *revisions))

    def touched(self, revisions: list[str]) -> set[str]:
        """The paths that these commits change. A merge counts for what it changes by itself."""
        output = self._read("log", "-z", "--format=", "--name-only", "--cc", *revisions, "--")
        return set(_names(output))

    def entry(self, commit: Oid, path: str) -> TreeEntry | None:
        if not path:
            return TreeEntry("", "directory", commit, 0)
        if not _is_path(path):
            return None
        return next(iter(_entries(self._read("ls-tree", "-z", "-l", commit, "--", path))), None)

    def entries(self, tree: Oid) -> tuple[list[TreeEntry], bool]:
        """Directories first, and whether these are all."""
        output = self._read("ls-tree", "-z", "-l", tree)
        found = sorted(_entries(output), key=lambda e: (e.kind != "directory", e.name.casefold()))
        return found, len(output) < MAX_OUTPUT_BYTES

    def measure(self, commit: Oid, most: int) -> tuple[int, int]:
        """How many files and directories it has, and their bytes. Counting stops at `most`."""
        listing = ("ls-tree", "-r", "-t", "--format=%(objectsize)", commit)
        with spawn_git(self.path, listing, Cancel(), stderr=DEVNULL) as git:
            assert git.stdout
            sizes = [int(line) if line[:1].isdigit() else 0 for line in islice(git.stdout, most)]
        return len(sizes), sum(sizes)

    def content(self, entry: TreeEntry) -> bytes:
        return self._read("cat-file", "blob", entry.oid, limit=entry.size + 1)

    def changed_files(self, base: Oid | None, commit: Oid) -> list[tuple[str, str, int, int]]:
        """Each one's name, its former name if it had another, and the lines added and removed."""
        output = self._read("diff-tree", "-r", "-M", "-z", "--numstat", base or _EMPTY_TREE, commit)
        fields, found = iter(_names(output)), []
        for counts in fields:
            added, removed, name = counts.split("\t", 2)
            former = ""
            if not name:  # It was renamed, and its two names follow.
                former, name = next(fields, ""), next(fields, "")
            found.append((name, former, _number(added), _number(removed)))
        return found

    def diff(self, base: Oid | None, commit: Oid, paths: list[str]) -> tuple[bytes, bool]:
        """The diff of these paths, or of all if none is given; and whether it is whole."""
        asked = (base or _EMPTY_TREE, commit, "--", *paths)
        output = self._read("diff-tree", "-r", "-p", "-M", *asked, limit=MAX_DIFF_BYTES)
        return output, len(output) < MAX_DIFF_BYTES

    def described(self, refs: dict[str, Oid]) -> dict[str, tuple[Oid, int, str]]:
        """The commit that each ref leads to, if any, and the time and subject of what it names."""
        fields = "--format=%(refname)%00%(creatordate:unix)%00%(subject)"
        # Answers are remembered by their arguments. The ids match no ref, and are passed only so
        # that git is asked again once a ref has moved.
        output = self._read("for-each-ref", fields, *refs, *refs.values()) if refs else b""
        rows = (_text(line).split("\0") for line in output.split(b"\n"))
        found = {row[0]: (_number(row[1]), row[2]) for row in rows if len(row) == 3}
        peeled = zip(refs, self._peeled(list(refs.values())), strict=True)
        return {name: (commit, *found.get(name, (0, ""))) for name, commit in peeled if commit}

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
    return decoded(output)[0]


def _names(output: bytes) -> list[str]:
    """What `-z` gave, without a last one that is cut short."""
    return output.decode(errors="surrogateescape").split("\0")[:-1]


def _number(text: str) -> int:
    return int(text[:18]) if text.isascii() and text.isdigit() else 0


def _is_path(path: str) -> bool:
    return not path or ("\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/")))


def _commit(fields: list[bytes]) -> Commit:
    padded = [*fields, b"", b"", b"", b""]  # Git may have been stopped before the last field.
    oid, parents, author, at, message = map(_text, padded[:5])
    subject, _, body = message.strip().partition("\n")
    return Commit(oid, parents.split()[:16], author, _number(at), subject, body.strip("\n"))


def _entries(output: bytes) -> list[TreeEntry]:
    found = []
    for record in _names(output):
        facts, _, path = record.partition("\t")
        mode, _, oid, size = facts.split()
        found.append(
            TreeEntry(path.rpartition("/")[2], _MODES.get(mode, "file"), oid, _number(size))
        )
    return found
