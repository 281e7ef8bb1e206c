"""Keeps addresses that strangers supply from reaching private networks."""

import ipaddress
import socket
from collections.abc import Callable, Sequence

from purgatorio.errors import PurgatorioError

Resolver = Callable[[str, int], Sequence[str]]

_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")


class PrivateAddress(PurgatorioError):
    """A host resolved to an address that is not on the public internet."""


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


def _is_public(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    if isinstance(address, ipaddress.IPv4Address):
        return address.is_global and not address.is_multicast
    if address in _NAT64:
        return _is_public(ipaddress.IPv4Address(address.packed[-4:]))
    if embedded := address.ipv4_mapped or address.sixtofour:
        return _is_public(embedded)
    return address.is_global and address in _GLOBAL_UNICAST
