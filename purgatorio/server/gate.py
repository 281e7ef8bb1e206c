"""Limits on how many clients are served at one time."""

from asyncio import WriteTransport
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from purgatorio.counting import adjust
from purgatorio.settings import Settings
from purgatorio.web.clients.proxies import client_address, is_trusted_proxy

_SPARE_SOCKETS = 32
_DESCRIPTORS_FOR_WORK = 1024
"""For files, git, fetches and peers."""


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

    def __init__(self, settings: Settings, descriptors: int) -> None:
        self.most = min(
            2 * settings.max_connections + _SPARE_SOCKETS,
            max(descriptors // 2, descriptors - _DESCRIPTORS_FOR_WORK),
        )
        self._settings = settings
        self._total = 0
        self._by_address: dict[str, list[WriteTransport]] = {}

    def opened(self, address: str, connection: WriteTransport) -> None:
        """If it is one too many, the address that has most loses its newest."""
        own = self._by_address.setdefault(address, [])
        own.append(connection)
        self._total += 1
        share = 2 * self._settings.max_connections_per_address + _SPARE_SOCKETS
        if len(own) <= share or is_trusted_proxy(self._settings, address):
            if self._total <= self.most:
                return
            address, own = max(self._by_address.items(), key=lambda item: len(item[1]))
        own[-1].abort()
        self.closed(address, own[-1])

    def closed(self, address: str, connection: WriteTransport) -> None:
        if connection in (own := self._by_address.get(address, [])):
            own.remove(connection)
            self._total -= 1
            if not own:
                del self._by_address[address]
