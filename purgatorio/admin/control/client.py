"""Getting a command to the engine: the running server's, or one that is started for it.

Beside a server, this imports no engine. The commands and their arguments are in `commands.py`.
"""

import os
import socket
import sqlite3
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from purgatorio.errors import PurgatorioError
from purgatorio.settings import Settings

if TYPE_CHECKING:
    from purgatorio.git.directory import DataDirectory

R = TypeVar("R")

SOCKET = "control.sock"

_LONGEST_ADDRESS = 100
_QUESTION_SECONDS = 120.0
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


def existing(settings: Settings) -> "DataDirectory":
    """Looking at a data directory must never create one."""
    from purgatorio.git.directory import DataDirectory

    data = DataDirectory(settings.data)
    with explained(data.root):
        if not data.database.is_file():
            raise PurgatorioError(f"{data.root} is not a data directory; name one with --data")
    return data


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
    from purgatorio.admin.control.commands import carry_out_alone

    with explained(existing(settings).root):
        return msgspec.convert(carry_out_alone(settings, name, arguments), answer)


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
        raise NoServer(f"No server is running in {root}")


def _decoded(line: bytes, answer: Any) -> Any:
    try:
        reply = msgspec.json.decode(line, type=Reply)
        if reply.error is not None:
            raise PurgatorioError(reply.error)
        return msgspec.convert(reply.value, answer)
    except msgspec.DecodeError as error:
        raise PurgatorioError(f"the server runs another release; restart it: {error}") from None
