"""Keeps addresses that strangers supply from reaching private networks, also by proxy."""

import base64
import ipaddress
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from purgatorio.errors import PurgatorioError
from purgatorio.urls import parse_url

Resolver = Callable[[str, int], Sequence[str]]

_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_LOCAL_ZONES = ("localhost", "localdomain", "local", "internal", "lan", "home", "corp", "arpa")


class PrivateAddress(PurgatorioError):
    """A host resolved to an address that is not on the public internet."""


class BadProxy(PurgatorioError):
    """A proxy variable cannot be obeyed. The text never quotes it, as it may hold a password."""


@dataclass(frozen=True, slots=True)
class Proxy:
    url: str
    """Without the password, which libraries would send as Latin-1, and quote in their errors."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """For the proxy's eyes only."""


def resolve(host: str, port: int) -> list[str]:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def require_public(host: str, addresses: Sequence[str]) -> None:
    """Raise unless every address is public. Callers dial these very addresses afterwards."""
    for address in addresses:
        if not _is_public(ipaddress.ip_address(address)):
            fault = (
                "is a private address"
                if host == address
                else f"resolves to the private address {address}"
            )
            raise PrivateAddress(f"{host} {fault}; --allow-private-hosts permits that")


def require_public_by_proxy(host: str, addresses: Sequence[str]) -> None:
    """Often only the proxy can resolve a name. The name is then all that there is to judge."""
    require_public(host, addresses)
    subdomains, _, zone = host.rpartition(".")
    if not addresses and (not subdomains or zone in _LOCAL_ZONES or zone[:1].isdigit()):
        raise PrivateAddress(f"{host} is a private name; --allow-private-hosts permits that")


def proxy_for(url: str) -> Proxy | None:
    """The proxy that git would take from the environment. A relay counts as http or https."""
    # A web server may set HTTP_PROXY from a request's header, so git reads only the lowercase one.
    is_secure = url.startswith(("https:", "wss:"))
    own = ("https_proxy", "HTTPS_PROXY") if is_secure else ("http_proxy",)
    name = next((name for name in (*own, "all_proxy", "ALL_PROXY") if os.environ.get(name)), None)
    if name is None:
        return None
    from requests.utils import should_bypass_proxies

    if should_bypass_proxies(url, no_proxy=None):
        return None
    scheme, _, rest = os.environ[name].strip().rpartition("://")
    login, _, place = rest.rpartition("@")
    proxy = parse_url(f"{scheme or 'http'}://{place}")
    if proxy is None:
        raise BadProxy(f"{name} is not an http:// or https:// proxy; --no-use-proxy ignores it")
    if not login:
        return Proxy(str(proxy))
    user, _, password = login.partition(":")
    token = base64.b64encode(unquote_to_bytes(os.fsencode(f"{user}:{password}"))).decode()
    return Proxy(str(proxy), {"Proxy-Authorization": f"Basic {token}"})


def _is_public(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    if isinstance(address, ipaddress.IPv4Address):
        return address.is_global and not address.is_multicast
    if address in _NAT64:
        return _is_public(ipaddress.IPv4Address(address.packed[-4:]))
    if embedded := address.ipv4_mapped or address.sixtofour:
        return _is_public(embedded)
    return address.is_global and address in _GLOBAL_UNICAST
