"""Has a repository's pages built by a process of their own.

Highlighting a hostile file can take any time, and a thread that did it would hold Python's lock
against pushes. A process can be given a low priority, and can be killed.
"""

import asyncio
import os
import pickle
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from subprocess import PIPE

from aiohttp import web
from msgspec import Struct

from purgatorio.git.command import after_spawn, kill_group
from purgatorio.messages.reports import Explanation
from purgatorio.nostr.nip34.address import Oid
from purgatorio.settings import MIB, Settings
from purgatorio.web.clients import Busy, Turns, client_address
from purgatorio.web.links import PublicUrls
from purgatorio.web.questions import Hosted
from purgatorio.web.render import Answer

PAGE_SECONDS = 10
START_SECONDS = 60
"""On a busy machine the imports take long, and a process killed for that would never start."""
WAIT_SECONDS = 20
SEND_SECONDS = 120
MAX_UNSENT_BYTES = 256 * MIB

LENGTH = struct.Struct("!Q")
"""Comes before each answer."""


class Order(Struct, frozen=True):
    """A request, and what the engine says about its repository."""

    hosted: Hosted
    held: tuple[Explanation, ...]
    public: PublicUrls
    section: str
    path: str
    query: Mapping[str, str]


class Archive(Struct, frozen=True):
    """An answer that is too large to be built here: a commit's files, to be streamed."""

    commit: Oid
    format: str
    name: str


class Builder:
    """Builds one page at a time. Addresses take turns."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._told = copy(settings)
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._places = Turns(1)
        self._connections = Turns(6)
        self._building: asyncio.Task[Answer | Archive] | None = None
        self._unsent = 0

    async def answer(self, request: web.Request, order: Order) -> web.StreamResponse | Archive:
        """Raises `Busy` or `TimeoutError`."""
        address = client_address(request)
        async with asyncio.timeout(WAIT_SECONDS) as waiting, self._connections.of(address):
            async with self._places.of(address):
                await self._turn.acquire()
                waiting.reschedule(None)
                self._building = building = asyncio.create_task(self._build(order))
                building.add_done_callback(self._end_turn)
                # A visitor who hangs up must not leave an answer in the pipe for the next one.
                answer = await asyncio.shield(building)
            return answer if isinstance(answer, Archive) else await self._send(request, answer)

    async def close(self) -> None:
        if self._building:
            self._building.cancel()
            await asyncio.wait([self._building])
        await self._stop()

    def _end_turn(self, building: "asyncio.Task[Answer | Archive]") -> None:
        self._building = None
        self._turn.release()
        if not building.cancelled():
            building.exception()  # Marks it as seen, in case the visitor has left.

    async def _build(self, order: Order) -> Answer | Archive:
        if self._told != self._settings:  # They have been reloaded.
            self._told = copy(self._settings)
            await self._stop()
        # The process keeps to its limit by itself, unless it is stuck outside Python.
        patience = 2 * PAGE_SECONDS
        try:
            if self._process is None or self._process.returncode is not None:
                self._process = await self._start()
                patience += START_SECONDS
            assert self._process.stdin and self._process.stdout
            async with asyncio.timeout(patience):
                self._process.stdin.write(pickle.dumps(order))
                (length,) = LENGTH.unpack(await self._process.stdout.readexactly(LENGTH.size))
                pickled = await self._process.stdout.readexactly(length)
                answer: Answer | Archive = pickle.loads(pickled)
                return answer
        except (OSError, EOFError) as error:
            await self._stop()
            raise Busy("the page could not be built") from error

    async def _start(self) -> asyncio.subprocess.Process:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "purgatorio.web.repository"),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=PIPE,
            stdout=PIPE,
            process_group=0,
        )
        for notify in after_spawn:
            notify(process.pid)
        assert process.stdin
        process.stdin.write(pickle.dumps(self._settings))
        return process

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            kill_group(process.pid)
            await process.communicate()

    async def _send(self, request: web.Request, answer: Answer) -> web.StreamResponse:
        """Visitors who do not read must not fill the memory."""
        if self._unsent + len(answer.body) > MAX_UNSENT_BYTES:
            raise Busy("too much is being sent")
        response = answer.response()
        self._unsent += len(answer.body)
        try:
            async with asyncio.timeout(SEND_SECONDS):
                with suppress(ConnectionError):
                    await response.prepare(request)
                    await response.write_eof()
        except TimeoutError:
            if request.transport:
                request.transport.abort()
        finally:
            self._unsent -= len(answer.body)
        return response
