"""Limits on how many clients are served at one time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from purgatorio.clients.proxies import client_address, is_trusted_proxy
from purgatorio.counting import adjust
from purgatorio.settings import Settings

_SPARE_SOCKETS = 32


class Gate:
    """Counts open WebSockets, or git requests under way."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._total = 0
        self._by_address: Counter[str] = Counter()

    @contextmanager
    def admitting(self, request: web.Request) -> Iterator[None]:
        address = client_address(request)
        if self._total >= (limit := self._settings.max_connections):
            raise web.HTTPServiceUnavailable(
                text=f"the server has {limit} connections already (max-connections)\n"
            )
        if self._by_address[address] >= (limit := self._settings.max_connections_per_address):
            raise web.HTTPTooManyRequests(
                text=f"your address has {limit} connections already (max-connections-per-address)\n"
            )
        self._total += 1
        self._by_address[address] += 1
        try:
            yield
        finally:
            self._total -= 1
            adjust(self._by_address, address, -1)


class Sockets:
    """Counts TCP connections, so that idle ones cannot use up the descriptors.

    The limits leave room for both gates to fill, and for their refusals to be sent.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._total = 0
        self._by_address: Counter[str] = Counter()

    def opened(self, address: str) -> bool:
        """Return whether the connection may stay. Either way, `closed` must follow."""
        self._total += 1
        self._by_address[address] += 1
        settings = self._settings
        return self._total <= 2 * settings.max_connections + _SPARE_SOCKETS and (
            self._by_address[address] <= 2 * settings.max_connections_per_address + _SPARE_SOCKETS
            or is_trusted_proxy(settings, address)
        )

    def closed(self, address: str) -> None:
        self._total -= 1
        adjust(self._by_address, address, -1)
