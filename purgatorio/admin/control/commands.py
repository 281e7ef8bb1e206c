"""What passes over the control socket. A client imports this, and not the engine."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.bans import Ban

SOCKET = "control.sock"

_LONGEST_ADDRESS = 100


@dataclass(frozen=True, slots=True)
class Damaged:
    repo: RepoAddress
    tips: frozenset[Oid]
    """What events name there, now or formerly."""


class AskStatus(msgspec.Struct, tag=True):
    pass


class AskWhy(msgspec.Struct, tag=True):
    target: str


class AskHistory(msgspec.Struct, tag=True):
    target: str


class Retry(msgspec.Struct, tag=True):
    target: str


class Repair(msgspec.Struct, tag=True):
    damaged: dict[str, list[Damaged]]


class DoBan(msgspec.Struct, tag=True):
    target: str
    reason: str


class DoBanAll(msgspec.Struct, tag=True):
    bans: list[Ban]


class DoUnban(msgspec.Struct, tag=True):
    target: str


class DoPurge(msgspec.Struct, tag=True):
    target: str
    unreachable: bool
    really: bool


class DoReload(msgspec.Struct, tag=True):
    """For a server alone, so it is no `Command`."""


Command = AskStatus | AskWhy | AskHistory | Retry | Repair | DoBan | DoBanAll | DoUnban | DoPurge


class Reply(msgspec.Struct):
    value: object = None
    error: str | None = None


@contextmanager
def socket_address(directory: Path) -> Iterator[str]:
    """A path to the socket that fits in a socket address, however deep the directory lies."""
    if len(os.fsencode(directory / SOCKET)) <= _LONGEST_ADDRESS:
        yield str(directory / SOCKET)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.symlink(directory, f"{short}/data")
        yield f"{short}/data/{SOCKET}"
