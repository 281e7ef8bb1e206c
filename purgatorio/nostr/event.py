"""The signed event of NIP-01."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

import msgspec

from purgatorio.errors import Refused
from purgatorio.nostr import kinds, schnorr

EventId = str
Pubkey = str
Tags = tuple[tuple[str, ...], ...]

MAX_TIME = 2**63 - 1
LARGE_BYTES = 256 << 10
"""A larger event can take many megabytes once it is decoded, so it waits for its turn first."""
MAX_LARGE_IN_FLIGHT = 4

_HEX_32 = re.compile(r"[0-9a-f]{64}")
_HEX_64 = re.compile(r"[0-9a-f]{128}")
_SECONDS = re.compile(r"[0-9]{1,18}")
_PARENT_TAGS = frozenset("aAeE")
_REFERRING_TAGS = _PARENT_TAGS | {"q"}


def is_hex32(text: str) -> bool:
    """Whether `text` has the form of an event id or a public key."""
    return _HEX_32.fullmatch(text) is not None


class Event(msgspec.Struct, frozen=True, gc=False):
    """A Nostr event. Parsing checks its shape; `verify` checks that it is genuine."""

    id: EventId
    pubkey: Pubkey
    created_at: Annotated[int, msgspec.Meta(ge=0, le=MAX_TIME)]
    kind: Annotated[int, msgspec.Meta(ge=0, le=65535)]
    tags: Tags
    content: str
    sig: str

    @classmethod
    def from_json(cls, text: str | bytes | msgspec.Raw) -> Self:
        try:
            return msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refused(f"invalid: malformed event: {error}") from None

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        try:
            return msgspec.convert(fields, cls)
        except msgspec.ValidationError as error:
            raise Refused(f"invalid: malformed event: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.json.decode(self.to_json())
        return fields

    def to_json(self) -> bytes:
        try:
            return msgspec.json.encode(self)
        except UnicodeError:
            raise Refused("invalid: the event has text that UTF-8 cannot encode") from None

    def verify(self) -> None:
        """Raise `Refused` unless the id matches the fields and the author signed it."""
        if not (is_hex32(self.id) and is_hex32(self.pubkey) and _HEX_64.fullmatch(self.sig)):
            raise Refused("invalid: id, pubkey and sig must be 64, 64 and 128 lowercase hex digits")
        digest = event_hash(self.pubkey, self.created_at, self.kind, self.tags, self.content)
        if digest.hex() != self.id:
            raise Refused("invalid: the id does not match the event's content")
        key = bytes.fromhex(self.pubkey)
        if not schnorr.verifies(key, digest, bytes.fromhex(self.sig)):
            if not schnorr.is_on_curve(key):
                raise Refused("invalid: the pubkey is not a point on the curve")
            raise Refused("invalid: the signature does not verify")

    def named(self, name: str) -> Iterator[tuple[str, ...]]:
        """Yield the values of each tag with this name."""
        return (tag[1:] for tag in self.tags if tag and tag[0] == name)

    def values(self, name: str) -> list[str]:
        """The first value of each tag with this name."""
        return [tag[1] for tag in self.tags if len(tag) > 1 and tag[0] == name]

    def value(self, name: str) -> str | None:
        """The first value of the first tag with this name."""
        for tag in self.tags:
            if tag and tag[0] == name:
                return tag[1] if len(tag) > 1 else None
        return None

    @property
    def coordinate(self) -> str | None:
        """The name that all versions of a replaceable event share."""
        if self.kind in kinds.REGULAR:
            return None
        if kinds.is_addressable(self.kind):
            return coordinate_of(self.kind, self.pubkey, self.value("d") or "")
        return coordinate_of(self.kind, self.pubkey) if kinds.is_replaceable(self.kind) else None

    @property
    def names(self) -> tuple[str, ...]:
        """What other events can call this one."""
        coordinate = self.coordinate
        return (self.id, coordinate) if coordinate else (self.id,)

    @property
    def references(self) -> list[str]:
        """The ids and coordinates that this event points at."""
        return [tag[1] for tag in self.tags if len(tag) > 1 and tag[0] in _REFERRING_TAGS]

    @property
    def parents(self) -> list[str]:
        """Those of its references that it does not merely quote."""
        return [tag[1] for tag in self.tags if len(tag) > 1 and tag[0] in _PARENT_TAGS]

    @property
    def indexed_tags(self) -> set[tuple[str, str]]:
        """The names and values that filters can ask for."""
        return {(tag[0], tag[1]) for tag in self.tags if len(tag) > 1 and len(tag[0]) == 1}

    @property
    def expiration(self) -> int | None:
        seconds = self.value("expiration")
        return int(seconds) if seconds and _SECONDS.fullmatch(seconds) else None

    @property
    def is_protected(self) -> bool:
        return any(tag and tag[0] == "-" for tag in self.tags)

    def outranks(self, other: "Event") -> bool:
        return newest_first(self) < newest_first(other)


def coordinate_of(kind: int, author: Pubkey, identifier: str = "") -> str:
    return f"{kind}:{author}:{identifier}"


def newest_first(event: Event) -> tuple[int, EventId]:
    """Sort key: the later event comes first, and within a second the lower id."""
    return -event.created_at, event.id


def event_hash(pubkey: Pubkey, created_at: int, kind: int, tags: Tags, content: str) -> bytes:
    fields = (0, pubkey, created_at, kind, tags, content)
    return hashlib.sha256(msgspec.json.encode(fields)).digest()
