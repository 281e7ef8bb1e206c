"""Every address that a page gives, among them those of a long list's other pages."""

import math
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from typing import Generic, Self, TypeVar
from urllib.parse import quote, unquote, urlencode

from aiohttp import web
from msgspec import Struct

from purgatorio.errors import PurgatorioError
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.settings import Settings
from purgatorio.urls import path_of, tls_suffix
from purgatorio.web.clients import SETTINGS, is_trusted_proxy

T = TypeVar("T")


class Links(Struct, frozen=True):
    """Addresses on this server."""

    root: str
    """The path that the server answers under, without a trailing slash."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(path_of(settings.domain))

    def __call__(self, repo: RepoAddress | None = None, *path: str, **query: object) -> str:
        """The front page, or one of `repo`. Empty parts and parameters are left out."""
        parameters = urlencode({name: value for name, value in query.items() if value})
        page = repo.url_path if repo else "/"
        for part in filter(None, path):
            page = self.below(page, part)
        return f"{self.root}{page}?{parameters}".removesuffix("?")

    @staticmethod
    def below(directory: str, name: str) -> str:
        """From the address of a directory, that of a name in it."""
        return f"{directory}/{quote(name, errors='surrogateescape')}"


class Base(Struct, frozen=True):
    """The directory that a document's relative links start from."""

    link: Links
    repo: RepoAddress
    revision: str
    directory: str

    def resolve(self, section: str, path: str, **query: object) -> str:
        """No path leads out of the repository."""
        joined = posixpath.join("/", self.directory, unquote(path, errors="surrogateescape"))
        inside = posixpath.normpath(joined).strip("/")
        return self.link(self.repo, section, self.revision, inside, **query)


class PublicUrls(Struct, frozen=True):
    """The server as git and Nostr clients must be told of it."""

    http: str
    relay: str

    @classmethod
    def of(cls, request: web.Request) -> Self:
        """A public name stands behind TLS. Any other does if a trusted proxy says so."""
        settings = request.app[SETTINGS]
        scheme = request.headers.get("X-Forwarded-Proto", "").split(",")[0].strip().lower()
        is_secure = scheme == "https" and is_trusted_proxy(settings, request.remote)
        domain = settings.domain or settings.listen
        suffix = "s" if is_secure else tls_suffix(domain)
        return cls(f"http{suffix}://{domain}", f"ws{suffix}://{domain}")

    def clone_url(self, repo: RepoAddress) -> str:
        return self.http + repo.url_path

    def nostr_url(self, repo: RepoAddress) -> str:
        return f"nostr://{self._nostr_path(repo)}"

    def workshop_url(self, repo: RepoAddress) -> str:
        return f"https://gitworkshop.dev/{self._nostr_path(repo)}"

    def init_command(self, private: bool) -> str:
        flags = ["--private"] if private else []
        return shlex.join(["ngit", "init", *flags, "--defaults", "--grasp-server", self.relay])

    @property
    def only_relay_command(self) -> str:
        """Puts this server in place of ngit's public relays."""
        lists = ("RELAY_DEFAULT", "RELAY_ANNOUNCEMENT_INDEXER", "GRASP_DEFAULT")
        return shlex.join(["export", *(f"NGIT_{name}_SET={self.relay}" for name in lists)])

    def _nostr_path(self, repo: RepoAddress) -> str:
        """For ngit, wss:// goes without saying, and ws:// does not."""
        parts = (repo.npub, self.relay.removeprefix("wss://"), repo.identifier)
        return "/".join(quote(part, safe="") for part in parts)


class NotFound(PurgatorioError):
    """Tells the visitor why, and what they asked for."""

    def __init__(self, why: str, subject: str = "") -> None:
        super().__init__(why)
        self.why, self.subject = why, subject


class Page(Struct, Generic[T], frozen=True):
    items: Sequence[T]
    place: str
    """Such as `Page 2 of 7`."""
    previous: str | None
    next: str | None


def page_number(asked: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", asked):
        raise NotFound("Pages are numbered from 1.")
    return int(asked)


def page_of(items: Sequence[T], size: int, asked: str, link: Callable[..., str]) -> Page[T]:
    """`link` takes the number of a page as `page`."""
    number, last = page_number(asked), max(1, math.ceil(len(items) / size))
    if number > last:
        raise NotFound(f"This list ends at page {last}.")
    return Page(
        items[(number - 1) * size : number * size],
        f"Page {number} of {last}",
        link(page=number - 1) if number > 1 else None,
        link(page=number + 1) if number < last else None,
    )
