"""The commands that need the engine, carried out alike in a server and on a stopped directory."""

from collections.abc import Sequence
from typing import assert_never

import msgspec

from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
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


Command = AskStatus | AskWhy | AskHistory | Retry | Repair


class Reply(msgspec.Struct):
    value: object = None
    error: str | None = None


def carry_out(
    command: Command,
    system: System,
    peers: Sequence[PeerStatus] | None,
    cancel: Cancel,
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
        case _:
            assert_never(command)
