"""URLs from events, parsed once so that every comparison sees the same host."""

import ipaddress
import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

MAX_URL_LENGTH = 2048
HTTP = ("http", "https")
WEBSOCKET = ("ws", "wss")

_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_HOSTNAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")


@dataclass(frozen=True, slots=True)
class Url:
    """A normalised URL: lowercase host, no default port, no trailing slash."""

    scheme: str
    host: str
    port: int | None
    path: str

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"

    @property
    def endpoint(self) -> str:
        """The host and the port that is really dialled."""
        return self.authority if self.port else f"{self.authority}:{_DEFAULT_PORTS[self.scheme]}"

    def is_at(self, domain: str | None) -> bool:
        """Whether this URL points at `domain`, given as HOST or HOST:PORT in lowercase."""
        return domain in (self.authority, self.endpoint)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


def parse_url(text: str, schemes: tuple[str, ...] = HTTP) -> Url | None:
    """Return None unless `text` has one of `schemes` and no credentials, query or fragment."""
    return _parse(text, schemes) if len(text) <= MAX_URL_LENGTH else None


@lru_cache(maxsize=256)
def _parse(text: str, schemes: tuple[str, ...]) -> Url | None:
    if any(c in text for c in "\\?#") or not text.isprintable():
        return None
    try:
        parts = urlsplit(text.strip())
        host = _normal_host(parts.hostname or "")
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in schemes or "@" in parts.netloc or port == 0:
        return None
    if port == _DEFAULT_PORTS[parts.scheme]:
        port = None
    return Url(parts.scheme, host, port, parts.path.rstrip("/ "))


def _normal_host(host: str) -> str:
    if ":" in host and "%" not in host:
        return str(ipaddress.IPv6Address(host))
    # Encoding takes quadratic time, and no real name is longer.
    if len(host) > (254 if host.isascii() else 100):
        raise ValueError("the host name is too long")
    host = host.removesuffix(".").encode("idna").decode().lower()
    if not _HOSTNAME.fullmatch(host):
        raise ValueError(f"not a host name: {host!r}")
    return host
