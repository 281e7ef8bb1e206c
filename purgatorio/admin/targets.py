"""What a command is about, from whatever people paste: a key, an event or a repository."""

import re
import sqlite3
from typing import Self
from urllib.parse import unquote

from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.errors import PurgatorioError
from purgatorio.messages.reports import Explanation, RepositoryInfo
from purgatorio.messages.requests import Explain, GetRepositories
from purgatorio.nostr import bech32, kinds
from purgatorio.nostr.event import Pubkey, coordinate_of, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress, is_identifier
from purgatorio.nostr.nip34.bans import key_target, repositories_target
from purgatorio.nostr.nip34.nostr_url import Nip05, parse_nostr_url
from purgatorio.store.changes import Departure
from purgatorio.store.inspection import (
    find_event,
    ids_starting_with,
    knows_event,
    knows_key,
    knows_repository,
)
from purgatorio.store.records import departures, is_served
from purgatorio.text import SECRET_KEY, printable

_FORMS = "expected an npub, a note, an nevent, an naddr, 64 hex digits or <npub>/<identifier>"
_SITE = re.compile(r"(?i)https?://.*?/(?=(npub|nprofile|note|nevent|naddr)1)")
_RELAY_HINT = re.compile(r"/[^/]*[.%][^/]*/(?!(issues|prs)$)(?=[^/]+$)")
"""Between the npub and the identifier, in the link that ngit prints."""
_EVENT = re.compile(r"(?i)(note|nevent)1[a-z0-9]+|[0-9a-f]{64}")

_DEPARTURES_READ = 10_000
_CODE = re.compile(r"(?i)(nostr:)?(npub|nprofile|note|nevent|naddr|nsec)1[a-z0-9]{20,}")
"""Text like this is a mistyped code rather than somebody's identifier."""
_SHORT_ID = re.compile(r"[0-9a-f]{8,63}")


class BadTarget(PurgatorioError):
    """The text names nothing that could be banned."""


def parse_target(text: str) -> str:
    """As far as the text alone tells. 64 hex digits come back as they are."""
    try:
        return _parse(text.strip())
    except ValueError as error:
        if SECRET_KEY.search(text):
            raise BadTarget("that is a secret key; keep it safe, and give its npub") from None
        raise BadTarget(f"'{printable(text)}' is not a target: {error}") from None


def parse_spelled(text: str) -> str:
    """The reverse of `spelled`. An identifier may end in a space, or in `.git`."""
    npub, slash, identifier = text.partition("/")
    if slash and npub.startswith("npub1") and is_identifier(identifier):
        return repositories_target(parse_target(npub).removeprefix(":"), identifier)
    return parse_target(text)


def resolve_target(database: sqlite3.Connection, text: str) -> str:
    target = parse_target(text)
    if is_hex32(text.strip().lower()) and not knows_event(database, target):
        if not knows_key(database, target):
            raise BadTarget(
                f"no event or author here has the id {target}; to ban one in advance,"
                " give it as a note1… or an npub1…"
            )
        return key_target(target)
    if is_hex32(target):
        event = find_event(database, target)
        if event and event.kind == kinds.ANNOUNCEMENT and event.coordinate:
            return event.coordinate
        return target
    repo = RepoAddress.from_coordinate(target)
    if repo and not knows_repository(database, repo):  # `.git` may come from a clone URL.
        return (RepoAddress.from_coordinate(target.removesuffix(".git")) or repo).coordinate
    return target


def spelled(target: str) -> str:
    """In a form that `parse_target` reads, unless it stands for an entry of `deny-repos`."""
    match target.split(":", 2):
        case [event_id]:
            return bech32.encode("note", bytes.fromhex(event_id))
        case [kind, key]:
            return bech32.encode_npub(key) + ("/*" if kind else "")
        case [_, "", identifier]:
            return f"*/{identifier}"
        case [kind, key, identifier] if not RepoAddress.from_coordinate(target):
            return bech32.encode_naddr(int(kind), key, identifier)
        case _:
            return str(RepoAddress.from_coordinate(target))


def shown(target: str) -> str:
    return printable(spelled(target), 600)


