"""The server's life: bind, start the engine, answer, drain."""

import asyncio
import logging
import os
import resource
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from aiohttp import web

from actors.system import System, start
from grasp.errors import PurgatorioError
from grasp.git.directory import DataDirectory
from grasp.settings import Settings, format_authority, parse_authority
from purgatorio.ops.control import control_socket
from purgatorio.producers.git.service import GitService
from purgatorio.producers.relay.relay import Relay
from purgatorio.server.app import make_app
from purgatorio.server.operator import operator_key
from purgatorio.server.traffic import Traffic
from purgatorio.server.welcome import welcome
from purgatorio.web import Site

log = logging.getLogger("purgatorio.server")

_BACKLOG = 1024
_MOST_FILES = 1 << 16
# aiohttp waits this long for requests to end, and as long again after cutting off their bodies.
_DRAIN_SECONDS = 0.75


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Raises `Stopped` if an actor dies."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _raise_file_limit()
    with suppress(KeyboardInterrupt), _bind(settings.listen) as listener:
        address = format_authority(parse_authority(settings.listen)[0], listener.getsockname()[1])
        with start(replace(settings, listen=address, domain=settings.domain or address)) as system:
            asyncio.run(_serve(system, listener))


async def _serve(system: System, listener: socket.socket) -> None:
    settings, traffic = system.settings, Traffic()
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)

    def engine_stopped(_: object) -> None:
        with suppress(RuntimeError):  # In an orderly stop, the loop has closed first.
            loop.call_soon_threadsafe(stopping.set)

    system.stopped.add_done_callback(engine_stopped)
    operator = operator_key(DataDirectory(settings.data))
    async with AsyncExitStack() as stack:
        relay = await stack.enter_async_context(Relay(system, traffic))
        git = await stack.enter_async_context(GitService(system, traffic))
        site = await stack.enter_async_context(Site(system, lambda: (), traffic))
        await stack.enter_async_context(control_socket(system, lambda: ()))
        app = make_app(settings, operator.pubkey, relay, git, site)
        app.on_shutdown.append(lambda _: relay.drain())
        await stack.enter_async_context(_listening(app, listener))
        print(welcome(settings), flush=True)
        await stopping.wait()
        log.info("stopping")


@asynccontextmanager
async def _listening(app: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_DRAIN_SECONDS)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        yield
    finally:
        await runner.cleanup()


def _bind(address: str) -> socket.socket:
    host, port = parse_authority(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "this machine has no such address"
        raise PurgatorioError(
            f"cannot listen on {address}: {reason}; choose another address with --listen"
        ) from None


def _raise_file_limit() -> None:
    """The usual soft limit of 1,024 is far below max-connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
