"""The server's end of the socket in the data directory: a line of JSON in, and one out."""

import asyncio
import logging
import os
import socket
import struct
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

import msgspec

from purgatorio.actors.system import System
from purgatorio.admin.control.commands import SOCKET, Command, DoReload, Reply, socket_address
from purgatorio.admin.control.execution import carry_out, user
from purgatorio.admin.reload import Reloader
from purgatorio.admin.webhooks.status import WebhookStatus
from purgatorio.cancel import Cancel
from purgatorio.errors import cause_of
from purgatorio.peers.status import PeerStatus
from purgatorio.settings import SettingsError

_LONGEST_COMMAND = 16 << 20

log = logging.getLogger("purgatorio.control")


@asynccontextmanager
async def control_socket(
    system: System,
    peers: Callable[[], Sequence[PeerStatus]],
    webhooks: Callable[[], Sequence[WebhookStatus]],
    reloader: Reloader,
) -> AsyncIterator[None]:
    """Take commands for the length of the block, from the directory's owner alone."""
    directory, stopping = system.settings.data, Cancel()

    async def answer(line: bytes, who: str) -> Reply:
        try:
            command = msgspec.json.decode(line, type=Command | DoReload)
        except ValueError as error:
            return Reply(error=f"the server runs another release, or the command is wrong: {error}")
        try:
            if isinstance(command, DoReload):
                return Reply(await reloader.reload(who))
            work = partial(carry_out, command, system, peers(), stopping, who, webhooks())
            return Reply(await asyncio.to_thread(work))
        except TimeoutError:
            return Reply(error="the server's engine does not answer; see its log")
        except SettingsError as error:  # Its lines are ours.
            return Reply(error=str(error))
        except Exception as error:
            return Reply(error=cause_of(error))

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            closing(writer),
            stopping.interrupting(writer.close),
            suppress(OSError, ValueError, asyncio.CancelledError),
        ):
            reply = await answer(await reader.readline(), _caller(writer.get_extra_info("socket")))
            writer.write(msgspec.json.encode(reply) + b"\n")
            await writer.drain()

    try:
        listener = _bind(directory)
    except OSError as error:
        log.warning("cannot make %s, so commands cannot reach this server: %s", SOCKET, error)
        yield
        return
    server = await asyncio.start_unix_server(talk, sock=listener, limit=_LONGEST_COMMAND)
    try:
        yield
    finally:
        server.close()
        stopping.cancel()
        (directory / SOCKET).unlink(missing_ok=True)


def _caller(connection: socket.socket) -> str:
    if not hasattr(socket, "SO_PEERCRED"):
        return user(os.getuid())
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return user(struct.unpack("iII", peer)[1])


def _bind(directory: Path) -> socket.socket:
    # The system holds the directory's lock, so a socket that is there was left by a kill.
    (directory / SOCKET).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, socket_address(directory) as address:
        listener.bind(address)
        (directory / SOCKET).chmod(0o600)  # Nobody can connect before it listens.
        return listener.dup()
