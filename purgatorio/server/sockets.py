"""The listening socket, its connections, and HTTP below the routes."""

import asyncio
import errno
import logging
import os
import resource
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from cachetools.func import ttl_cache

from purgatorio.errors import PurgatorioError
from purgatorio.server.routes import CORS
from purgatorio.settings import KIB, Settings
from purgatorio.store.database import StoreError
from purgatorio.urls import parse_authority
from purgatorio.web.clients import SETTINGS, Shares, is_trusted_proxy

log = logging.getLogger("purgatorio.server")

_BACKLOG = 1024
_ACCEPTS_AT_ONCE = 8
_WARNING_SECONDS = 60.0
# Longer than nginx keeps an idle connection to us, so that it never picks a closed one.
_REQUEST_SECONDS = 75.0
# aiohttp waits this long for requests to end, and as long again after cutting off their bodies.
_DRAIN_SECONDS = 0.5
_READ_BYTES = 256 * KIB
_SPARE_SOCKETS = 32
_DESCRIPTORS_FOR_WORK = 1024
"""For files, git, fetches and peers."""


def bind(address: str) -> socket.socket:
    host, port = parse_authority(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # Resolved first: `create_server` hides why a name could not be.
        where = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        bound = socket.create_server(where, family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        is_name = isinstance(error, socket.gaierror)
        reason = error.strerror if is_name else os.strerror(error.errno or 0)
        raise PurgatorioError(
            f"cannot listen on {address}: {reason}; choose another address with --listen"
        ) from None
    # asyncio turns off Nagle's delay only if a socket's protocol is given as TCP.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())


@asynccontextmanager
async def listening(app: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    runner = web.AppRunner(app, shutdown_timeout=_DRAIN_SECONDS)
    await runner.setup()
    settings, descriptors = app[SETTINGS], resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    sockets, buffer = Sockets(settings, descriptors), memoryview(bytearray(_READ_BYTES))
    if sockets.most < settings.max_connections:
        log.info("ulimit -n is %d, which leaves room for %d connections", descriptors, sockets.most)
    loop.set_exception_handler(_report)

    def connection() -> _Http:
        assert runner.server is not None
        handler = _Http(runner.server, loop=loop, keepalive_timeout=_REQUEST_SECONDS)
        handler.sockets, handler.buffer = sockets, buffer
        return handler

    server = await loop.create_server(connection, sock=listener, backlog=_ACCEPTS_AT_ONCE)
    # asyncio accepts as many as its backlog in one go, before we can count any. So it is given a
    # short one, and the kernel a long one.
    listener.listen(_BACKLOG)
    try:
        yield
    finally:
        server.close()
        await runner.cleanup()


class Sockets:
    """Counts TCP connections, so that idle ones cannot use up the descriptors.

    WebSockets and git requests may each reach `max-connections`, and a refusal needs one more.
    """

    def __init__(self, settings: Settings, descriptors: int) -> None:
        self.most = min(
            2 * settings.max_connections + _SPARE_SOCKETS,
            max(descriptors // 2, descriptors - _DESCRIPTORS_FOR_WORK),
        )
        self._settings = settings
        self._open = Shares[asyncio.Transport]()

    def opened(self, address: str, connection: asyncio.Transport) -> None:
        """If it is one too many, the address that has most loses its newest."""
        self._open.add(address, connection)
        share = 2 * self._settings.max_connections_per_address + _SPARE_SOCKETS
        if self._open.of(address) > share and not is_trusted_proxy(self._settings, address):
            self._abort(connection)
        elif len(self._open) > self.most:
            self._abort(self._open.newest_of_the_greediest())

    def closed(self, connection: asyncio.Transport) -> None:
        self._open.discard(connection)

    def _abort(self, connection: asyncio.Transport) -> None:
        connection.abort()
        self._open.discard(connection)


def _lacks_descriptors(error: object) -> bool:
    if isinstance(error, StoreError):  # SQLite keeps the cause to itself.
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))
        except OSError as cause:
            error = cause
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Without descriptors, asyncio keeps trying to accept, and would log a traceback each time."""
    if _lacks_descriptors(context.get("exception")):
        _warn_of_shortage()
    else:
        loop.default_exception_handler(context)


@ttl_cache(ttl=_WARNING_SECONDS)  # So it runs at most that often.
def _warn_of_shortage() -> None:
    log.warning("out of file descriptors, so clients have to wait; raise ulimit -n")


class _Http(web.RequestHandler, asyncio.BufferedProtocol):
    """Covers requests that are too broken to reach a route, and connections that send none."""

    sockets: Sockets
    buffer: memoryview
    """Shared by all connections. Without it, asyncio allocates 256 KiB for every read."""
    _is_stopping = False

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(bytes(self.buffer[:nbytes]))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        address = (transport.get_extra_info("peername") or [""])[0]
        self._socket = cast(asyncio.Transport, transport)
        self.sockets.opened(address, self._socket)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.sockets.closed(self._socket)
        super().connection_lost(exc)

    async def shutdown(self, timeout: float | None = 15.0) -> None:
        self._is_stopping = True
        await super().shutdown(timeout)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if _lacks_descriptors(exc):
            status, message = 503, "the server is out of file descriptors; try again later\n"
        response = super().handle_error(request, status, exc, message)
        response.headers.update(CORS)
        return response

    def log_exception(self, *arguments: Any, **options: Any) -> None:
        error = options.get("exc_info")
        if isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError):
            log.debug("a request was malformed or cut short: %s", error)
        elif self._is_stopping and isinstance(error, asyncio.InvalidStateError):
            pass  # aiohttp trips over a request that ends just as its wait for it times out.
        elif _lacks_descriptors(error):
            _warn_of_shortage()
        else:
            super().log_exception(*arguments, **options)
