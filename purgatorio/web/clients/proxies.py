"""Who is asking, and at which address, when a proxy may stand in between."""

import re
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from aiohttp import web

from purgatorio.settings import Settings

SETTINGS = web.AppKey("settings", Settings)

_PORT = re.compile(r"^(?:([0-9.]+):[0-9]+|\[(.*)\](?::[0-9]+)?)$")
"""Some proxies add the client's port to its address."""


def public_urls(request: web.Request) -> tuple[str, str]:
    """The server's HTTP and WebSocket URLs, without a trailing slash."""
    scheme = request.headers.get("X-Forwarded-Proto", "").split(",")[0].strip().lower()
    secure = (
        "s"
        if scheme == "https" and _is_proxy(request.app[SETTINGS], _parse(request.remote))
        else ""
    )
    domain = request.app[SETTINGS].domain
    return f"http{secure}://{domain}", f"ws{secure}://{domain}"


def client_address(request: web.Request) -> str:
    """What limits per address count by. An IPv6 client has a whole /64 to pick from."""
    address = _parse(request.remote)
    hops = ",".join(request.headers.getall("X-Forwarded-For", ())).split(",")
    # Each proxy appends its own client, so whatever stands further left is hearsay.
    while hops and _is_proxy(request.app[SETTINGS], address) and (hop := _parse(hops.pop())):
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
