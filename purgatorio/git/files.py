"""File operations that survive a power cut."""

import os
from contextlib import suppress
from pathlib import Path


def sync_directory(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_way_to(path: Path, known: Path) -> None:
    """Sync the directories above `path`, up to the first that `known` lies in too.

    Even those that were there already: another thread may have made one a moment ago.
    """
    directory, inside = os.path.dirname(os.path.abspath(path)), f"{os.path.abspath(known)}/"
    sync_directory(directory)
    while not inside.startswith(os.path.join(directory, "")):
        directory = os.path.dirname(directory)
        sync_directory(directory)


def read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def write_file(path: Path | str, content: bytes, mode: int = 0o666) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    try:
        unwritten = memoryview(content)
        while unwritten:
            unwritten = unwritten[os.write(file, unwritten) :]
        os.fsync(file)
    finally:
        os.close(file)


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Readers see the old content or the new. Only one thread may write to `path`."""
    replace_unsynced(str(path), content, mode)
    sync_directory(path.parent)


def replace_unsynced(path: str, content: bytes, mode: int = 0o666) -> None:
    """Until the caller syncs the directory, a power cut may bring the old content back."""
    draft = f"{path}.lock"
    try:
        write_file(draft, content, mode)
        os.replace(draft, path)
    except OSError:
        with suppress(FileNotFoundError):
            os.unlink(draft)
        raise


def move(source: Path, target: Path) -> None:
    """Rename, making the target's directory if need be."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    os.rename(source, target)
    sync_way_to(target, source)
