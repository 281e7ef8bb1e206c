"""The filter of NIP-01."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar

from msgspec import Struct

from purgatorio.errors import Refused
from purgatorio.nostr.event import MAX_TIME, Event, EventId, Pubkey, is_hex32
from purgatorio.text import printable

MAX_VALUES = 100_000
MAX_VALUE_LENGTH = 1024

_MAX_TAG_CONDITIONS = 52
_BOUNDS = ("since", "until", "limit")

Owner = TypeVar("Owner", bound=Hashable)

_Key = tuple[str, object]
_ANYTHING: _Key = ("", None)
_MOST_KEYS = 1000
"""Filing a filter under more values costs more than trying it on every event."""


class Filter(Struct, frozen=True):
    """An event must meet every condition. None is no condition; an empty set is never met."""

    ids: frozenset[EventId] | None = None
    authors: frozenset[Pubkey] | None = None
    kinds: frozenset[int] | None = None
    tags: tuple[tuple[str, frozenset[str]], ...] = ()
    since: int = 0
    until: int = MAX_TIME
    limit: int | None = None

    @classmethod
    def parse(cls, given: object) -> Self:
        """Read a decoded JSON value, or raise `Refused`."""
        if not isinstance(given, dict):
            raise Refused("invalid: a filter must be a JSON object")
        # A null bound is no bound, but a null list could mean everything or nothing.
        fields = {k: v for k, v in given.items() if v is not None or k not in _BOUNDS}
        tag_keys = sorted(key for key in fields if key.startswith("#"))
        if len(tag_keys) > _MAX_TAG_CONDITIONS:
            raise Refused(f"invalid: a filter may name at most {_MAX_TAG_CONDITIONS} tags")
        parsed = cls(
            _keys(fields, "ids") if "ids" in fields else None,
            _keys(fields, "authors") if "authors" in fields else None,
            _kinds(fields) if "kinds" in fields else None,
            tuple((key[1:], _tag_values(fields, key)) for key in tag_keys),
            _number(fields, "since") if "since" in fields else 0,
            _number(fields, "until") if "until" in fields else MAX_TIME,
            _number(fields, "limit") if "limit" in fields else None,
        )
        if parsed.size > MAX_VALUES:
            raise Refused(f"invalid: a filter may list at most {MAX_VALUES} values")
        return parsed

    @property
    def size(self) -> int:
        """How many values the conditions list."""
        lists = (self.ids, self.authors, self.kinds, *(values for _, values in self.tags))
        return sum(len(values) for values in lists if values)

    @property
    def weight(self) -> int:
        """Like `size`, but a long value counts once more for every 100 bytes."""
        return self.size + sum(len(v.encode()) // 100 for _, values in self.tags for v in values)

    def matches(self, event: Event, tags: Mapping[str, set[str]] | None = None) -> bool:
        """Pass `searchable_tags(event)` when trying many filters on one event."""
        found = searchable_tags(event) if tags is None else tags
        return (
            self.since <= event.created_at <= self.until
            and (self.kinds is None or event.kind in self.kinds)
            and (self.authors is None or event.pubkey in self.authors)
            and (self.ids is None or event.id in self.ids)
            and all(not values.isdisjoint(found.get(name, ())) for name, values in self.tags)
        )


def searchable_tags(event: Event) -> dict[str, set[str]]:
    tags: dict[str, set[str]] = {}
    for name, value in event.indexed_tags:
        tags.setdefault(name, set()).add(value)
    return tags


def _list(fields: dict[str, Any], key: str, kind: type, noun: str) -> frozenset[Any]:
    values = fields[key]
    if isinstance(values, list) and len(values) > MAX_VALUES:
        raise Refused(f"invalid: a filter may list at most {MAX_VALUES} values")
    if not isinstance(values, list) or any(type(value) is not kind for value in values):
        raise Refused(f"invalid: {printable(key)} must be a list of {noun}")
    return frozenset(values)


def _keys(fields: dict[str, Any], key: str) -> frozenset[str]:
    values = _list(fields, key, str, "strings")
    if not all(map(is_hex32, values)):
        raise Refused(f"invalid: each of {key} must be 64 lowercase hex digits")
    return values


def _kinds(fields: dict[str, Any]) -> frozenset[int]:
    values = _list(fields, "kinds", int, "integers")
    if not all(0 <= kind <= 65535 for kind in values):
        raise Refused("invalid: each of kinds must be from 0 to 65535")
    return values


def _tag_values(fields: dict[str, Any], key: str) -> frozenset[str]:
    # Ignoring the condition would answer with events that were not asked for.
    if len(key) != 2:
        raise Refused(f"invalid: {printable(key, 40)}: only one-letter tags can be searched")
    values = _list(fields, key, str, "strings")
    if any(len(value) > MAX_VALUE_LENGTH for value in values):
        raise Refused(f"invalid: a tag value may have at most {MAX_VALUE_LENGTH} characters")
    return values


def _number(fields: dict[str, Any], key: str) -> int:
    value = fields[key]
    if type(value) is not int or value < 0:
        raise Refused(f"invalid: {key} must be a whole number, zero or more")
    return min(value, MAX_TIME)


class FilterIndex(Generic[Owner]):
    """Finds the filters that an event matches, without trying them all.

    Each is filed under the values of one condition, which any match must meet.
    """

    def __init__(self) -> None:
        self._filters: dict[Owner, tuple[Filter, ...]] = {}
        self._owners: dict[_Key, set[Owner]] = {}

    def __len__(self) -> int:
        return len(self._filters)

    def add(self, owner: Owner, filters: Iterable[Filter]) -> None:
        self.remove(owner)
        self._filters[owner] = tuple(filters)
        for key in _keys_of(self._filters[owner]):
            self._owners.setdefault(key, set()).add(owner)

    def remove(self, owner: Owner) -> None:
        for key in _keys_of(self._filters.pop(owner, ())):
            self._owners[key].remove(owner)
            if not self._owners[key]:
                del self._owners[key]

    def matching(self, event: Event) -> list[Owner]:
        if not self._owners:
            return []
        keys = [_ANYTHING, ("ids", event.id), ("authors", event.pubkey), ("kinds", event.kind)]
        tags = searchable_tags(event)
        keys += [(name, value) for name, values in tags.items() for value in values]
        candidates = {owner for key in keys for owner in self._owners.get(key, ())}
        return [c for c in candidates if any(f.matches(event, tags) for f in self._filters[c])]


def _keys_of(filters: Iterable[Filter]) -> set[_Key]:
    keys: set[_Key] = set()
    for one in filters:
        narrowest_first = [
            ("ids", one.ids),
            *one.tags,
            ("authors", one.authors),
            ("kinds", one.kinds),
        ]
        for name, values in narrowest_first:
            if values is not None and len(values) <= _MOST_KEYS:
                keys.update((name, value) for value in values)
                break
        else:
            keys.add(_ANYTHING)
    return keys
