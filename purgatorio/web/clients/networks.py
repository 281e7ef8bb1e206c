"""Tells the operator's own networks from the internet."""

from ipaddress import ip_network

_LOCAL = tuple(
    map(
        ip_network,
        (
            *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"),
            *("::1", "fc00::/7", "fe80::/10"),
        ),
    )
)


def is_local(address: str) -> bool:
    """Whether what `client_address` returned is a loopback or private address."""
    try:
        network = ip_network(address)
    except ValueError:
        return False
    return any(network.overlaps(local) for local in _LOCAL)
