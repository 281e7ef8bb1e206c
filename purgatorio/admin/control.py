"""Getting a command to the engine: a running one, or one that is started for it.

A running engine listens on a socket in the data directory, for a line of JSON. The commands are in
`commands.py`, which is imported only by the process that has to carry one out.
"""

import logging
import os
import socket
import sqlite3
import struct
import tempfile
import threading
from collections.abc import Generator, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Stopped, cause_of
from purgatorio.settings import Settings, SettingsError

if TYPE_CHECKING:
    from purgatorio.actors.system import System
    from purgatorio.admin.commands import CommandCall, ServerParts
    from purgatorio.git.directory import DataDirectory

R = TypeVar("R")

log = logging.getLogger("purgatorio.control")

SOCKET = "control.sock"

_LONGEST_ADDRESS = 100
_LONGEST_COMMAND = 16 << 20
_QUESTION_SECONDS = 120.0
_PARTING_SECONDS = 1.0
_UNTIMED = ("repair", "purge", "trace")


class Command(msgspec.Struct):
    name: str
    arguments: dict[str, Any]


class Reply(msgspec.Struct):
    value: object = None
    error: str | None = None


class NoServer(PurgatorioError):
    """Nothing listens in the data directory."""


class WrongCommand(PurgatorioError):
    def __init__(self, cause: object) -> None:
        super().__init__(f"the server runs another release, or the command is wrong: {cause}")


@contextmanager
def opened(root: Path) -> Iterator["DataDirectory"]:
    """How every command reaches the files. Looking at a data directory never creates one."""
    from purgatorio.git.directory import DataDirectory

    data = DataDirectory(root)
    with explained(data.root):
        if not data.database.is_file():
            raise PurgatorioError(f"{data.root} is not a data directory; name one with --data")
        yield data


@contextmanager
def explained(root: Path) -> Iterator[None]:
    """Turn failures of the disk and the database into errors for the user."""
    try:
        yield
    except OSError as error:
        hint = "; run this as the directory's owner" if isinstance(error, PermissionError) else ""
        where = error.filename or root
        raise PurgatorioError(f"{where}: {error.strerror or 'no answer'}{hint}") from None
    except sqlite3.Error as error:
        raise PurgatorioError(f"the database in {root}: {error}") from None


def ask(settings: Settings, name: str, answer: type[R], /, **arguments: object) -> R:
    with suppress(NoServer):
        return ask_server(settings.data, name, answer, **arguments)
    from purgatorio.admin.commands import carry_out_alone

    with opened(settings.data) as data:
        return msgspec.convert(carry_out_alone(data, settings, Command(name, arguments)), answer)


def ask_server(root: Path, name: str, answer: type[R], /, **arguments: object) -> R:
    with closing(_answers(root, Command(name, arguments), answer)) as answers:
        return cast(R, next(answers))


@contextmanager
def ask_for_stream(
    root: Path, name: str, answer: type[R], /, **arguments: object
) -> Iterator[Iterator[R]]:
    """Inside the block the engine has begun to answer, and the answers end when it stops."""
    with closing(_answers(root, Command(name, arguments), answer | None)) as answers:
        next(answers)  # The first is empty.
        yield answers


@contextmanager
def socket_address(directory: Path) -> Iterator[str]:
    """A path to the socket that fits in a socket address, however deep the directory lies."""
    if len(os.fsencode(directory / SOCKET)) <= _LONGEST_ADDRESS:
        yield str(directory / SOCKET)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.symlink(directory.absolute(), f"{short}/data")
        yield f"{short}/data/{SOCKET}"


def _answers(root: Path, command: Command, answer: Any) -> Generator[Any, None, None]:
    """Send a command, and yield each answer, as the type `answer`. There is at least one."""
    try:
        encoded = msgspec.json.encode(command)
    except UnicodeError:
        raise PurgatorioError("an argument is not valid UTF-8") from None
    is_answered = False
    with (
        explained(root),
        suppress(FileNotFoundError, NotADirectoryError, ConnectionError),
        socket.socket(socket.AF_UNIX) as connection,
        connection.makefile("rb") as stream,
    ):
        connection.settimeout(None if command.name in _UNTIMED else _QUESTION_SECONDS)
        with socket_address(root) as address:
            connection.connect(address)
        connection.sendall(encoded + b"\n")
        while (line := stream.readline()).endswith(b"\n"):
            is_answered = True
            yield _decoded(line, answer)
    if not is_answered:
        with opened(root) as data:
            raise NoServer(f"No server is running in {data.root}")


def _decoded(line: bytes, answer: Any) -> Any:
    try:
        reply = msgspec.json.decode(line, type=Reply)
        if reply.error is not None:
            raise PurgatorioError(reply.error)
        return msgspec.convert(reply.value, answer)
    except msgspec.DecodeError as error:
        raise PurgatorioError(f"the server runs another release; restart it: {error}") from None


def taking_commands(system: "System") -> AbstractContextManager[None]:
    """Let `status`, `why`, `retry`, `trace` and the like reach a system during a `with` block."""
    return control_socket(system, None)


@contextmanager
def control_socket(system: "System", server: "ServerParts | None") -> Iterator[None]:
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
    connection: socket.socket, system: "System", server: "ServerParts | None", stopping: Cancel
) -> None:
    # Most runs never get a command, and should not pay for importing what carries one out.
    from purgatorio.admin.commands import CommandCall, carry_out

    hang_up = partial(_hang_up, connection)
    call = CommandCall(system, _user_id(connection), True, stopping, server)
    try:
        with stopping.interrupting(hang_up):
            command = _read_command(connection)
            if command.name != "trace":
                _send(connection, Reply(carry_out(call, command)))
                return
        _send_trace(connection, call, command.arguments.get("text"))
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


def _send_trace(connection: socket.socket, call: "CommandCall", text: object) -> None:
    def notice_hang_up() -> None:
        with suppress(OSError):
            connection.recv(1)
        trace.close()

    with call.system.trace() as trace, call.cancel.interrupting(trace.close):
        threading.Thread(target=notice_hang_up, daemon=True).start()
        messages = trace if text is None else call.concerning(str(text), trace)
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
