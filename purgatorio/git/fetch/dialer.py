"""Sends HTTP requests only to checked addresses, or to the proxy, and can be cut off."""

import os
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import create_urllib3_context

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.guard import Proxy, Resolver, proxy_for, require_public, require_public_by_proxy
from purgatorio.settings import Settings
from purgatorio.urls import Url

CONNECT_SECONDS = 8.0
_MAX_ADDRESSES = 3


class CannotConnect(PurgatorioError):
    """The host has no address that answers, or TLS cannot be set up."""


class _Adapter(HTTPAdapter):
    """Trusts `ca_file` alone, or else the system's authorities and those that requests brings."""

    def __init__(self, ca_file: str | None, pools: dict[str, Any]) -> None:
        super().__init__(pool_connections=16, pool_maxsize=1, max_retries=0)
        self.proxy: Proxy | None = None
        """That of the request which is being sent."""
        self._ca_file = ca_file
        self.poolmanager.pool_classes_by_scheme = self._pools = pools

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        manager = super().proxy_manager_for(proxy, **options)
        manager.pool_classes_by_scheme = self._pools
        return manager

    def proxy_headers(self, proxy: str) -> dict[str, str]:
        return self.proxy.headers if self.proxy else {}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        if isinstance(conn, HTTPSConnectionPool):
            conn.conn_kw["ssl_context"] = self._tls

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = create_urllib3_context()
        if not self._ca_file:
            context.load_default_certs()
        try:
            context.load_verify_locations(self._ca_file or requests.utils.DEFAULT_CA_BUNDLE_PATH)
        except OSError as error:
            raise CannotConnect(f"ca-file cannot be used: {error}") from None
        return context


class Dialer:
    """Owns its connections, for one thread."""

    def __init__(self, settings: Settings, resolver: Resolver) -> None:
        self._settings = settings
        self._resolver = resolver
        self._cancel = Cancel()
        self._watched = ExitStack()
        pools = {
            "http": self._pool(HTTPConnectionPool, HTTPConnection),
            "https": self._pool(HTTPSConnectionPool, HTTPSConnection),
        }
        # No `requests.Session`: that reads netrc, and a redirect's whole body, however long.
        self._adapter = _Adapter(settings.ca_file, pools)

    def close(self) -> None:
        self._adapter.close()

    def send(
        self, method: str, url: Url, path: str, headers: dict[str, str], body: bytes | None
    ) -> requests.Response:
        """The caller reads the body, and closes the response."""
        proxy = self._adapter.proxy = proxy_for(str(url)) if self._settings.use_proxy else None
        if proxy and not self._settings.allow_private_hosts:
            require_public_by_proxy(url.host, self._addresses(url.host, url.port or 0))
        # `prepare` would also go over cookies, credentials and hooks, of which there are none.
        request = requests.PreparedRequest()
        request.method, request.body = method, body
        request.prepare_url(f"{url}{path}", params=None)
        request.prepare_headers(headers)
        request.prepare_content_length(body)
        return self._adapter.send(
            request,
            stream=True,
            timeout=(CONNECT_SECONDS, self._settings.fetch_idle_seconds),
            proxies={"all": proxy.url} if proxy else None,
        )

    @contextmanager
    def cancellable(self, cancel: Cancel) -> Iterator[None]:
        """Within the block, `cancel` breaks whatever socket a request is waiting on."""
        self._cancel = cancel
        with self._watched:
            yield

    def _pool(self, pool: type[HTTPConnectionPool], connection: type[HTTPConnection]) -> Any:
        def new_socket(this: HTTPConnection) -> socket.socket:
            if this.proxy is None:
                return self._dial(this.host, this.port, self._settings.allow_private_hosts)
            try:
                return self._dial(this.host, this.port, may_be_private=True)
            except CannotConnect as error:
                raise CannotConnect(f"the proxy: {error}") from None

        def request(this: HTTPConnection, *args: Any, **kwargs: Any) -> None:
            if this.sock is not None:
                self._watch(this.sock)
            connection.request(this, *args, **kwargs)

        overrides = {"_new_conn": new_socket, "request": request}
        guarded = type(connection.__name__, (connection,), overrides)
        return type(pool.__name__, (pool,), {"ConnectionCls": guarded})

    def _addresses(self, host: str, port: int) -> Sequence[str]:
        try:
            return self._resolver(host, port)
        except (OSError, UnicodeError):
            return []

    def _dial(self, host: str, port: int, may_be_private: bool) -> socket.socket:
        addresses = self._addresses(host, port)
        if not may_be_private:
            require_public(host, addresses)
        reason = f"{host} has no address in DNS"
        # One of each family first, so that a machine without IPv6 still gets through.
        by_family = {":" in address: address for address in reversed(addresses)}
        firsts = [address for address in addresses if address in by_family.values()]
        for address in list(dict.fromkeys([*firsts, *addresses]))[:_MAX_ADDRESSES]:
            self._cancel.check()
            try:
                return self._connect(address, port)
            except OSError as error:
                reason = error.strerror or "the connection timed out"
        raise CannotConnect(reason)

    def _connect(self, address: str, port: int) -> socket.socket:
        with ExitStack() as on_failure:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            connection = on_failure.enter_context(socket.socket(family))
            connection.settimeout(CONNECT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._watch(connection)
            connection.connect((address, port))
            self._cancel.check()
            on_failure.pop_all()
        return connection

    def _watch(self, connection: socket.socket) -> None:
        # A duplicate, because TLS and `Connection: close` both take the original away.
        twin = self._watched.enter_context(socket.socket(fileno=os.dup(connection.fileno())))

        def interrupt() -> None:
            with suppress(OSError):
                twin.shutdown(socket.SHUT_RDWR)

        self._watched.enter_context(self._cancel.interrupting(interrupt))
