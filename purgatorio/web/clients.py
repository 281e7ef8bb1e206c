"""What the server knows of its clients: their addresses, their shares and their traffic."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from aiohttp import web

from purgatorio.errors import PurgatorioError
from purgatorio.settings import Settings

ROUTE = web.RequestKey("route", str)
"""The request's path without the domain's own, still percent-encoded. It starts with a slash."""

SETTINGS = web.AppKey("settings", Settings)

_PORT = re.compile(r"^(?:([0-9.]+):[0-9]+|\[(.*)\](?::[0-9]+)?)$")
"""Some proxies add the client's port to its address."""

_LOCAL_V4 = ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16")
_LOCAL_V6 = ("::1", "fc00::/7", "fe80::/10")

T = TypeVar("T")


class Busy(PurgatorioError):
    """Too many others want the same thing just now."""


def client_address(request: web.Request) -> str:
    """What limits per address count by. An IPv6 client has a whole /64 to pick from."""
    address = _parse(request.remote)
    hops = ",".join(request.headers.getall("X-Forwarded-For", ())).split(",")
    # Each proxy appends the address of its own client. So read from the right, and believe an
    # entry only if a trusted proxy wrote it.
    for hop in map(_parse, reversed(hops)):
        if hop is None or not _is_proxy(request.app[SETTINGS], address):
            break
        address = hop
    if isinstance(address, IPv6Address):
        return str(IPv6Network((int(address), 64), strict=False))
    return str(address)


def is_trusted_proxy(settings: Settings, address: str | None) -> bool:
    return _is_proxy(settings, _parse(address))


def _parse(text: str | None) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(_PORT.sub(r"\1\2", (text or "").strip()))
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _is_proxy(settings: Settings, address: IPv4Address | IPv6Address | None) -> bool:
    networks = _networks(settings.trusted_proxies)
    return address is not None and any(address in network for network in networks)


@cache
def _networks(texts: tuple[str, ...]) -> list[IPv4Network | IPv6Network]:
    return [ip_network(text) for text in texts]


def is_local(address: str) -> bool:
    """Whether what `client_address` returned is a loopback or private address."""
    try:
        network = ip_network(address)
    except ValueError:
        return False
    return any(network.overlaps(local) for local in _networks(_LOCAL_V4 + _LOCAL_V6))


@dataclass(slots=True)
class Traffic:
    """What the relay and the git host show to the metrics. For the event loop alone."""

    connections: Sized = ()
    subscriptions: Sized = ()
    git_processes: Sized = ()
    events: Counter[str] = field(default_factory=Counter)
    """By outcome: `served`, or the prefix of the OK message, such as `purgatory` or `invalid`."""
    git_requests: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By service (`upload-pack`, `receive-pack`) and outcome (`ok`, `refused`, `failed`)."""


class Shares(Generic[T]):
    """What each address holds of something that all of them want."""

    def __init__(self) -> None:
        self._things: dict[int, tuple[str, T]] = {}
        """By identity, since a request cannot be hashed."""
        self._held: dict[str, list[T]] = {}

    def __len__(self) -> int:
        return len(self._things)

    def __iter__(self) -> Iterator[T]:
        return (thing for _, thing in self._things.values())

    def of(self, address: str) -> int:
        return len(self._held.get(address, ()))

    def newest_of_the_greediest(self) -> T:
        return max(self._held.values(), key=len)[-1]

    def add(self, address: str, thing: T) -> None:
        self._things[id(thing)] = address, thing
        self._held.setdefault(address, []).append(thing)

    def discard(self, thing: T) -> None:
        if id(thing) in self._things:
            address, _ = self._things.pop(id(thing))
            self._held[address].remove(thing)
            if not self._held[address]:
                del self._held[address]


class OpenRequests(Shares[web.Request]):
    """Bounds the open WebSockets, or the git requests under way."""

    @contextmanager
    def admitting(self, request: web.Request) -> Iterator[None]:
        settings, address = request.app[SETTINGS], client_address(request)
        if len(self) >= (limit := settings.max_connections):
            raise web.HTTPServiceUnavailable(
                text=f"the server has {limit} connections already (max-connections)\n"
            )
        if self.of(address) >= (limit := settings.max_connections_per_address):
            raise web.HTTPTooManyRequests(
                text=f"your address has {limit} connections already (max-connections-per-address)\n"
            )
        self.add(address, request)
        try:
            yield
        finally:
            self.discard(request)


class Turns:
    """Makes an address wait while it has so many things under way."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, address: str) -> asyncio.Semaphore:
        return self._turns.setdefault(address, asyncio.Semaphore(self._most))
