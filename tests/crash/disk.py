"""What a disk may hold after a power cut, worked out from a record of every change.

It promises no more than POSIX does. A write is safe once its file is synced, and a name once its
directory is. Of the rest, any part may be lost, though a rename is never half done.
"""

import math
import os
import shlex
import shutil
import struct
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

_HEAD = struct.Struct("4q")


@dataclass(eq=False)
class Node:
    is_directory: bool = False
    names: dict = field(default_factory=dict)
    """As the running programs see them."""


@dataclass
class Change:
    position: int
    """The size of the log with this change in it."""
    node: Node
    """Syncing this makes it safe."""
    at: int = 0
    data: bytes | None = None
    """None cuts the file off at `at`."""
    names: tuple = ()
    """Each is a directory, a name, and what that now leads to."""
    safe_from: float = math.inf


class Recorder:
    """Records what programs that run with `environment` change under `root`."""

    def __init__(self, home):
        home = home.resolve()
        self.root, self.log, library = home / "disk", home / "changes", home / "recorder.so"
        self.root.mkdir()
        self.log.touch()
        paths = f'-DROOT="{self.root}"', f'-DLOG="{self.log}"'
        source = Path(__file__).with_name("recorder.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-w", *paths, "-o", library, source], check=True)
        # The server passes nothing of its environment on to git.
        (home / "bin").mkdir()
        git = shlex.join(["env", f"LD_PRELOAD={library}", shutil.which("git")])
        (home / "bin/git").write_text(f'#!/bin/sh\nexec {git} "$@"\n')
        (home / "bin/git").chmod(0o755)
        self.environment = {"LD_PRELOAD": str(library), "PATH": f"{home}/bin:{os.environ['PATH']}"}

    @staticmethod
    def works_here():
        return sys.platform == "linux" and shutil.which("cc")

    def position(self):
        return self.log.stat().st_size


class Disk:
    def __init__(self, recorder, without_syncs_of=None):
        """Syncs of paths that match the pattern count as never made."""
        self.changes = []
        self._root, self._top = recorder.root, Node(is_directory=True)
        unsynced = defaultdict(list)
        for position, kind, path, at, data in _records(recorder.log.read_bytes()):
            if kind != "s":
                if change := self._follow(position, kind, path, at, data):
                    self.changes.append(change)
                    unsynced[change.node].append(change)
            elif not (without_syncs_of and path.match(without_syncs_of)):
                for change in unsynced.pop(self._find(path), ()):
                    change.safe_from = position

    def rebuild(self, target, position, survives):
        """As after a cut at `position`, where `survives` says which unsynced changes stay."""
        names, contents = defaultdict(dict), defaultdict(bytearray)
        for change in self.changes:
            if change.position <= position and (change.safe_from <= position or survives(change)):
                for directory, name, node in change.names:
                    names[directory][name] = node
                if not change.names:
                    content, at, data = contents[change.node], change.at, change.data
                    content += bytes(max(0, at - len(content)))
                    content[at : None if data is None else at + len(data)] = data or b""

        def write(node, path):
            if node and node.is_directory:
                path.mkdir()
                for name, child in names[node].items():
                    write(child, path / name)
            elif node:
                path.write_bytes(contents[node])

        write(self._top, target)

    def _follow(self, position, kind, path, at, data):
        node, parent = self._find(path), self._find(path.parent)
        if kind == "c" and node:
            return Change(position, node) if at else None
        if kind in "wt":  # A file that has no name any more does not matter.
            return node and Change(position, node, at, data if kind == "w" else None)
        source = _path(data)
        new = self._find(source) if kind in "lr" else None if kind == "u" else Node(kind == "d")
        names = [(self._find(source.parent), source.name, None)] if kind == "r" else []
        names.append((parent, path.name, new))
        for directory, name, target in names:
            directory.names[name] = target
        return Change(position, parent, names=tuple(names))

    def _find(self, path):
        node = self._top if path.is_relative_to(self._root) else None
        for name in path.parts[len(self._root.parts) :]:
            node = node and node.names.get(name)
        return node


def _records(log):
    position = 0
    while position < len(log):
        kind, at, path_size, data_size = _HEAD.unpack_from(log, position)
        middle = position + _HEAD.size + path_size
        path, position = _path(log[middle - path_size : middle]), middle + data_size
        yield position, chr(kind), path, at, log[middle:position]


def _path(raw):
    return Path(os.path.normpath(os.fsdecode(raw)))
