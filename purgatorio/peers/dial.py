"""HTTP and WebSocket connections that reach only the addresses they may."""

import asyncio
import ipaddress
import os
import socket
import ssl
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus

import aiohttp
import msgspec
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from purgatorio.errors import PurgatorioError
from purgatorio.guard import (
    BadProxy,
    PrivateAddress,
    Resolver,
    proxy_for,
    require_public,
    require_public_by_proxy,
    resolve,
)
from purgatorio.nostr.event import Pubkey, is_hex32
from purgatorio.peers.limits import Limits
from purgatorio.settings import Settings
from purgatorio.text import printable
from purgatorio.urls import Url

MAX_DOCUMENT_BYTES = 1 << 20

_dialling_proxy = ContextVar("dialling_proxy", default=False)
"""The operator has named the proxy, so it may be on a private network."""

_DOCUMENT_SECONDS = 2.0


class ConnectionFailed(PurgatorioError):
    """A connection could not be made, or has ended."""


class Guard(AbstractResolver):
    """Checks every request, redirected ones too. `exempt` is what the operator has named."""

    def __init__(
        self, settings: Settings, exempt: Collection[Url] = (), resolver: Resolver = resolve
    ) -> None:
        self._settings = settings
        self._exempt = {(url.host, int(url.endpoint.rpartition(":")[2])) for url in exempt}
        self._resolver = resolver

    def session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                resolver=self,
                use_dns_cache=False,
                force_close=True,
                ssl=_tls(self._settings.ca_file),
            ),
            middlewares=[self._check_literal, self._send_by_proxy],
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "purgatorio", "Accept-Encoding": "identity"},
            auto_decompress=False,
        )

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        addresses = await self._look_up(host, port)
        if not _dialling_proxy.get():
            self._check(host, port, addresses)
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in addresses
        ]

    async def close(self) -> None:
        """It holds nothing."""

    async def _check_literal(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """aiohttp hands no resolver a host that looks like an address."""
        host = request.url.raw_host or ""
        if ":" in host or host.replace(".", "").isdigit():
            ipaddress.ip_address(host)  # Forms such as 127.1 end here.
            self._check(host, request.url.port or 0, [host])
        return await send(request)

    async def _send_by_proxy(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        proxy = proxy_for(str(request.url)) if self._settings.use_proxy else None
        if proxy is None:
            return await send(request)
        host, port = request.url.raw_host or "", request.url.port or 0
        if not self._is_exempt(host, port):
            try:
                addresses = await self._look_up(host, port)
            except ConnectionFailed:
                addresses = []
            require_public_by_proxy(host.removesuffix("."), addresses)
        request.update_proxy(URL(proxy.url), None, proxy.headers)
        if not request.is_ssl():  # There is no tunnel, so the proxy reads the request itself.
            request.headers.update(proxy.headers)
        before = _dialling_proxy.set(True)
        try:
            response = await send(request)
        except aiohttp.ClientProxyConnectionError as error:
            raise ConnectionFailed(f"the proxy: {_words_for(error)}") from None
        except aiohttp.ClientHttpProxyError:
            raise ConnectionFailed("the proxy refused to connect to it") from None
        finally:
            _dialling_proxy.reset(before)
        if response.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            response.close()
            raise ConnectionFailed("the proxy asks for another password")
        return response

    def _check(self, host: str, port: int, addresses: list[str]) -> None:
        if not self._is_exempt(host, port):
            require_public(host, addresses)

    def _is_exempt(self, host: str, port: int) -> bool:
        return self._settings.allow_private_hosts or (host, port) in self._exempt

    async def _look_up(self, host: str, port: int) -> list[str]:
        # Not in a pool: a lookup that hangs must delay neither other relays nor our exit.
        found: Future[list[str]] = Future()
        found.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                found.set_result(list(self._resolver(host, port)))
            except (OSError, UnicodeError):
                found.set_result([])

        threading.Thread(target=look_up, daemon=True).start()
        if addresses := await asyncio.wrap_future(found):
            return addresses
        raise ConnectionFailed(f"{host} has no address in DNS")


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Turn whatever the network does into `ConnectionFailed`, in plain words."""
    try:
        yield
    except TimeoutError:
        raise ConnectionFailed("it did not answer in time") from None
    except aiohttp.ClientConnectorCertificateError as error:
        reason = getattr(error.certificate_error, "verify_message", "")
        raise ConnectionFailed(f"its certificate is not trusted: {reason}") from None
    except aiohttp.ClientSSLError:
        raise ConnectionFailed("the TLS handshake failed; it may not speak TLS") from None
    except aiohttp.TooManyRedirects:
        raise ConnectionFailed("it redirects without end") from None
    except aiohttp.RedirectClientError:
        raise ConnectionFailed("it redirects to something other than an http(s) URL") from None
    except aiohttp.WSServerHandshakeError as error:
        raise ConnectionFailed(f"it is not a relay: it answered HTTP {error.status}") from None
    except (aiohttp.ClientError, OSError, ValueError, PrivateAddress, BadProxy) as error:
        raise ConnectionFailed(_words_for(error)) from None


def _words_for(error: Exception) -> str:
    code = getattr(error, "errno", None)
    return printable(os.strerror(code).lower() if code else str(error) or type(error).__name__)


async def get_json(session: aiohttp.ClientSession, url: str, accept: str) -> object:
    """Follows no redirect. Raises `ConnectionFailed`."""
    body = bytearray()
    with explaining_failures():
        async with session.get(url, headers={"Accept": accept}, allow_redirects=False) as response:
            if response.status != 200:
                raise ConnectionFailed(f"it answered HTTP {response.status}")
            async for piece in response.content.iter_any():
                body += piece
                if len(body) > MAX_DOCUMENT_BYTES:
                    raise ConnectionFailed("its answer is larger than 1 MiB")
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(body)
    raise ConnectionFailed("its answer is not JSON")


@cache
def _tls(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConnectionFailed(f"ca-file cannot be used: {error}") from None


@dataclass(frozen=True, slots=True)
class Document:
    """What a relay says of itself (NIP-11). The defaults are an ordinary relay's."""

    limits: Limits = field(default_factory=Limits)
    is_private: bool = False
    peer_key: Pubkey | None = None
    """The key with which a private relay reads its peers."""


async def read_document(guard: Guard, relay: Url) -> Document:
    """Trusts nothing about its shape. Raises `ConnectionFailed`."""
    address = "http" + str(relay).removeprefix("ws")
    with explaining_failures():
        async with asyncio.timeout(_DOCUMENT_SECONDS), guard.session() as session:
            document = await get_json(session, address, "application/nostr+json")
    limits = Limits.advertised(document)
    match document:
        case {"supported_grasps": [*grasps], **rest} if "GRASP-08" in grasps:
            key = rest.get("pubkey")
            return Document(limits, True, key if isinstance(key, str) and is_hex32(key) else None)
    return Document(limits)
