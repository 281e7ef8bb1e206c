"""The commands that need the engine, carried out alike in a server and on a stopped directory."""

import pwd
from collections.abc import Sequence
from typing import assert_never

import msgspec

from purgatorio.actors.system import System
from purgatorio.admin.bans import ban, unban
from purgatorio.admin.purge import purge
from purgatorio.cancel import Cancel
from purgatorio.nip34.bans import BY_COMMAND
from purgatorio.ops.control.realign import Damaged, repair
from purgatorio.ops.control.retry import retry
from purgatorio.ops.explain.history import history
from purgatorio.ops.explain.status import status
from purgatorio.ops.explain.target import Target
from purgatorio.ops.explain.why import why
from purgatorio.ops.webhooks.status import WebhookStatus
from purgatorio.sync.status import PeerStatus


class AskStatus(msgspec.Struct, tag=True):
    pass


class AskWhy(msgspec.Struct, tag=True):
    target: Target


class AskHistory(msgspec.Struct, tag=True):
    target: Target


class Retry(msgspec.Struct, tag=True):
    target: Target


class Repair(msgspec.Struct, tag=True):
    damaged: dict[str, list[Damaged]]


class DoBan(msgspec.Struct, tag=True):
    target: str
    reason: str


class DoUnban(msgspec.Struct, tag=True):
    target: str


class DoPurge(msgspec.Struct, tag=True):
    target: str
    unreachable: bool
    really: bool


class DoReload(msgspec.Struct, tag=True):
    """For a server alone, so it is no `Command`."""


Command = AskStatus | AskWhy | AskHistory | Retry | Repair | DoBan | DoUnban | DoPurge


def user(uid: int) -> str:
    """Who has given a command, for the log."""
    try:
        return f"the user {pwd.getpwuid(uid).pw_name}"
    except KeyError:
        return f"the user with id {uid}"


class Reply(msgspec.Struct):
    value: object = None
    error: str | None = None


def carry_out(
    command: Command,
    system: System,
    peers: Sequence[PeerStatus] | None,
    cancel: Cancel,
    who: str,
    webhooks: Sequence[WebhookStatus] = (),
) -> object:
    """Blocks until it is done. `peers` is None where no server runs."""
    running = peers is not None
    match command:
        case AskStatus():
            return status(system, running, peers or (), webhooks)
        case AskWhy(target):
            return why(system, running, target.completed(system))
        case AskHistory(target):
            return history(system, running, target.completed(system))
        case Retry(target):
            return retry(system, running, target.completed(system))
        case Repair(damaged):
            repair(system, running, damaged, cancel)
            return None
        case DoBan(text, reason):
            return ban(system, text, reason, BY_COMMAND, who)
        case DoUnban(text):
            return unban(system, text, who)
        case DoPurge(text, unreachable, really):
            return purge(system, text, unreachable, really, who)
        case _:
            assert_never(command)
