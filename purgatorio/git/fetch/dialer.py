"""A `requests` session that dials only checked addresses, and can be cut off."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import create_urllib3_context

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.guard import Resolver, require_public
from purgatorio.settings import Settings

CONNECT_SECONDS = 8.0
_MAX_ADDRESSES = 3


class Unreachable(PurgatorioError):
    """No connection could be made."""


class _Adapter(HTTPAdapter):
    """Trusts `ca_file` alone, or else the system's authorities and those that requests brings."""

    def __init__(self, ca_file: str | None) -> None:
        super().__init__(pool_connections=16, pool_maxsize=1, max_retries=0)
        self._ca_file = ca_file

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        if isinstance(conn, HTTPSConnectionPool):
            conn.conn_kw["ssl_context"] = self._tls

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = create_urllib3_context()
        if not self._ca_file:
            context.load_default_certs()
        try:
            context.load_verify_locations(self._ca_file or DEFAULT_CA_BUNDLE_PATH)
        except OSError as error:
            raise Unreachable(f"ca-file cannot be used: {error}") from None
        return context


class Dialer:
    """Owns one session, for one thread."""

    def __init__(self, settings: Settings, resolver: Resolver) -> None:
        self._settings = settings
        self._resolver = resolver
        self._cancel = Cancel()
        self._watched = ExitStack()
        self.session = requests.Session()
        self.session.trust_env = False  # No ambient proxies or netrc.
        adapter = _Adapter(settings.ca_file)
        adapter.poolmanager.pool_classes_by_scheme = {
            "http": self._pool(HTTPConnectionPool, HTTPConnection),
            "https": self._pool(HTTPSConnectionPool, HTTPSConnection),
        }
        self.session.mount("http://", adapter)
        self.session.mount("https://", adapter)

    @contextmanager
    def cancellable(self, cancel: Cancel) -> Iterator[None]:
        """Within the block, `cancel` breaks whatever socket a request is waiting on."""
        self._cancel = cancel
        with self._watched:
            yield

    def _pool(self, pool: type[HTTPConnectionPool], connection: type[HTTPConnection]) -> Any:
        def new_socket(this: HTTPConnection) -> socket.socket:
            return self._dial(this.host, this.port)

        def request(this: HTTPConnection, *args: Any, **kwargs: Any) -> None:
            if this.sock is not None:
                self._watch(this.sock)
            connection.request(this, *args, **kwargs)

        overrides = {"_new_conn": new_socket, "request": request}
        guarded = type(connection.__name__, (connection,), overrides)
        return type(pool.__name__, (pool,), {"ConnectionCls": guarded})

    def _dial(self, host: str, port: int) -> socket.socket:
        try:
            addresses = self._resolver(host, port)
        except (OSError, UnicodeError):
            raise Unreachable(f"{host} has no address in DNS") from None
        if not self._settings.allow_private_hosts:
            require_public(host, addresses)
        reason = "no address"
        # One of each family first, so that a machine without IPv6 still gets through.
        by_family = {":" in address: address for address in reversed(addresses)}
        firsts = [address for address in addresses if address in by_family.values()]
        for address in list(dict.fromkeys([*firsts, *addresses]))[:_MAX_ADDRESSES]:
            self._cancel.check()
            try:
                return self._connect(address, port)
            except OSError as error:
                reason = error.strerror or "the connection timed out"
        raise Unreachable(reason)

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
