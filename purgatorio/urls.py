"""URLs from events, parsed once so that every comparison sees the same host."""

import ipaddress
import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec import Struct

MAX_URL_LENGTH = 2048
HTTP = ("http", "https")
WEBSOCKET = ("ws", "wss")

_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_HOSTNAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_DOMAIN_PATH = re.compile(r"(/(?!\.\.?(/|$))[A-Za-z0-9._~-]+)*")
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


class Url(Struct, frozen=True):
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
        """Whether this relay or clone URL points at one of `domains`.

        A domain without a path has the whole host. With one, its relay is at the path and
        its repositories are below it.
        """
        roots = self._roots(domains)
        if not roots or "" in roots:
            return bool(roots)
        return self.path in roots if self.scheme in WEBSOCKET else bool(below(roots, self.path))

    def route(self, *domains: str | None) -> str | None:
        """Its path as the server of `domains` sees it, or None if it leads elsewhere."""
        return below(self._roots(domains), self.path)

    def _roots(self, domains: Iterable[str | None]) -> list[str]:
        names = (self.authority, self.endpoint)
        return [path_of(one) for one in domains if one and one.partition("/")[0] in names]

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


def normal_domain(text: str) -> str:
    """Check HOST[:PORT][/PATH], and give it the form that all else here expects of a domain."""
    if "://" in text:
        raise ValueError("expected HOST[:PORT][/PATH], without a scheme")
    path = path_of(text).removesuffix("/")
    if not _DOMAIN_PATH.fullmatch(path):
        raise ValueError(
            "a path takes letters, digits and - . _ ~ between its slashes, and no part of it"
            " may be empty, . or .."
        )
    if "npub1" in path:
        raise ValueError("a path must not contain npub1, where ngit cuts a URL")
    try:
        return format_authority(*authority_of(text)) + path
    except ValueError:
        raise ValueError("expected HOST[:PORT][/PATH]") from None


def authority_of(domain: str) -> tuple[str, int | None]:
    return parse_authority(domain.partition("/")[0])


def path_of(domain: str | None) -> str:
    """With its leading slash, or empty."""
    return "".join((domain or "").partition("/")[1:])


def below(roots: Iterable[str], path: str) -> str | None:
    """What follows the longest of `roots` that `path` is at or under. None if there is none."""
    rests = (path.removeprefix(root) for root in roots if f"{path}/".startswith(f"{root}/"))
    return min(rests, key=len, default=None)


def tls_suffix(domain: str) -> str:
    """A bare public name means that a TLS proxy stands in front."""
    host, port = authority_of(domain)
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
