"""The server's life: bind, start the engine, answer, drain."""

import asyncio
import logging
import os
import resource
import signal
import socket
import threading
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from purgatorio.actors.subscriptions.live import FellBehind
from purgatorio.actors.system import System
from purgatorio.admin.bans import follow_settings
from purgatorio.admin.commands import ServerParts
from purgatorio.admin.control import control_socket
from purgatorio.admin.explain import warn_of_other_domains
from purgatorio.admin.purge import finish_purges
from purgatorio.admin.reload import Reloader, on_policy_change
from purgatorio.admin.webhooks import Webhooks
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.notices import Dropped, FetchEnded, HuntEnded, Released
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.address import parse_entry
from purgatorio.peers.credentials import DiscreetFetcher
from purgatorio.peers.sync import PeerSync
from purgatorio.server.identity import introduce, operator_key
from purgatorio.server.members import Members, Roster
from purgatorio.server.relay.relay import Relay
from purgatorio.server.routes import Router
from purgatorio.server.smart_http.endpoints import GitService
from purgatorio.server.sockets import bind, listening
from purgatorio.settings import Settings
from purgatorio.store.remembered import check_servable, keep_settings_file, remember_privacy
from purgatorio.text import count_of, printable
from purgatorio.urls import authority_of, format_authority, is_address, parse_authority, tls_suffix
from purgatorio.web.clients import Traffic
from purgatorio.web.links import PublicUrls
from purgatorio.web.monitoring import Monitoring
from purgatorio.web.site import Site

log = logging.getLogger("purgatorio.server")

STOP_SECONDS = 7.0


