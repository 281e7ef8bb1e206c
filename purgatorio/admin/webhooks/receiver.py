"""One receiver: each entry is posted until it is taken, and only then the next."""

import asyncio
import hmac
import logging
import os
import ssl
import time
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.actors.system import System
from purgatorio.admin.entries import EVERY_ENTRY, as_json
from purgatorio.admin.webhooks.position import Position
from purgatorio.admin.webhooks.status import WebhookStatus
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.directory import DataDirectory
from purgatorio.peers.backoff import doubled
from purgatorio.store.feed import FeedGap
from purgatorio.text import printable

log = logging.getLogger("purgatorio.webhooks")

ANSWER_SECONDS = 30.0
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 300.0


class NotTaken(PurgatorioError):
    """The text never quotes the URL, which may hold a token."""


class Receiver:
    def __init__(
        self, system: System, url: str, session: aiohttp.ClientSession, secret: bytes | None
    ) -> None:
        self.position = Position(DataDirectory(system.settings.data), url)
        self._system, self._url, self._session, self._secret = system, url, session, secret
        parts = urlsplit(url)
        self._host = parts.netloc.rpartition("@")[2]
        self._shown_url = f"{parts.scheme}://{self._host}{parts.path}"
        self._failures = 0
        self._retry_at: float | None = None
        self._problem = self._gap = ""

    def status(self, last_seq: int) -> WebhookStatus:
        return WebhookStatus(
            self._shown_url,
            self.position.seq,
            max(0, last_seq - self.position.seq),
            self._failures,
            None if self._retry_at is None else max(0.0, self._retry_at - time.monotonic()),
            self._problem,
            self._gap,
        )

    async def run(self) -> None:
        """Runs until it is cancelled or the system stops."""
        while True:
            try:
                return await self._deliver()
            except FeedGap as gap:
                self._gap = str(gap).partition(";")[0]
                log.error(
                    "the webhook at %s goes on from the oldest entry: %s", self._host, self._gap
                )
                self.position.move_to(0)
            except Exception as error:
                await self._back_off(cause_of(error))

    async def _deliver(self) -> None:
        """Each try reads the feed afresh, so an event that was deleted meanwhile is not sent."""
        kinds: tuple[Any, ...] = EVERY_ENTRY
        entries: Subscription[Any] = self._system.subscribe(*kinds, after=self.position.seq)
        with entries:
            async for entry in entries:
                if not self.position.seq:  # From here on, what the feed forgets is a gap.
                    self.position.move_to(entry.seq - 1)
                await self._post(as_json(entry))
                self.position.move_to(entry.seq)
                if self._failures:
                    log.info("the webhook at %s works again", self._host)
                    self._failures, self._problem = 0, ""

    async def _post(self, body: bytes) -> None:
        headers = {"Content-Type": "application/json"}
        if self._secret:
            digest = hmac.digest(self._secret, body, "sha256")
            headers["X-Hub-Signature-256"] = f"sha256={digest.hex()}"
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                self._session.post(
                    self._url, data=body, headers=headers, allow_redirects=False
                ) as response,
            ):
                if not 200 <= response.status < 300:
                    raise NotTaken(f"it answered HTTP {response.status}")
        except TimeoutError:
            raise NotTaken(f"no answer in {ANSWER_SECONDS:g} seconds") from None
        except aiohttp.ClientConnectorError as error:
            raise NotTaken(f"cannot connect: {_words_for(error.os_error)}") from None
        except (aiohttp.ClientError, OSError):
            raise NotTaken("the connection broke, or the answer is not HTTP") from None

    async def _back_off(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("the webhook at %s fails: %s", self._host, problem)
        wait = doubled(FIRST_WAIT_SECONDS, self._failures, LONGEST_WAIT_SECONDS)
        self._failures, self._problem = self._failures + 1, problem
        self._retry_at = time.monotonic() + wait
        await asyncio.sleep(wait)
        self._retry_at = None


def _words_for(error: OSError) -> str:
    is_system_error = (error.errno or 0) > 0 and not isinstance(error, ssl.SSLError)
    return os.strerror(error.errno or 0) if is_system_error else printable(str(error))
