"""Making sure that a backup overwrites nothing but an older backup of the same directory."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import msgspec

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory, DirectoryInUse
from purgatorio.git.files import replace_file
from purgatorio.key_files import read_key
from purgatorio.nostr.event import EventId, Pubkey
from purgatorio.store.copies import Milestone, progress
from purgatorio.store.database import reading
from purgatorio.store.records import is_served

_LABEL = "backup.json"


class _Label(msgspec.Struct):
    source: str
    events: set[EventId] = set()
    """Which event may be the last one served there, if it has taken none of its own."""
    uptime: float = 0.0
    """How long the source had run when it was copied."""


@contextmanager
def claimed(target: DataDirectory, source: DataDirectory) -> Iterator[None]:
    """Lock the target, which is made if need be. Raises if it may not be overwritten."""
    there, here = target.root.resolve(), source.root.resolve()
    if there.is_relative_to(here) or here.is_relative_to(there):
        raise PurgatorioError("the backup and the data directory must lie outside each other")
    is_new = not there.exists() or all(file.name == "lost+found" for file in there.iterdir())
    if not is_new and not (there / _LABEL).exists():
        raise PurgatorioError(f"{target.root} is not empty, and is no backup; name a new directory")
    there.mkdir(here.stat().st_mode & 0o777 | 0o700, parents=True, exist_ok=True)
    if is_new:
        _write_label(target, _Label(_name(source)))
    with ExitStack() as stack:
        try:
            stack.enter_context(target.locked())
        except DirectoryInUse:
            raise PurgatorioError(f"{target.root} is in use by a server or a command") from None
        _check_label(target, source)
        yield


def label(target: DataDirectory, source: DataDirectory, copy: Milestone) -> None:
    # A start may release the held events, so any of them may become the last served.
    events = set(filter(None, (copy.last_served, *copy.held)))
    _write_label(target, _Label(_name(source), events, copy.uptime))


def _write_label(target: DataDirectory, label: _Label) -> None:
    replace_file(target.root / _LABEL, msgspec.json.encode(label))


def _check_label(target: DataDirectory, source: DataDirectory) -> None:
    try:
        found = msgspec.json.decode((target.root / _LABEL).read_bytes(), type=_Label)
    except ValueError:
        raise PurgatorioError(f"{target.root} is no backup; name a new directory") from None
    key = _key_of(target)
    by_key = key and (os.access(source.operator_key, os.R_OK) or not source.operator_key.exists())
    if not (key == _key_of(source) if by_key else found.source == _name(source)):
        raise PurgatorioError(
            f"{target.root} is the backup of another server; name a new directory"
        )
    if not target.database.exists():
        return
    with reading(target.database) as copy, reading(source.database) as original:
        there, here = progress(copy), progress(original)
        if there.identity != here.identity or here.uptime < found.uptime:
            raise PurgatorioError(
                f"{target.root} has events that {source.root} has lost, since its database"
                " was replaced or is an older copy; restore it, or name a new directory"
            )
        newest = there.last_served
        if newest and newest not in found.events and not is_served(original, newest):
            raise PurgatorioError(
                f"{target.root} has taken events of its own since the last backup;"
                " name a new directory"
            )


def _name(source: DataDirectory) -> str:
    return source.root.resolve().as_uri()


def _key_of(data: DataDirectory) -> Pubkey | None:
    return read_key(data.operator_key).pubkey if data.operator_key.exists() else None