def run(settings: Settings, read_again: Callable[[], Settings], config: Path | None) -> None:
    """Serve until SIGTERM or SIGINT. Raises `Stopped` if an actor dies."""
    first = settings
    signal.signal(signal.SIGHUP, lambda *_: log.warning("too early to reload; send SIGHUP again"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    check_servable(settings)
    _raise_file_limit()
    with suppress(KeyboardInterrupt), bind(settings.listen) as listener:
        address = format_authority(parse_authority(settings.listen)[0], listener.getsockname()[1])
        settings = replace(settings, listen=address, domain=settings.domain or address)
        with System(settings, _discreet_fetcher if settings.private else None) as system:
            remember_privacy(system.settings)
            keep_settings_file(system.data, config)
            operator = operator_key(system.data)
            make_reloader = partial(Reloader, system, first, read_again)
            asyncio.run(_serve(system, operator, listener, make_reloader, config))


def _discreet_fetcher(system: System) -> DiscreetFetcher:
    return DiscreetFetcher(system, operator_key(system.data))


async def _serve(
    system: System,
    operator: Signer,
    listener: socket.socket,
    make_reloader: Callable[..., Reloader],
    config: Path | None,
) -> None:
    settings, traffic = system.settings, Traffic()
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)

    def engine_stopped(_: object) -> None:
        with suppress(RuntimeError):  # In an orderly stop, the loop has closed first.
            loop.call_soon_threadsafe(stopping.set)

    system.stopped.add_done_callback(engine_stopped)
    data = system.data
    members = Members(system.policy)
    _warn_of_unwritable(data)
    _warn_of_open_entries(settings)
    await asyncio.to_thread(follow_settings, system)
    await asyncio.to_thread(finish_purges, system)
    await asyncio.to_thread(warn_of_other_domains, system)
    async with AsyncExitStack() as stack:

        def start(work: Coroutine[None, None, None]) -> None:
            stack.callback(asyncio.create_task(work).cancel)

        # A new webhook starts from here, so this comes before the server signs or takes anything.
        hooks = await stack.enter_async_context(Webhooks(system))
        await asyncio.to_thread(introduce, system, operator)
        if settings.private:
            start(Roster(system, members).run())
        peers = await stack.enter_async_context(PeerSync(system, operator))

        async def prepare(new: Settings) -> None:
            check_servable(new)
            await hooks.use(new)
            keep_settings_file(data, config)

        reloader = make_reloader(prepare)
        loop.add_signal_handler(signal.SIGHUP, reloader.hang_up)
        parts = ServerParts(loop, peers.statuses, hooks.statuses, reloader)
        stack.enter_context(control_socket(system, parts))
        relay = Relay(system, traffic, members)
        stack.push_async_callback(relay.close)
        git = GitService(system, traffic)
        stack.push_async_callback(git.close)
        site = await stack.enter_async_context(Site(system, peers.statuses))
        monitoring = Monitoring(system, peers.statuses, hooks.statuses, traffic)
        start(_pass_on_releases(system, relay, monitoring))
        start(_pass_on_ends(system, monitoring))
        await stack.enter_async_context(
            on_policy_change(
                system, members.cut_off_outsiders, git.cut_off_banned, peers.reconsider
            )
        )
        router = Router(system, operator.pubkey, relay, git, site, monitoring, members)
        await stack.enter_async_context(listening(router.app, listener))
        print(welcome(settings), flush=True)
        await stopping.wait()
        log.info("stopping")
        _exit_by_the_deadline(status=2 if system.stopped.done() else 0)


async def _pass_on_releases(system: System, relay: Relay, monitoring: Monitoring) -> None:
    """The engine hands each notice over once, and a burst is handled in one go."""
    while True:
        try:
            with system.subscribe(Released) as notices:
                async for first in notices:
                    releases = [first, *notices.drain()]
                    monitoring.note_releases(releases)
                    await relay.broadcast(release.event for release in releases)
            return
        except FellBehind:
            relay.cut_off_everybody()


async def _pass_on_ends(system: System, monitoring: Monitoring) -> None:
    """Apart from the releases, so that a large ban cannot make the relay fall behind."""
    while True:
        try:
            with system.subscribe(Dropped, FetchEnded, HuntEnded) as notices:
                async for first in notices:
                    monitoring.note_ends([first, *notices.drain()])
            return
        except FellBehind as error:
            log.warning("the metrics missed some counts: %s", error)


def welcome(settings: Settings) -> str:
    domain = settings.domain or settings.listen
    host, secure = authority_of(domain)[0], tls_suffix(domain)
    relay, web = f"ws{secure}://{domain}", f"http{secure}://{domain}"
    lines = [
        f"Listening on {settings.listen}",
        f"  relay  {relay}",
        f"  git    {web}/<npub>/<identifier>.git",
        f"  data   {printable(str(settings.data))}",
    ]
    if is_address(host) and ip_address(host).is_unspecified:
        lines.append(f"No announcement can list {domain}: give the public name with --domain.")
    elif settings.private:
        lines.append(f"This server is private, with {count_of(len(settings.members), 'member')}.")
        lines.append("Next, as a member, in a git repository:")
        lines.append(f"  {PublicUrls(web, relay).only_relay_command}")
        lines.append(f"  ngit init --private --defaults --grasp-server {relay}")
    elif settings.read_only:
        lines.append(f"This is a read-only archive. See what it holds at {web}/")
    else:
        lines += ["Next, in a git repository:", f"  ngit init --defaults --grasp-server {relay}"]
        lines.append("ngit also publishes to public relays, unless it is told otherwise.")
    return "\n".join(lines)


def _warn_of_unwritable(data: DataDirectory) -> None:
    """A command that ran as another user leaves such files, and only a later write would fail."""
    homes = (data.root / name for name in ("git", "withdrawn", "tmp"))
    for path in (data.database, data.journal, *homes):
        if path.exists() and not os.access(path, os.W_OK):
            log.warning("cannot write to %s; give all of %s to this user", path, data.root)


def _warn_of_open_entries(settings: Settings) -> None:
    for entry in settings.allow_repos:
        if parse_entry(entry)[0] is None:
            log.warning("allow-repos: %r names no npub, so any key may host it here", entry)


def _exit_by_the_deadline(status: int) -> None:
    """If stopping takes too long, just leave. That is no worse than a kill, which loses nothing."""

    def leave() -> None:
        log.warning("some work did not end in time; the next start clears up after it")
        os._exit(status)

    timer = threading.Timer(STOP_SECONDS, leave)
    timer.daemon = True
    timer.start()


def _raise_file_limit() -> None:
    """The usual soft limit of 1,024 is far below max-connections."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
