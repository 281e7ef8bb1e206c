"""The engine's end of the socket in the data directory: a line of JSON in, and the answer out."""

import logging
import os
import socket
import struct
import threading
from collections.abc import Iterable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from purgatorio.actors.system import System
from purgatorio.actors.tap import identifier_in
from purgatorio.admin.control.client import SOCKET, Command, Reply, WrongCommand, socket_address
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Stopped, cause_of
from purgatorio.messages.reports import Traced
from purgatorio.messages.requests import Explain
from purgatorio.nostr.event import is_hex32
from purgatorio.settings import SettingsError
from purgatorio.store.inspection import find_event
from purgatorio.urls import parse_authority

if TYPE_CHECKING:
    from purgatorio.admin.control.commands import CommandCall, ServerParts
    from purgatorio.admin.targets import Target

_LONGEST_COMMAND = 16 << 20
_PARTING_SECONDS = 1.0

log = logging.getLogger("purgatorio.control")


def taking_commands(system: System) -> AbstractContextManager[None]:
    """Let `status`, `why`, `retry`, `trace` and the like reach a system during a `with` block."""
    return control_socket(system, None)


@contextmanager
def control_socket(system: System, server: "ServerParts | None") -> Iterator[None]:
    """Each caller has a thread. Only the directory's owner can connect."""
    directory, stopping = system.settings.data, Cancel()
    if system.stopped.done():
        raise Stopped("the system has stopped")
    try:
        listener = _bind(directory)
        ours = (directory / SOCKET).stat()
    except OSError as error:
        log.warning("cannot make %s, so commands cannot reach this process: %s", SOCKET, error)
        yield
        return
    talks: set[futures.Future[None]] = set()

    def talk(connection: socket.socket, ended: futures.Future[None]) -> None:
        with connection, suppress(OSError):  # The caller may leave at any time.
            _talk(connection, system, server, stopping)
        talks.discard(ended)
        ended.set_result(None)

    def accept() -> None:
        with listener:
            while not stopping.cancelled:
                try:
                    connection, _ = listener.accept()
                except OSError:  # It was shut down, or the process is out of files for now.
                    threading.Event().wait(0 if stopping.cancelled else _PARTING_SECONDS)
                    continue
                talks.add(ended := futures.Future[None]())
                threading.Thread(target=talk, args=(connection, ended), daemon=True).start()

    threading.Thread(target=accept, name="control socket", daemon=True).start()
    try:
        yield
    finally:
        # If the system has stopped already, another process may have the directory by now.
        with suppress(FileNotFoundError):
            if os.path.samestat(ours, (directory / SOCKET).stat()):
                (directory / SOCKET).unlink()
        stopping.cancel()
        _hang_up(listener)
        futures.wait(talks.copy(), _PARTING_SECONDS)


def _talk(
    connection: socket.socket, system: System, server: "ServerParts | None", stopping: Cancel
) -> None:
    # Most runs never get a command, and should not pay for importing what carries one out.
    from purgatorio.admin.control.commands import CommandCall, carry_out

    hang_up = partial(_hang_up, connection)
    call = CommandCall(system, _user_id(connection), True, stopping, server)
    try:
        with stopping.interrupting(hang_up):
            command = _read_command(connection)
            if command.name != "trace":
                _send(connection, Reply(carry_out(call, command.name, command.arguments)))
                return
        text = command.arguments.get("text")
        _send_trace(connection, call, None if text is None else call.target(str(text)))
    except Exception as error:
        _send(connection, Reply(error=_explanation(error)))
    finally:
        hang_up()


def _read_command(connection: socket.socket) -> Command:
    with connection.makefile("rb") as stream:
        try:
            return msgspec.json.decode(stream.readline(_LONGEST_COMMAND), type=Command)
        except ValueError as error:
            raise WrongCommand(error) from None


def _send_trace(connection: socket.socket, call: "CommandCall", target: "Target | None") -> None:
    def notice_hang_up() -> None:
        with suppress(OSError):
            connection.recv(1)
        trace.close()

    with call.system.trace() as trace, call.cancel.interrupting(trace.close):
        threading.Thread(target=notice_hang_up, daemon=True).start()
        messages = trace if target is None else _concerning(call.system, target, trace)
        _send(connection, Reply())
        for message in messages:
            _send(connection, Reply(message))


def _concerning(system: System, target: "Target", messages: Iterable[Traced]) -> Iterable[Traced]:
    """Hunts are by identifier, so a repository or an event stands for its identifier."""
    if target.wider:
        raise PurgatorioError("trace follows an identifier, a repository, an event or a domain")
    identifiers = {target.name, *(one.identifier for one in system.ask(Explain(target.name, 1)))}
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


def _explanation(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "the engine does not answer; `purgatorio status` names what is stuck"
    if isinstance(error, SettingsError):  # Unlike other errors, it has several lines, all our own.
        return str(error)
    if isinstance(error, futures.CancelledError):
        return "the server is stopping"
    return cause_of(error)


def _send(connection: socket.socket, reply: Reply) -> None:
    connection.sendall(msgspec.json.encode(reply) + b"\n")


def _hang_up(connection: socket.socket) -> None:
    """Unlike closing, this wakes a thread that waits on it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _user_id(connection: socket.socket) -> int:
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", peer)[1])


def _bind(directory: Path) -> socket.socket:
    # The system holds the directory's lock, so a socket that is there was left by a kill.
    (directory / SOCKET).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, socket_address(directory) as address:
        listener.bind(address)
        (directory / SOCKET).chmod(0o600)  # Nobody can connect before it listens.
        listener.listen()
        return listener.dup()
