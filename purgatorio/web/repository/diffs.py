"""A unified diff, from git or from a patch event, taken apart for showing."""

import re
from dataclasses import dataclass, field

from markupsafe import Markup

from purgatorio.web.repository.highlight import plain

MAX_DIFF_LINES = 10_000

_HUNK = re.compile(r"@@ -([0-9]{1,9})(?:,[0-9]+)? \+([0-9]{1,9})(?:,[0-9]+)? @@")
_NOTES = {
    "new file": "added",
    "deleted file": "deleted",
    "new mode": "mode changed",
    "Binary files": "binary",
    "GIT binary patch": "binary",
}


@dataclass(slots=True)
class FileDiff:
    name: str
    renamed_from: str = ""
    notes: list[str] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    rows: list[str] = field(default_factory=list)

    @property
    def html(self) -> Markup:
        return Markup("".join(self.rows))

    def show(self, kind: str, line: str, old: int | str = "", new: int | str = "") -> None:
        self.rows.append(f'<span class="{kind}"><i>{old}</i><i>{new}</i>{plain(line)}\n</span>')


@dataclass(frozen=True, slots=True)
class Diff:
    files: list[FileDiff]
    whole: bool


def parse_diff(text: str, whole: bool = True) -> Diff:
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n", MAX_DIFF_LINES)
    files: list[FileDiff] = []
    old = new = 0
    for line in lines[:MAX_DIFF_LINES]:
        if line.startswith("diff --git "):
            names = line.removeprefix("diff --git ")  # The same one twice, unless it is renamed.
            files.append(FileDiff(names[len(names) // 2 + 1 :].strip('"').removeprefix("b/")))
        elif not files:
            continue
        elif hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            files[-1].show("hunk", line)
        elif not files[-1].rows:
            _read_header(files[-1], line)
        elif line.startswith("+"):
            files[-1].show("added", line, new=new)
            files[-1].added += 1
            new += 1
        elif line.startswith("-"):
            files[-1].show("removed", line, old=old)
            files[-1].removed += 1
            old += 1
        elif line.startswith("\\"):
            files[-1].show("hunk", line)
        else:
            files[-1].show("same", line, old, new)
            old, new = old + 1, new + 1
    return Diff(files, whole and len(lines) <= MAX_DIFF_LINES)


def _read_header(file: FileDiff, line: str) -> None:
    if line.startswith("rename from "):
        file.renamed_from = line.removeprefix("rename from ")
    elif line.startswith("rename to "):
        file.name = line.removeprefix("rename to ")
    file.notes += (note for start, note in _NOTES.items() if line.startswith(start))
