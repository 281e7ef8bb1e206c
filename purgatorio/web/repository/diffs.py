"""Diffs, from git or from patch events, taken apart for showing."""

import codecs
import hashlib
import re
from collections.abc import Collection

from markupsafe import Markup
from msgspec import Struct, field
from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchSet

from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import Oid
from purgatorio.settings import MIB
from purgatorio.web.repository.highlight import decoded, plain
from purgatorio.web.repository.objects import Objects

MAX_LINES = 10_000
MAX_BYTES = MIB
"""For all the diffs of a page together, like the lines."""
ALONE = 4
"""A file that is asked for by itself may be this many times larger."""

MAX_PATCH_BYTES = 8 * MIB
MAX_PATCH_FILES = 5000
"""How much of a page's patches is read at all, like the bytes."""

_MAX_PATHS_ASKED = 1000
_FILE_START = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_NOTES = {
    "new file": "added",
    "deleted file": "deleted",
    "new mode": "mode changed",
    "similarity index 100%": "same content",
    "Binary files": "binary",
    "GIT binary patch": "binary",
}
_ROWS = {"+": "added", "-": "removed", " ": "same", "\\": "hunk"}


class FileDiff(Struct):
    name: str
    renamed_from: str = ""
    added: int = 0
    removed: int = 0
    notes: list[str] = field(default_factory=list)
    hunks: bytes = b""
    anchor: str = ""
    html: Markup | None = None
    """None while it is folded."""


class Diffs:
    """The diffs of one page. The largest files are folded until the rest fit."""

    def __init__(self, objects: Objects, only: str) -> None:
        """`only` is the anchor of a file to show, instead of all that fit."""
        self.only = only
        self._objects = objects
        self._lines_left = MAX_LINES * (ALONE if only else 1)
        self._bytes_left = MAX_BYTES * (ALONE if only else 1)
        self._patch_bytes_left, self._patch_files_left = MAX_PATCH_BYTES, MAX_PATCH_FILES

    def between(self, base: Oid | None, tip: Oid, paths: Collection[str] = ()) -> list[FileDiff]:
        """Of all files, or of those at `paths`."""
        files = [FileDiff(*counts) for counts in self._objects.changed_files(base, tip)]
        files = [file for file in files if not paths or file.name in paths]
        for file in files:
            file.anchor = _anchor(file.name)
        wanted = {file.name: file for file in files if self._may_fit(file)}
        if not wanted:
            return files
        asked = [*wanted, *(file.renamed_from for file in wanted.values() if file.renamed_from)]
        if len(asked) >= _MAX_PATHS_ASKED:
            asked = []  # That means all.
        output, whole = self._objects.diff(base, tip, asked)
        parts = _split(output)
        if not whole:
            parts = parts[:-1]
        found = {}
        for part in parts:
            if part.name in wanted:
                # A file that turns into a link has two parts.
                found[part.name] = file = wanted[part.name]
                file.notes += part.notes
                file.hunks += part.hunks
        self._unfold(list(found.values()))
        return files

    def of_patch(self, patch: Event) -> list[FileDiff] | None:
        """None if the page has no room for it."""
        content = patch.content.encode()
        count = content.count(b"\ndiff --git ")
        if len(content) > self._patch_bytes_left or count > self._patch_files_left:
            return None
        self._patch_bytes_left -= len(content)
        self._patch_files_left -= count
        files = _split(content)
        for number, file in enumerate(files):
            file.anchor = _anchor(f"{patch.id} {number}")
            hunks = _parsed(file.hunks.decode(), count_only=True) or []
            file.added = sum(hunk.added for hunk in hunks)
            file.removed = sum(hunk.removed for hunk in hunks)
        self._unfold([file for file in files if self._may_fit(file)])
        return files

    def _may_fit(self, file: FileDiff) -> bool:
        return self.only in ("", file.anchor) and file.added + file.removed <= self._lines_left

    def _unfold(self, files: list[FileDiff]) -> None:
        for file in sorted(files, key=lambda file: len(file.hunks)):
            lines = file.hunks.count(b"\n") + 1
            if lines <= self._lines_left and len(file.hunks) <= self._bytes_left:
                self._lines_left -= lines
                self._bytes_left -= len(file.hunks)
                file.html = _rows(file)


def _anchor(name: str) -> str:
    return "diff-" + hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:12]


def _split(diff: bytes) -> list[FileDiff]:
    files = []
    for part in _FILE_START.split(diff)[1:]:
        header, start, hunks = part.partition(b"\n@@ ")
        first, *lines = header.decode(errors="surrogateescape").replace("\r", "").split("\n")
        names = first.removeprefix("diff --git ")  # The same one twice, unless it is renamed.
        file = FileDiff(_unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/"))
        file.hunks = start[1:] + hunks
        for line in lines:
            if line.startswith(("rename from ", "copy from ")):
                file.renamed_from = _unquoted(line.split(" ", 2)[2])
            elif line.startswith(("rename to ", "copy to ")):
                file.name = _unquoted(line.split(" ", 2)[2])
            file.notes += (note for begin, note in _NOTES.items() if line.startswith(begin))
        files.append(file)
    return files


def _unquoted(name: str) -> str:
    """Git writes an unusual name as C would."""
    if not re.fullmatch(r'"([^\\]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})*"', name):
        return name
    escaped = name[1:-1].encode(errors="surrogateescape")
    unescaped = codecs.decode(escaped, "unicode_escape").encode("latin-1")
    return unescaped.decode(errors="surrogateescape")


def _parsed(hunks: str, count_only: bool = False) -> list[Hunk] | None:
    """Each hunk ends where its own counts say, so a signature is no part of it."""
    try:
        files = PatchSet(f"--- a\n+++ b\n{hunks}", metadata_only=count_only)
    except (UnidiffParseError, ValueError):
        return None
    return [hunk for file in files for hunk in file]


def _rows(file: FileDiff) -> Markup:
    text = decoded(file.hunks)[0].replace("\ufeff", r"\ufeff")
    hunks = _parsed(text)
    if hunks is None:
        file.notes.append("malformed")
        return Markup("<span>{}</span>").format(plain(text))
    # Carriage returns are spelled out only where they tell lines apart.
    numbered = (line for hunk in hunks for line in hunk if line.line_type in ("+", "-", " "))
    line_end = "\r\n" if all(line.value.endswith("\r\n") for line in numbered) else "\n"
    rows = []
    for hunk in hunks:
        header = str(hunk).partition("\n")[0].removesuffix("\r")
        rows.append(f'<span class="hunk"><i></i><i></i>{plain(header)}\n</span>')
        for line in hunk:
            if line.line_type not in _ROWS:
                continue
            old, new = line.source_line_no or "", line.target_line_no or ""
            value = line.value.removesuffix(line_end).removesuffix("\n")
            start, numbers = f'<span class="{_ROWS[line.line_type]}"', f"<i>{old}</i><i>{new}</i>"
            if old or new:
                place = f"{file.anchor}R{new}" if new else f"{file.anchor}L{old}"
                start += f' id="{place}"'
                numbers = f'<a href="#{place}" tabindex="-1">{numbers}</a>'
            rows.append(f"{start}>{numbers}{plain(line.line_type + value)}\n</span>")
    return Markup("".join(rows))
