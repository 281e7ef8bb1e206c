"""Posting the change feed to the receivers that the operator names.

Each entry is posted until it is taken, and only then the next. They are read from the disk, so the
engine never waits for a receiver.
"""

import asyncio
import base64
import hmac
import logging
import os
import ssl
import string
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote_to_bytes, urlsplit

import aiohttp
import msgspec
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry
from yarl import URL

from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.actors.system import System
from purgatorio.admin.positions import Position, positions_of, without_secrets
from purgatorio.admin.status import WebhookStatus
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.peers.backoff import doubled
from purgatorio.settings import KIB, Settings
from purgatorio.store.database import open_for_following
from purgatorio.store.feed import (
    EVERY_ENTRY,
    Entry,
    FeedGap,
    Gone,
    Released,
    as_json,
    entries_after,
    last_seq,
)
from purgatorio.text import printable

log = logging.getLogger("purgatorio.webhooks")

ANSWER_SECONDS = 30.0
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 300.0

_LONGEST_PAUSE_SECONDS = 6 * 3600.0
_BODY_REFUSED = (400, 403, 406, 413, 422)
_BUSY_OR_DOWN = (429, 502, 503, 504)
_LARGE_BYTES = 16 * KIB
_TRIES_IF_LARGE, _TRIES_IF_SMALL = 3, 12


