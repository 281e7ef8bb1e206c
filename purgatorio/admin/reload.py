"""Reading the settings again in a running server."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.admin.bans import follow_settings, log
from purgatorio.admin.explain import warn_of_other_domains
from purgatorio.errors import PurgatorioError
from purgatorio.messages.notices import PolicyChanged
from purgatorio.messages.requests import Reconfigure
from purgatorio.settings import LIVE, SETTINGS, Settings, SettingsError


class Reloaded(Struct, frozen=True):
    applied: list[str]
    need_restart: list[str]

    def __str__(self) -> str:
        applied = f"Applied {', '.join(self.applied)}" if self.applied else "Applied no change"
        rest = f" These need a restart: {', '.join(self.need_restart)}."
        return f"{applied}.{rest if self.need_restart else ''}"


class Reloader:
    """`read` gives the settings as they stand now, and gave `first` at the start.

    `prepare` is handed the new ones. If it raises, it must have changed nothing.
    """

    def __init__(
        self,
        system: System,
        first: Settings,
        read: Callable[[], Settings],
        prepare: Callable[[Settings], Awaitable[None]],
    ) -> None:
        self._system = system
        self._first = first
        self._read = read
        self._prepare = prepare
        self._turn = asyncio.Lock()
        self._signalled: set[asyncio.Task[None]] = set()

    async def reload(self, who: str) -> Reloaded:
        async with self._turn:
            try:
                reloaded = await self._reload()
            except PurgatorioError as error:
                problems = "; ".join(str(error).splitlines())
                log.error("%s could not reload the settings: %s", who, problems)
                raise
        log.warning("%s reloaded the settings. %s", who, reloaded)
        return reloaded

    def hang_up(self) -> None:
        task = asyncio.create_task(self._reload_quietly())
        self._signalled.add(task)
        task.add_done_callback(self._signalled.discard)

    async def _reload_quietly(self) -> None:
        with suppress(PurgatorioError):  # It is in the log.
            await self.reload("SIGHUP")

    async def _reload(self) -> Reloaded:
        system, given = self._system, await asyncio.to_thread(self._read)
        need_restart = _differences(self._first, given, is_live=False)
        try:
            new = replace(system.settings, **{name: getattr(given, name) for name in LIVE})
        except SettingsError as error:
            raise SettingsError(
                f"{error}\nthese need a restart: {', '.join(need_restart)}"
            ) from None
        reloaded = Reloaded(_differences(system.settings, new, is_live=True), need_restart)
        await self._prepare(new)
        await system.ask_async(Reconfigure(new), None)
        logging.getLogger("purgatorio").setLevel(new.log_level.upper())
        await asyncio.to_thread(follow_settings, system)
        await asyncio.to_thread(warn_of_other_domains, system)
        return reloaded


def _differences(old: Settings, new: Settings, is_live: bool) -> list[str]:
    names = (name for name in SETTINGS if (name in LIVE) == is_live)
    return [name.replace("_", "-") for name in names if getattr(old, name) != getattr(new, name)]


@asynccontextmanager
async def on_policy_change(system: System, *actions: Callable[[], object]) -> AsyncIterator[None]:
    """Tells the server's parts when the operator has changed the bans or the settings."""

    async def follow() -> None:
        async for _ in notices:
            for action in actions:
                action()

    with system.subscribe(PolicyChanged) as notices:
        task = asyncio.create_task(follow())
        try:
            yield
        finally:
            task.cancel()
