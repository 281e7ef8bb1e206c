"""Finds the filters that an event matches, without trying them all."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from purgatorio.nostr.event import Event
from purgatorio.nostr.filter import Filter, searchable_tags

Owner = TypeVar("Owner", bound=Hashable)

_Key = tuple[str, object]
_ANYTHING: _Key = ("", None)
_MOST_KEYS = 1000
"""Filing a filter under more values costs more than trying it on every event."""


class FilterIndex(Generic[Owner]):
    """Each filter is filed under the values of one condition, which any match must meet."""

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
