"""All of a server's webhooks. They read the feed on disk, so the engine never waits for one."""

import asyncio
import ssl
from pathlib import Path
from typing import Self

import aiohttp

from purgatorio.actors.library.directory import Directory
from purgatorio.actors.system import System
from purgatorio.admin.webhooks.receiver import Receiver
from purgatorio.admin.webhooks.status import WebhookStatus
from purgatorio.errors import PurgatorioError
from purgatorio.settings import Settings


class Webhooks:
    """Use it in an `async with` block."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._session: aiohttp.ClientSession | None = None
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
        self._session = session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "purgatorio", "Accept-Encoding": "identity"},
            auto_decompress=False,
        )
        for url in dict.fromkeys(settings.webhooks):
            self._receivers.append(receiver := Receiver(self._system, url, session, secret))
            self._tasks.append(asyncio.create_task(receiver.run()))
            self._tasks.append(asyncio.create_task(receiver.position.keep_saving()))

    def statuses(self) -> list[WebhookStatus]:
        last = Directory(self._system.settings.data).last_seq() if self._receivers else 0
        return [receiver.status(last) for receiver in self._receivers]

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._session:
            await self._session.close()
        self._session, self._receivers, self._tasks = None, [], []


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
