"""The HTTP requests of one turn at one URL."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urljoin

import requests

from purgatorio.git.fetch import wire
from purgatorio.git.fetch.contract import FetchResult, Transfer
from purgatorio.git.fetch.dialer import Dialer
from purgatorio.nostr.nip34.address import Oid
from purgatorio.settings import Settings
from purgatorio.text import size
from purgatorio.urls import Url, parse_url

REQUESTS_PER_TURN = 4

Authorize = Callable[[Url], str | None]
"""The `Authorization` header for one request to this repository, if it gets any."""

_LISTING = "/info/refs?service=git-upload-pack"
_REDIRECTS = (301, 302, 303, 307, 308)
# Some hosts speak the smart protocol only to agents that start with "git/".
_HEADERS = {"User-Agent": "git/2.39 (purgatorio)", "Accept-Encoding": "gzip"}


class TurnOver(Exception):
    """Nothing more can be done at this URL in this turn."""

    def __init__(self, result: FetchResult, detail: str, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.result = result
        self.retry_after = retry_after


class UnexpectedReply(TurnOver):
    """The host answered, but not as git would. Another kind of request may still work."""


class GatewayTrouble(TurnOver):
    """A proxy could not reach git, which says nothing about what git has."""


class Moved(Exception):
    """The repository is at another URL, which `Remote.url` now holds."""


class Remote:
    def __init__(
        self,
        dialer: Dialer,
        settings: Settings,
        url: Url,
        transfer: Transfer,
        authorize: Authorize | None,
    ) -> None:
        self.url = url
        self._authorize = authorize
        self._dialer = dialer
        self._settings = settings
        self._transfer = transfer
        self._requests_left = REQUESTS_PER_TURN

    def list_refs(self) -> wire.Advertisement:
        """Asked in version 0, which gives refs and capabilities in one request."""
        with self._request("GET", _LISTING, {}) as response:
            if response.status_code not in _REDIRECTS:
                _require_success(response)
                _require_listing(response)
                return wire.read_advertisement(self._body(response))
        self.url = self._destination(response.headers.get("Location", ""))
        raise Moved

    def fetch_v2(self, wants: list[Oid], haves: list[Oid]) -> None:
        with self._post(wire.request_v2(wants, haves), {"Git-Protocol": "version=2"}) as read:
            self._transfer.receive_pack(wire.read_pack_v2(read))

    def fetch_v0(self, wants: list[Oid], haves: list[Oid], offered: frozenset[bytes]) -> None:
        with self._post(wire.request_v0(wants, haves, offered), {}) as read:
            self._transfer.receive_pack(wire.read_pack_v0(read, offered))

    @contextmanager
    def _post(self, body: bytes, headers: dict[str, str]) -> Iterator[wire.Read]:
        headers = headers | {
            "Content-Type": "application/x-git-upload-pack-request",
            "Accept": "application/x-git-upload-pack-result",
        }
        with self._request("POST", "/git-upload-pack", headers, body) as response:
            _require_success(response)
            yield self._body(response)  # Some hosts mislabel a pack, and git does not mind.

    @contextmanager
    def _request(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None
    ) -> Iterator[requests.Response]:
        self._transfer.cancel.check()
        if self._requests_left == 0:
            raise TurnOver(FetchResult.ANOTHER_TURN, "")
        self._requests_left -= 1
        if self._authorize and (credential := self._authorize(self.url)):
            headers = headers | {"Authorization": credential}
        with self._dialer.send(method, self.url, path, _HEADERS | headers, body) as response:
            self._transfer.progress(0)
            yield response
            # Reading to the end lets the connection be used again.
            with suppress(Exception):
                response.raw.read(4096, decode_content=True)

    def _destination(self, location: str) -> Url:
        target = ""
        with suppress(ValueError):
            target = urljoin(f"{self.url}{_LISTING}", location).partition("?")[0]
        moved = parse_url(target.removesuffix("/info/refs"))
        if moved is None:
            raise TurnOver(FetchResult.FORBIDDEN, "it redirects to a URL that is not plain http(s)")
        if not target.endswith("/info/refs"):
            raise TurnOver(FetchResult.NO_REPOSITORY, "it redirects to a web page")
        if moved.is_at(*self._settings.domains):
            raise TurnOver(FetchResult.FORBIDDEN, "it redirects to this server")
        return moved

    def _body(self, response: requests.Response) -> wire.Read:
        # Room for framing and progress lines; the pack's own limit is the quarantine's.
        limit = 2 * self._settings.max_pack_bytes + wire.MAX_ADVERTISEMENT_BYTES
        return io.BufferedReader(_Body(response, self._transfer, limit), 1 << 16).read


class _Body(io.RawIOBase):
    """Reports each piece as it arrives, so that a slow host is told from a silent one."""

    def __init__(self, response: requests.Response, transfer: Transfer, limit: int) -> None:
        self._response = response
        self._transfer = transfer
        self._limit = limit
        self._received = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._transfer.cancel.check()
        piece = self._response.raw.read1(len(buffer), decode_content=True)
        self._received += len(piece)
        if self._received > self._limit:
            raise TurnOver(FetchResult.NO_ROOM, f"the reply is longer than {size(self._limit)}")
        self._transfer.progress(len(piece))
        buffer[: len(piece)] = piece
        return len(piece)


def _require_success(response: requests.Response) -> None:
    status = response.status_code
    retry_after = response.headers.get("Retry-After")
    if status == 429 or (status in (403, 503) and retry_after):
        raise TurnOver(FetchResult.RATE_LIMITED, f"HTTP {status}", _seconds(retry_after or ""))
    if status in (502, 503, 504):
        raise GatewayTrouble(FetchResult.FAILED, f"HTTP {status}")
    if status != 200:
        absent = status in (401, 403, 404, 410)
        result = FetchResult.NO_REPOSITORY if absent else FetchResult.FAILED
        raise UnexpectedReply(result, f"HTTP {status}")


def _require_listing(response: requests.Response) -> None:
    content_type = response.headers.get("Content-Type", "").partition(";")[0].strip()
    if content_type != "application/x-git-upload-pack-advertisement":
        if wire.is_dumb_listing(response.raw.read(64, decode_content=True)):
            raise UnexpectedReply(FetchResult.DUMB_HTTP, "")
        raise UnexpectedReply(FetchResult.NO_REPOSITORY, "the reply is not git's smart HTTP")


def _seconds(retry_after: str) -> float | None:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
