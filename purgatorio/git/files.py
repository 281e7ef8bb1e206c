"""File operations that survive a power cut."""

import os
from pathlib import Path


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_way_to(path: Path, known: Path) -> None:
    """Sync the directories above `path`, up to the first that `known` lies in too.

    Even those that were there already: another thread may have made one a moment ago.
    """
    for directory in path.parents:
        sync_directory(directory)
        if known.is_relative_to(directory):
            break


def write_file(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes, mode: int | None = None) -> None:
    """Readers see the old content or the new. Only one thread may write to `path`."""
    draft = path.with_name(f"{path.name}.lock")
    try:
        if mode is not None:
            draft.touch(mode)
        write_file(draft, content)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    sync_directory(path.parent)


def move(source: Path, target: Path) -> None:
    """Rename, making the target's directory if need be."""
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
    sync_way_to(target, source)