class Webhooks:
    """Use it in an `async with` block. `pause` is how a failing receiver is waited for."""

    def __init__(
        self,
        system: System,
        answer_seconds: float = ANSWER_SECONDS,
        pause: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self.system = system
        self.answer_seconds = answer_seconds
        self.pause = pause
        self._resources = AsyncExitStack()
        self._deliveries: list[Delivery] = []
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        await self.use(self.system.settings)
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
        data, urls = self.system.data, list(dict.fromkeys(settings.webhooks))
        self.database = self._resources.enter_context(closing(open_for_following(data.database)))
        positions = positions_of(urls, data, last_seq(self.database))
        for url, position in zip(urls, positions, strict=True):
            delivery = Delivery(self, session, url, secret, position)
            self._deliveries.append(delivery)
            self._tasks += map(asyncio.create_task, (delivery.run(), position.keep_saving()))

    def statuses(self) -> list[WebhookStatus]:
        newest = last_seq(self.database) if self._deliveries else 0
        return [delivery.status(newest) for delivery in self._deliveries]

    async def _stop(self) -> None:
        tasks, self._tasks, self._deliveries = self._tasks, [], []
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


class NotTaken(PurgatorioError):
    """The text never quotes the URL, which may hold a token."""

    def __init__(self, text: str, status: int | None = None, pause: float = 0.0) -> None:
        super().__init__(text)
        self.status = status
        self.pause = pause
        """The seconds that it has asked to be left alone."""


class Delivery:
    """To one receiver."""

    def __init__(
        self,
        hooks: Webhooks,
        session: aiohttp.ClientSession,
        url: str,
        secret: bytes | None,
        position: Position,
    ) -> None:
        self._hooks = hooks
        self._session = session
        self._secret = secret
        self._position = position
        self._shown_url = without_secrets(url)
        self._host = urlsplit(self._shown_url).netloc
        self._url, self._headers = _as_written(url)
        self._failures = self._crashes = 0
        self._retry_at: float | None = None
        self._problem = self._gap = ""
        if position.was_lost:
            self._note_gap("its saved position cannot be read, so it goes on from the newest entry")

    def status(self, newest: int) -> WebhookStatus:
        return WebhookStatus(
            self._shown_url,
            self._position.seq,
            max(0, newest - self._position.seq),
            self._failures,
            None if self._retry_at is None else max(0.0, self._retry_at - time.monotonic()),
            self._problem,
            self._gap,
        )

    async def run(self) -> None:
        """Runs until it is cancelled or the system stops."""
        while True:
            try:
                return await self._follow_feed()
            except FeedGap as gap:
                self._note_gap(str(gap).partition(";")[0])
                # A position beyond the end is from before a restore, and all that is kept is old.
                newest = last_seq(self._hooks.database)
                self._position.move_to(newest if self._position.seq > newest else 0)
            except NotTaken as failure:
                await self._back_off(str(failure), failure.pause)
            except Exception as error:
                await self._back_off(cause_of(error))

    async def _follow_feed(self) -> None:
        kinds: tuple[Any, ...] = EVERY_ENTRY
        entries: Subscription[Any] = self._hooks.system.subscribe(*kinds, after=self._position.seq)
        with entries:
            async for entry in entries:
                if not self._position.seq:  # From here on, what the feed forgets is a gap.
                    self._position.move_to(entry.seq - 1)
                await self._deliver(self._as_it_is_now(entry))
                self._position.move_to(entry.seq)
                self._crashes = 0
                if self._failures:
                    log.info("the webhook at %s works again", self._host)
                    self._failures, self._problem = 0, ""

    def _as_it_is_now(self, entry: Entry | Gone) -> Entry | Gone:
        """Entries are read a page ahead, and an event may have been taken down since."""
        if not isinstance(entry, Released):
            return entry
        current = entries_after(self._hooks.database, entry.seq - 1, limit=1)
        return entry if current == [entry] else Gone(entry.event.id, entry.seq)

    async def _deliver(self, entry: Entry | Gone) -> None:
        """Strangers write the bodies, so one that the receiver cannot take must block nothing."""
        body = as_json(entry)
        try:
            await self._post(entry, body)
        except NotTaken as failure:
            bare = _without_body(body)
            if not (bare and self._blames_body(failure, len(body))):
                raise
            await self._post(entry, bare)
            log.warning(
                "the webhook at %s got entry %d without its body: %s",
                self._host,
                entry.seq,
                failure,
            )

    def _blames_body(self, failure: NotTaken, size: int) -> bool:
        if failure.status in _BODY_REFUSED:
            return True
        if failure.status in _BUSY_OR_DOWN or failure.pause:
            return False
        # Some receivers crash or hang up instead of saying so.
        self._crashes += 1
        return self._crashes > (_TRIES_IF_LARGE if size >= _LARGE_BYTES else _TRIES_IF_SMALL)

    async def _post(self, entry: Entry | Gone, body: bytes) -> None:
        async def once_connected() -> AsyncIterator[bytes]:
            if self._as_it_is_now(entry) is not entry:
                raise ConnectionAbortedError
            yield body

        headers = {**self._headers, "Content-Length": str(len(body))}
        if self._secret:
            digest = hmac.digest(self._secret, body, "sha256")
            headers["X-Hub-Signature-256"] = f"sha256={digest.hex()}"
        try:
            async with (
                asyncio.timeout(self._hooks.answer_seconds),
                self._session.post(
                    self._url, data=once_connected(), headers=headers, allow_redirects=False
                ) as response,
            ):
                status, pause = response.status, _pause_in(response)
        except TimeoutError:
            raise NotTaken(f"no answer in {self._hooks.answer_seconds:g} seconds") from None
        except aiohttp.ClientConnectorError as error:
            words = _words_for(error.os_error)
            raise NotTaken(f"cannot connect: {words}", HTTPStatus.SERVICE_UNAVAILABLE) from None
        except (aiohttp.ClientError, OSError):
            raise NotTaken("the connection broke, or the answer is not HTTP") from None
        if not 200 <= status < 300:
            raise NotTaken(f"it answered HTTP {status}", status, pause)

    async def _back_off(self, problem: str, pause: float = 0.0) -> None:
        if problem != self._problem:
            log.warning("the webhook at %s fails: %s", self._host, problem)
        wait = max(pause, doubled(FIRST_WAIT_SECONDS, self._failures, LONGEST_WAIT_SECONDS))
        self._failures, self._problem = self._failures + 1, problem
        self._retry_at = time.monotonic() + wait
        await self._hooks.pause(wait)
        self._retry_at = None

    def _note_gap(self, gap: str) -> None:
        self._gap = gap
        log.error("the webhook at %s misses entries: %s", self._host, gap)


def _as_written(url: str) -> tuple[URL, dict[str, str]]:
    """Also return the headers. Left to itself, aiohttp decodes escapes and sends Latin-1."""
    parts, headers = urlsplit(url), {"Content-Type": "application/json"}
    if parts.username is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    origin = URL(without_secrets(url)).origin()
    return URL(f"{origin}{quote(target, safe=string.punctuation)}", encoded=True), headers


def _without_body(body: bytes) -> bytes | None:
    """None if there is nothing to leave out."""
    fields = msgspec.json.decode(body)
    for name in ("event", "updates"):
        if fields.get(name):
            return msgspec.json.encode({**fields, name: None, "omitted": True})
    return None


def _pause_in(response: aiohttp.ClientResponse) -> float:
    if asked := response.headers.get("Retry-After"):
        with suppress(InvalidHeader, ValueError, OverflowError):
            return min(Retry().parse_retry_after(asked), _LONGEST_PAUSE_SECONDS)
    return 0.0


def _words_for(error: OSError) -> str:
    is_system_error = (error.errno or 0) > 0 and not isinstance(error, ssl.SSLError)
    return os.strerror(error.errno or 0) if is_system_error else printable(str(error))
