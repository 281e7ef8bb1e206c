"""How repositories and their objects are named."""

import re
from collections.abc import Iterable
from typing import Self
from urllib.parse import quote, unquote

from msgspec import Struct

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import decode_npub, encode_npub
from purgatorio.nostr.event import Pubkey, coordinate_of, is_hex32

Oid = str

MAX_IDENTIFIER_BYTES = 250

_OID = re.compile(r"[0-9a-f]{40}")
ZERO_OID = "0" * 40
_NOT_IN_IDENTIFIERS = re.compile(r"[/\\\0\ud800-\udfff]")


def is_oid(text: str) -> bool:
    """Whether `text` is safe to hand to git as an object id."""
    return text != ZERO_OID and _OID.fullmatch(text) is not None


def is_identifier(text: str) -> bool:
    return (
        text not in ("", ".", "..")
        and not _NOT_IN_IDENTIFIERS.search(text)
        and len(text.encode()) <= MAX_IDENTIFIER_BYTES
    )


def require_identifier(text: str | None) -> str:
    if text is None or not is_identifier(text):
        raise Refused(
            f"invalid: the identifier must be 1 to {MAX_IDENTIFIER_BYTES} bytes,"
            " not '.' or '..', and without '/', '\\' or NUL"
        )
    return text


class RepoAddress(Struct, frozen=True, order=True):
    """An owner's repository, or with `contributor` the place where they push pull requests."""

    owner: Pubkey
    identifier: str
    contributor: bool = False

    def __post_init__(self) -> None:
        # Addresses become paths, so no unchecked one may exist.
        if not (is_hex32(self.owner) and is_identifier(self.identifier)):
            raise ValueError(f"not a repository address: {self.owner!r}, {self.identifier!r}")

    @classmethod
    def from_coordinate(cls, text: str) -> Self | None:
        try:
            kind, owner, identifier = text.split(":", 2)
            return cls(owner, identifier) if kind == str(kinds.ANNOUNCEMENT) else None
        except ValueError:
            return None

    @classmethod
    def from_url_path(cls, path: str) -> Self | None:
        """Read `/<npub>/<identifier>.git`, possibly under `/prs`, still percent-encoded."""
        contributor = path.startswith("/prs/")
        try:
            root, npub, name = path.removeprefix("/prs" if contributor else "").split("/")
            name = unquote(name, errors="strict")
            if root or not name.endswith(".git"):
                return None
            return cls(decode_npub(npub), name.removesuffix(".git"), contributor)
        except ValueError:
            return None

    @property
    def npub(self) -> str:
        return encode_npub(self.owner)

    @property
    def coordinate(self) -> str:
        return coordinate_of(kinds.ANNOUNCEMENT, self.owner, self.identifier)

    @property
    def url_path(self) -> str:
        prefix = "/prs" if self.contributor else ""
        return f"{prefix}/{self.npub}/{quote(self.identifier, safe='')}.git"

    def __str__(self) -> str:
        return f"{'prs/' if self.contributor else ''}{self.npub}/{self.identifier}"


class RepoList:
    """An allow or deny list. Entries are `<npub>`, `<npub>/<identifier>` or `<identifier>`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.entries = set(map(parse_entry, entries))
        # NPUB/x.git is usually cut from a clone URL, but an identifier may also end in .git.
        for owner, identifier in self.entries.copy():
            if owner and identifier and is_identifier(bare := identifier.removesuffix(".git")):
                self.entries.add((owner, bare))

    @property
    def owners(self) -> frozenset[Pubkey]:
        return frozenset(owner for owner, _ in self.entries if owner)

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __contains__(self, repo: RepoAddress) -> bool:
        forms = ((repo.owner, None), (repo.owner, repo.identifier), (None, repo.identifier))
        return not self.entries.isdisjoint(forms)


def parse_entry(entry: str) -> tuple[Pubkey | None, str | None]:
    """Return the owner and the identifier that an entry names, or raise `ValueError`."""
    npub, slash, identifier = entry.partition("/")
    if not slash:
        if entry.startswith("npub1"):
            return decode_npub(entry), None
        identifier = entry
    if not is_identifier(identifier):
        raise ValueError("not an npub, an identifier or npub/identifier")
    return decode_npub(npub) if slash else None, identifier
