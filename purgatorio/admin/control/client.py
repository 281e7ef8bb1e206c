"""Getting a command to the engine: the running server's, or one that is started for it."""

import socket
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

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
from purgatorio.settings import Settings

R = TypeVar("R")

_QUESTION_SECONDS = 120.0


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
    try:
        msgspec.json.encode(command)
    except UnicodeError:
        raise PurgatorioError("an argument is not valid UTF-8") from None
    try:
        return ask_server(data, command, answer)
    except NoServer:
        pass
    from purgatorio.admin.control.execution import carry_out_alone

    with explained(data):
        return msgspec.convert(carry_out_alone(command, settings), answer)


def ask_server(data: DataDirectory, command: Command | DoReload, answer: type[R]) -> R:
    with explained(data), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(None if isinstance(command, Repair | DoPurge) else _QUESTION_SECONDS)
        try:
            with socket_address(data.root) as address:
                connection.connect(address)
            connection.sendall(msgspec.json.encode(command) + b"\n")
            with connection.makefile("rb") as stream:
                line = stream.readline()
        except (FileNotFoundError, ConnectionError):
            line = b""
    if not line.endswith(b"\n"):
        raise NoServer(f"No server is running in {data.root}")
    try:
        reply = msgspec.json.decode(line, type=Reply)
        if reply.error is not None:
            raise PurgatorioError(reply.error)
        return msgspec.convert(reply.value, answer)
    except msgspec.DecodeError as error:
        raise PurgatorioError(f"the server runs another release; restart it: {error}") from None
