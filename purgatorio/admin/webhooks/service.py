"""All of a server's webhooks. They read the feed on disk, so the engine never waits for one."""

import asyncio
import ssl
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Self

import aiohttp

from purgatorio.actors.system import System
from purgatorio.admin.webhooks.position import positions_of
from purgatorio.admin.webhooks.receiver import Receiver
from purgatorio.admin.webhooks.status import WebhookStatus
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.settings import Settings
from purgatorio.store.database import open_for_following
from purgatorio.store.feed import last_seq


class Webhooks:
    """Use it in an `async with` block."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._resources = AsyncExitStack()
        self._receivers: list[Receiver] = []
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        await self.use(self._system.settings)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()

    async def use(self, settings: Settings) -> None:
        """Post to these receivers from now on. After a `PurgatorioError` nothing has changed."""
        if not settings.webhooks:
            await self._stop()
            return
        secret, tls = _secret(settings.webhook_secret_file), _tls(settings.ca_file)
        await self._stop()
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "purgatorio", "Accept-Encoding": "identity"},
            auto_decompress=False,
        )
        await self._resources.enter_async_context(session)
        data, urls = DataDirectory(settings.data), list(dict.fromkeys(settings.webhooks))
        database = self._resources.enter_context(closing(open_for_following(data.database)))
        self._database = database
        for url, position in zip(urls, positions_of(urls, data, last_seq(database)), strict=True):
            receiver = Receiver(self._system, database, session, url, secret, position)
            self._receivers.append(receiver)
            self._tasks += map(asyncio.create_task, (receiver.run(), position.keep_saving()))

    def statuses(self) -> list[WebhookStatus]:
        newest = last_seq(self._database) if self._receivers else 0
        return [receiver.status(newest) for receiver in self._receivers]

    async def _stop(self) -> None:
        tasks, self._tasks, self._receivers = self._tasks, [], []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._resources.aclose()


def _secret(file: str | None) -> bytes | None:
    try:
        secret = None if file is None else Path(file).read_bytes().rstrip(b"\r\n")
    except OSError as error:
        raise PurgatorioError(f"webhook-secret-file: {file}: {error.strerror}") from None
    if secret == b"":
        raise PurgatorioError(f"webhook-secret-file: {file} is empty")
    return secret


def _tls(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise PurgatorioError(f"ca-file cannot be used: {error}") from None
