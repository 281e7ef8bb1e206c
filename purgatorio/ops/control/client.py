"""Getting a command to the engine: the running server's, or one that is started for it."""

import os
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import msgspec

from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory, DirectoryInUse
from purgatorio.ops.control.commands import (
    Command,
    DoPurge,
    DoReload,
    Repair,
    Reply,
    Retry,
    carry_out,
    user,
)
from purgatorio.ops.control.listener import socket_address
from purgatorio.settings import Settings
from purgatorio.store.database import reading
from purgatorio.store.records import last_domain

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
    with explained(data), _engine(settings, isinstance(command, Retry | Repair)) as system:
        value = carry_out(command, system, None, Cancel(), user(os.getuid()))
        return msgspec.convert(value, answer)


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


def _engine(settings: Settings, hunting: bool) -> System:
    data = DataDirectory(settings.data)
    with reading(data.database) as database:
        settings = replace(settings, domain=last_domain(database))
    fetcher = None
    if hunting and data.is_private:
        from purgatorio.private.directory import read_member_key
        from purgatorio.private.fetcher import DiscreetFetcher

        key = read_member_key(data.operator_key) if data.operator_key.exists() else None
        fetcher = DiscreetFetcher(settings, key)
    try:
        return System(settings, fetcher, hunting)
    except DirectoryInUse:
        raise DirectoryInUse(
            f"{data.root} is in use by a process that takes no commands: a `mirror`, another"
            " command, or a server that is starting or stopping; try again when it is done"
        ) from None
