"""Limits on how many clients are served at one time."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from aiohttp import web

from grasp.settings import Settings
from purgatorio.server.urls import client_address, is_trusted_proxy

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
            self._by_address[address] -= 1
            if not self._by_address[address]:
                del self._by_address[address]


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
        self._by_address[address] -= 1
        if not self._by_address[address]:
            del self._by_address[address]


class Shares:
    """Keeps one address from taking the whole of a pool that everybody waits for."""

    def __init__(self, pool_size: int) -> None:
        self._size = max(1, pool_size * 3 // 4)
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, address: str) -> asyncio.Semaphore:
        return self._shares.setdefault(address, asyncio.Semaphore(self._size))
