"""Getting a command to the engine: the running server's, or one that is started for it."""

import socket
import sqlite3
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar, cast

import msgspec

from purgatorio.admin.control.commands import (
    Command,
    DoPurge,
    DoReload,
    Repair,
    Reply,
    socket_address,
)
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.reports import Traced
from purgatorio.settings import Settings

R = TypeVar("R")

_QUESTION_SECONDS = 120.0


class AskTrace(msgspec.Struct, tag=True):
    """Answered with None once the engine sends its messages, and then with each `Traced`."""

    target: str | None


class NoServer(PurgatorioError):
    """Nothing listens in the data directory."""


def existing(settings: Settings) -> DataDirectory:
    """Looking at a data directory must never create one."""
    data = DataDirectory(settings.data)
    with explained(data):
        if not data.database.is_file():
            raise PurgatorioError(f"{data.root} is not a data directory; name one with --data")
    return data


@contextmanager
def explained(data: DataDirectory) -> Iterator[None]:
    """Turn failures of the disk and the database into errors for the user."""
    try:
        yield
    except OSError as error:
        hint = "; run this as the directory's owner" if isinstance(error, PermissionError) else ""
        where = error.filename or data.root
        raise PurgatorioError(f"{where}: {error.strerror or 'no answer'}{hint}") from None
    except sqlite3.Error as error:
        raise PurgatorioError(f"{data.database}: {error}") from None


def ask(settings: Settings, command: Command, answer: type[R]) -> R:
    data = existing(settings)
    _require_utf_8(command)
    try:
        return ask_server(data, command, answer)
    except NoServer:
        pass
    from purgatorio.admin.control.execution import carry_out_alone

    with explained(data):
        return msgspec.convert(carry_out_alone(command, settings), answer)


def ask_server(data: DataDirectory, command: Command | DoReload, answer: type[R]) -> R:
    patience = None if isinstance(command, Repair | DoPurge) else _QUESTION_SECONDS
    with closing(_answers(data, command, answer, patience)) as answers:
        return cast(R, next(answers))


@contextmanager
def tracing(settings: Settings, target: str | None) -> Iterator[Iterator[Traced]]:
    """Inside the block the engine is sending its messages, and they end when it stops."""
    command = AskTrace(target)
    _require_utf_8(command)
    with closing(_answers(existing(settings), command, Traced | None, None)) as answers:
        try:
            next(answers)
        except NoServer as error:
            raise NoServer(f"{error}, and no mirror or import either: nothing to trace") from None
        yield answers


def _require_utf_8(command: object) -> None:
    try:
        msgspec.json.encode(command)
    except UnicodeError:
        raise PurgatorioError("an argument is not valid UTF-8") from None


def _answers(
    data: DataDirectory, command: object, answer: Any, patience: float | None
) -> Generator[Any, None, None]:
    """Send a command, and yield each answer, as the type `answer`. There is at least one."""
    is_answered = False
    with (
        explained(data),
        suppress(FileNotFoundError, ConnectionError),
        socket.socket(socket.AF_UNIX) as connection,
        connection.makefile("rb") as stream,
    ):
        connection.settimeout(patience)
        with socket_address(data.root) as address:
            connection.connect(address)
        connection.sendall(msgspec.json.encode(command) + b"\n")
        while (line := stream.readline()).endswith(b"\n"):
            is_answered = True
            yield _decoded(line, answer)
    if not is_answered:
        raise NoServer(f"No server is running in {data.root}")


def _decoded(line: bytes, answer: Any) -> Any:
    try:
        reply = msgspec.json.decode(line, type=Reply)
        if reply.error is not None:
            raise PurgatorioError(reply.error)
        return msgspec.convert(reply.value, answer)
    except msgspec.DecodeError as error:
        raise PurgatorioError(f"the server runs another release; restart it: {error}") from None
