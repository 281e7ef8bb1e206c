"""The engine's end of the socket in the data directory: a line of JSON in, and the answer out."""

import asyncio
import logging
import os
import socket
import struct
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from purgatorio.actors.system import System
from purgatorio.admin.control.client import AskTrace
from purgatorio.admin.control.commands import SOCKET, Command, DoReload, Reply, socket_address
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Stopped, cause_of
from purgatorio.messages.reports import Traced
from purgatorio.settings import SettingsError

if TYPE_CHECKING:
    from purgatorio.admin.reload import Reloader
    from purgatorio.admin.webhooks.status import WebhookStatus
    from purgatorio.peers.status import PeerStatus

_LONGEST_COMMAND = 16 << 20
_PARTING_SECONDS = 1.0

_Obey = Callable[[Command | DoReload, Cancel, int], object]
"""Carries out a command for the user with this id, and returns the answer."""

log = logging.getLogger("purgatorio.control")


def taking_commands(system: System) -> AbstractContextManager[None]:
    """Let `status`, `why`, `retry`, `trace` and the like reach a system during a `with` block."""

    def obey(command: Command | DoReload, stopping: Cancel, uid: int) -> object:
        # Most runs never get a command, and should not pay for importing what carries one out.
        from purgatorio.admin.control.execution import carry_out, user

        if isinstance(command, DoReload):
            raise PurgatorioError("only a server reloads its settings, and this is none")
        return carry_out(command, system, (), stopping, user(uid))

    return _listening(system, obey)


@asynccontextmanager
async def control_socket(
    system: System,
    peers: "Callable[[], Sequence[PeerStatus]]",
    webhooks: "Callable[[], Sequence[WebhookStatus]]",
    reloader: "Reloader",
) -> AsyncIterator[None]:
    """`taking_commands` for a server, whose other parts live on the event loop."""
    from purgatorio.admin.control.execution import carry_out, user

    on_loop = partial(asyncio.run_coroutine_threadsafe, loop=asyncio.get_running_loop())

    async def statuses() -> "tuple[Sequence[PeerStatus], Sequence[WebhookStatus]]":
        return peers(), webhooks()

    def obey(command: Command | DoReload, stopping: Cancel, uid: int) -> object:
        if isinstance(command, DoReload):
            return on_loop(reloader.reload(user(uid))).result()
        of_peers, of_webhooks = on_loop(statuses()).result()
        return carry_out(command, system, of_peers, stopping, user(uid), of_webhooks)

    with _listening(system, obey):
        yield


@contextmanager
def _listening(system: System, obey: _Obey) -> Iterator[None]:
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
            _talk(connection, system, obey, stopping)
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


def _talk(connection: socket.socket, system: System, obey: _Obey, stopping: Cancel) -> None:
    hang_up = partial(_hang_up, connection)
    with stopping.interrupting(hang_up), connection.makefile("rb") as stream:
        line = stream.readline(_LONGEST_COMMAND)
    try:
        command = msgspec.json.decode(line, type=Command | DoReload | AskTrace)
    except ValueError as error:
        problem = f"the server runs another release, or the command is wrong: {error}"
        _send(connection, Reply(error=problem))
        return
    try:
        if isinstance(command, AskTrace):
            _send_trace(connection, system, command.target, stopping)
        else:
            with stopping.interrupting(hang_up):
                _send(connection, Reply(obey(command, stopping, _user_id(connection))))
    except Exception as error:
        _send(connection, Reply(error=_explanation(error)))
    finally:
        hang_up()


def _send_trace(
    connection: socket.socket, system: System, target: str | None, stopping: Cancel
) -> None:
    from purgatorio.admin.control.tracing import concerning

    def notice_hang_up() -> None:
        with suppress(OSError):
            connection.recv(1)
        trace.close()

    with system.trace() as trace, stopping.interrupting(trace.close):
        threading.Thread(target=notice_hang_up, daemon=True).start()
        messages: Iterator[Traced] = trace if target is None else concerning(system, target, trace)
        _send(connection, Reply())
        for message in messages:
            _send(connection, Reply(message))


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