def _parse(text: str) -> str:
    if is_hex32(text.lower()):
        return text.lower()
    if text.lower().startswith("nostr://") and "://naddr1" not in text.lower():
        url = parse_nostr_url(text)
        if isinstance(url.owner, Nip05):
            raise ValueError("expected a URL with the owner's npub, since no name is looked up")
        if url.identifier:
            return repositories_target(url.owner, url.identifier)
        return key_target(url.owner)
    if site := _SITE.match(text):  # A clone URL, or a link to a web client.
        fragment = text.partition("#")[2]
        path = re.split("[?#]", text[site.end() :])[0].rstrip("/")
        if "//gitworkshop.dev/" in site[0]:
            path = _RELAY_HINT.sub("/", path)
        text = unquote(path, errors="strict")
        # A page of a thread also names the repository, and must never be taken for that.
        below_repository = text.split("/")[2:]
        for part in (fragment, *below_repository[-1:]):
            if _EVENT.fullmatch(part):
                return _parse(part)
        if site[0].endswith("/prs/") and text.lower().startswith("npub1"):
            raise ValueError("a contributor's repository goes with its npub, or its pull requests")
    code, _, path = re.sub(r"(?i)^nostr:(//)?", "", text).rstrip("/").partition("/")
    match code.lower().partition("1")[0]:
        case "npub" if path:
            if not is_identifier(path):
                raise ValueError(f"{path!r} cannot be a repository's identifier")
            return repositories_target(bech32.decode_npub(code), path)
        case _ if path:
            raise ValueError(f"cannot tell what {path!r} is; give the code alone")
        case "npub":
            return key_target(bech32.decode_npub(code))
        case "nprofile":
            return key_target(bech32.decode_pointer("nprofile", code))
        case "note" | "nevent" as prefix:
            return bech32.decode_pointer(prefix, code)
        case "naddr":
            address = bech32.decode_naddr(code)
            if not (kinds.is_addressable(address.kind) or kinds.is_replaceable(address.kind)):
                raise ValueError(f"events of kind {address.kind} have no address")
            identifier = address.identifier if kinds.is_addressable(address.kind) else ""
            return coordinate_of(address.kind, address.author, identifier)
    raise ValueError(_FORMS)


class Target(Struct, frozen=True):
    """For commands that only look. Unlike a ban, they take a bare identifier or an id's start."""

    name: str
    """An event id or an identifier."""
    owner: Pubkey | None = None
    wider: str | None = None
    """A key or a coordinate, as bans spell it."""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            target = parse_target(text)
        except BadTarget:
            if is_identifier(text) and not _CODE.match(text.strip()):
                return cls(text)
            raise
        if repo := RepoAddress.from_coordinate(target):
            return cls(repo.identifier, repo.owner)
        return cls(target) if is_hex32(target) else cls(text.strip(), wider=target)

    def completed(self, system: System) -> Self:
        """Tables, pages and logs shorten ids, so the start of one stands for the whole."""
        if self.wider:
            with system.reading() as database:
                event = find_event(database, self.wider)
            return type(self)(event.id) if event else self
        if self.name.endswith(".git") and not self.repositories(system):  # As in a clone URL.
            bare = type(self)(self.name.removesuffix(".git"), self.owner)
            return bare if bare.repositories(system) else self
        if self.owner or not _SHORT_ID.fullmatch(self.name) or self.repositories(system):
            return self
        with system.reading() as database:
            found = ids_starting_with(database, self.name, limit=2)
        if len(found) > 1:
            raise PurgatorioError(f"several events start with {self.name}; give more of the id")
        return type(self)(found[0]) if found else self

    @property
    def repo(self) -> RepoAddress | None:
        return RepoAddress(self.owner, self.name) if self.owner else None

    def __str__(self) -> str:
        return printable(str(self.repo or self.name), 400)

    def held(self, system: System, limit: int | None = None) -> tuple[Explanation, ...]:
        explained = system.ask(Explain(self.name, limit, self.repo))
        return tuple(one for one in explained if not one.parked)

    def repositories(self, system: System) -> list[RepositoryInfo]:
        known = system.ask(GetRepositories(self.name))
        return [info for info in known if self.owner in (None, info.address.owner)]

    def departed(self, system: System, database: sqlite3.Connection) -> list[Departure]:
        """What expired or was refused, and has not been served since; the latest first."""
        maintainers = {key for info in self.repositories(system) for key in info.maintainers}
        return [
            gone
            for gone in departures(database, self.name, _DEPARTURES_READ)
            if self._concerns(gone, maintainers) and not is_served(database, gone.id)
        ]

    def _concerns(self, gone: Departure, maintainers: set[Pubkey]) -> bool:
        if self.repo is None:
            return True
        if gone.kind == kinds.ANNOUNCEMENT:
            return gone.author == self.owner
        if gone.event is None:
            return True  # A refusal does not record whose repository was meant.
        if gone.kind == kinds.STATE:
            return gone.author == self.owner or gone.author in maintainers
        return self.repo.coordinate in gone.event.values("a")
