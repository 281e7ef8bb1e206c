"""The commands that need the engine, carried out alike in a server and on a stopped directory."""

import os
import pwd
from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

from purgatorio.actors.system import System
from purgatorio.admin.bans import ban, ban_all, unban
from purgatorio.admin.control.commands import (
    AskHistory,
    AskStatus,
    AskWhy,
    Command,
    DoBan,
    DoBanAll,
    DoPurge,
    DoUnban,
    Repair,
    Retry,
)
from purgatorio.admin.control.realign import repair
from purgatorio.admin.control.retry import retry
from purgatorio.admin.explain.history import history
from purgatorio.admin.explain.overview import status
from purgatorio.admin.explain.target import Target
from purgatorio.admin.explain.why import why
from purgatorio.admin.purge import purge
from purgatorio.admin.webhooks.status import WebhookStatus
from purgatorio.cancel import Cancel
from purgatorio.git.directory import DataDirectory, DirectoryInUse
from purgatorio.nostr.nip34.bans import BY_COMMAND
from purgatorio.peers.status import PeerStatus
from purgatorio.settings import Settings
from purgatorio.store.database import reading
from purgatorio.store.records import last_domain


def user(uid: int) -> str:
    """Who has given a command, for the log."""
    try:
        return f"the user {pwd.getpwuid(uid).pw_name}"
    except KeyError:
        return f"the user with id {uid}"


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
        case AskWhy(text):
            return why(system, running, Target.parse(text).completed(system))
        case AskHistory(text):
            return history(system, running, Target.parse(text).completed(system))
        case Retry(text):
            return retry(system, running, Target.parse(text).completed(system))
        case Repair(damaged):
            repair(system, running, damaged, cancel)
            return None
        case DoBan(text, reason):
            return ban(system, text, reason, BY_COMMAND, who)
        case DoBanAll(saved):
            ban_all(system, saved, who)
            return None
        case DoUnban(text):
            return unban(system, text, who)
        case DoPurge(text, unreachable, really):
            return purge(system, text, unreachable, really, who)
        case _:
            assert_never(command)


def carry_out_alone(command: Command, settings: Settings) -> object:
    """With an engine that is started for it."""
    with _engine(settings, isinstance(command, Retry | Repair)) as system:
        return carry_out(command, system, None, Cancel(), user(os.getuid()))


def _engine(settings: Settings, hunting: bool) -> System:
    data = DataDirectory(settings.data)
    with reading(data.database) as database:
        settings = replace(settings, domain=last_domain(database))
    fetcher = None
    if hunting and data.is_private:
        from purgatorio.key_files import read_key
        from purgatorio.peers.credentials import DiscreetFetcher

        key = read_key(data.operator_key) if data.operator_key.exists() else None
        fetcher = DiscreetFetcher(settings, key)
    try:
        return System(settings, fetcher, hunting)
    except DirectoryInUse:
        raise DirectoryInUse(
            f"{data.root} is in use by a process that takes no commands: a program that uses the"
            " library, another command, or a server that is starting or stopping;"
            " try again when it is done"
        ) from None
