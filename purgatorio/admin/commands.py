"""The commands that need the engine, carried out alike in a server and on a stopped directory."""

import asyncio
import inspect
import os
import pwd
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec
from msgspec import Struct, field

from purgatorio.actors.system import System
from purgatorio.actors.tap import identifier_in
from purgatorio.admin import bans
from purgatorio.admin.control import Command, WrongCommand
from purgatorio.admin.explain import history, status, why
from purgatorio.admin.purge import purge
from purgatorio.admin.reload import Reloader
from purgatorio.admin.retry import retry
from purgatorio.admin.status import WebhookStatus
from purgatorio.admin.targets import Target
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory, DirectoryInUse
from purgatorio.messages.notices import HuntEnded
from purgatorio.messages.reports import Traced
from purgatorio.messages.requests import AwaitIdle, Explain, HuntNow, Realign
from purgatorio.nostr.event import is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.bans import BY_COMMAND, Ban
from purgatorio.peers.peer_status import PeerStatus
from purgatorio.settings import Settings
from purgatorio.store.database import reading
from purgatorio.store.inspection import find_event
from purgatorio.store.records import last_domain
from purgatorio.urls import parse_authority

_REPAIR_SECONDS = 600.0
"""How long a running server's hunts are waited for. They go on afterwards."""


class ServerParts(Struct, frozen=True):
    """What a server has besides the engine. They may be used only on its event loop."""

    loop: asyncio.AbstractEventLoop
    peers: Callable[[], Sequence[PeerStatus]]
    webhooks: Callable[[], Sequence[WebhookStatus]]
    reloader: Reloader

    async def statuses(self) -> tuple[Sequence[PeerStatus], Sequence[WebhookStatus]]:
        return self.peers(), self.webhooks()


class CommandCall(Struct, frozen=True):
    """Where a command is carried out, and for whom."""

    system: System
    uid: int
    running: bool
    """False if the engine was started for this command alone."""
    cancel: Cancel = field(default_factory=Cancel)
    server: ServerParts | None = None

    @property
    def who(self) -> str:
        try:
            return f"the user {pwd.getpwuid(self.uid).pw_name}"
        except KeyError:
            return f"the user with id {self.uid}"

    def target(self, text: str) -> Target:
        return Target.parse(text).completed(self.system)

    def concerning(self, text: str, messages: Iterable[Traced]) -> Iterable[Traced]:
        """Hunts are by identifier, so a repository or an event stands for its identifier."""
        system, target = self.system, self.target(text)
        if target.wider:
            raise PurgatorioError("trace follows an identifier, a repository, an event or a domain")
        held = system.ask(Explain(target.name, 1))
        identifiers = {target.name, *(one.identifier for one in held)}
        with system.reading() as database:
            event = find_event(database, target.name) if is_hex32(target.name) else None
        if event and (identifier := identifier_in(event)):  # It may be served already.
            identifiers.add(identifier)
        domain = target.name
        with suppress(ValueError):  # All ports of a host share its throttle.
            domain, _ = parse_authority(target.name)

        def concerns(message: Traced) -> bool:
            if message.event == target.name and message.identifier:  # It has only now arrived.
                identifiers.add(message.identifier)
            is_named = message.event == target.name or message.domain == domain
            return is_named or message.identifier in identifiers

        return filter(concerns, messages)


def _status(call: CommandCall) -> object:
    if call.server is None:
        return status(call.system, call.running)
    statuses = asyncio.run_coroutine_threadsafe(call.server.statuses(), call.server.loop)
    return status(call.system, call.running, *statuses.result())


def _reload(call: CommandCall) -> object:
    if call.server is None:
        raise PurgatorioError("only a server reloads its settings, and this is none")
    reloading = call.server.reloader.reload(call.who)
    return asyncio.run_coroutine_threadsafe(reloading, call.server.loop).result()


def _on_target(function: Callable[[System, bool, Target], object]) -> Callable[..., object]:
    def command(call: CommandCall, text: str) -> object:
        return function(call.system, call.running, call.target(text))

    return command


def _repair(call: CommandCall, damaged: dict[str, list[RepoAddress]]) -> None:
    """`damaged` has the identifiers to realign, each with the repositories to salvage first."""
    system = call.system
    for identifier, repos in damaged.items():
        call.cancel.check()
        system.ask(Realign(identifier, tuple(repos)), timeout=None)
    with system.subscribe(HuntEnded) as ends, suppress(TimeoutError):
        for identifier in damaged:
            system.ask(HuntNow(identifier))
        if not call.running:
            system.ask(AwaitIdle(), timeout=None)
            return
        waiting, deadline = set(damaged), time.monotonic() + _REPAIR_SECONDS
        with call.cancel.interrupting(ends.close):
            while waiting:
                waiting.discard(ends.get(max(0, deadline - time.monotonic())).identifier)


def _ban(call: CommandCall, text: str, reason: str) -> object:
    return bans.ban(call.system, text, reason, BY_COMMAND, call.who)


def _ban_all(call: CommandCall, saved: list[Ban]) -> None:
    bans.ban_all(call.system, saved, call.who)


def _unban(call: CommandCall, text: str) -> object:
    return bans.unban(call.system, text, call.who)


def _purge(call: CommandCall, text: str, unreachable: bool, really: bool) -> object:
    return purge(call.system, text, unreachable, really, call.who)


_COMMANDS: dict[str, Callable[..., object]] = {
    "status": _status,
    "reload": _reload,
    "why": _on_target(why),
    "history": _on_target(history),
    "retry": _on_target(retry),
    "repair": _repair,
    "ban": _ban,
    "ban_all": _ban_all,
    "unban": _unban,
    "purge": _purge,
}
_FETCHING = ("retry", "repair")


def carry_out(call: CommandCall, command: Command) -> object:
    """Blocks until it is done. The arguments are as they came from JSON."""
    try:
        function = _COMMANDS[command.name]
        signature = inspect.signature(function)
        signature.bind(call, **command.arguments)
        typed = {
            key: msgspec.convert(value, signature.parameters[key].annotation)
            for key, value in command.arguments.items()
        }
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise WrongCommand(error) from None
    return function(call, **typed)


def carry_out_alone(data: DataDirectory, settings: Settings, command: Command) -> object:
    """With an engine that is started for it."""
    with _engine(data, settings, hunting=command.name in _FETCHING) as system:
        call = CommandCall(system, os.getuid(), running=False)
        return _COMMANDS[command.name](call, **command.arguments)


def _engine(data: DataDirectory, settings: Settings, hunting: bool) -> System:
    with reading(data.database) as database:
        settings = replace(settings, domain=last_domain(database))
    make_fetcher = None
    if hunting and data.is_private:
        from purgatorio.key_files import read_key
        from purgatorio.peers.credentials import DiscreetFetcher

        key = read_key(data.operator_key) if data.operator_key.exists() else None
        make_fetcher = partial(DiscreetFetcher, key=key)
    try:
        return System(settings, make_fetcher, hunting)
    except DirectoryInUse:
        raise DirectoryInUse(
            f"{data.root} is in use by a process that takes no commands: a program that uses the"
            " library, another command, or a server that is starting or stopping;"
            " try again when it is done"
        ) from None
