"""URLs from events, parsed once so that every comparison sees the same host."""

import ipaddress
import re
import sys
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

MAX_URL_LENGTH = 2048
HTTP = ("http", "https")
WEBSOCKET = ("ws", "wss")

_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_HOSTNAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_INSTEAD = "list the repository's public https:// URL too"
_UNFETCHABLE = (
    (r"https?://[^/?#@]*:[^/?#]*@", "it has a password, and none is ever sent; list it without"),
    (r"https?://.*[?#]", "it has a query or a fragment; list it without"),
    (r"https?:", "it is not a well-formed URL; check its host and port"),
    (r"nostr:", "a nostr: URL names events, not a git host; list the https:// URL of a host"),
    (r"git://", f"the git:// protocol is not supported; {_INSTEAD}"),
    (r"file:|[/.~]|[a-z]:[/\\]", f"it is a path on somebody's machine; {_INSTEAD}"),
    # Git reads HOST:PATH and USER@HOST:PATH as ssh.
    (r"(git\+)?ssh(\+git)?://|[^/:]+:(?!//|:)", f"ssh is not supported; {_INSTEAD}"),
    (r"", f"only http:// and https:// URLs are fetched; {_INSTEAD}"),
)


@dataclass(frozen=True, slots=True)
class Url:
    """A normalised URL: lowercase host, no default port, no trailing slash."""

    scheme: str
    host: str
    port: int | None
    path: str

    @property
    def authority(self) -> str:
        return format_authority(self.host, self.port)

    @property
    def endpoint(self) -> str:
        """The host and the port that is really dialled."""
        return self.authority if self.port else f"{self.authority}:{_DEFAULT_PORTS[self.scheme]}"

    def is_at(self, *domains: str | None) -> bool:
        """Whether it points at one of `domains`, each a HOST or HOST:PORT in lowercase."""
        return self.authority in domains or self.endpoint in domains

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


def parse_url(text: str, schemes: tuple[str, ...] = HTTP) -> Url | None:
    """Return None unless `text` has one of `schemes` and no password, query or fragment.

    Some hosts put a user's name in the http(s) clone URLs that they show. It is dropped.
    """
    return _parse(text, schemes) if len(text) <= MAX_URL_LENGTH else None


def why_unfetchable(text: str) -> str | None:
    """Why a clone URL is skipped and what to list instead, quoting none of it; None if usable."""
    if parse_url(text):
        return None
    if len(text) > MAX_URL_LENGTH:
        return f"it is longer than {MAX_URL_LENGTH} characters; list a shorter URL"
    return next(advice for form, advice in _UNFETCHABLE if re.match(form, text.strip().lower()))


def parse_authority(text: str) -> tuple[str, int | None]:
    """Split HOST[:PORT], normalising the host."""
    found = re.fullmatch(r"([^/@]+?)(?::([0-9]{1,5}))?", text)
    url = parse_url(f"http://{found[1]}") if found else None
    if not found or not url or url.port or int(found[2] or 0) > 65535:
        raise ValueError("expected HOST or HOST:PORT, without a scheme or a path")
    return url.host, int(found[2]) if found[2] else None


def format_authority(host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host else host
    return host if port is None else f"{host}:{port}"


def tls_suffix(domain: str) -> str:
    """A bare public name means that a TLS proxy stands in front."""
    host, port = parse_authority(domain)
    return "s" if port in (None, 443) and host != "localhost" and not is_address(host) else ""


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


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
    if parts.scheme not in schemes or parts.password is not None or port == 0:
        return None
    if parts.username is not None and parts.scheme not in HTTP:
        return None
    if port == _DEFAULT_PORTS[parts.scheme]:
        port = None
    return Url(sys.intern(parts.scheme), host, port, parts.path.rstrip("/ "))


@lru_cache(maxsize=256)  # So that a host's many URLs share one string.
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
