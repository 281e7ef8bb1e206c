"""What a relay can be asked about, and the filters that ask it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.nostr.filter import MAX_VALUE_LENGTH, Filter

RawFilter = dict[str, Any]

MAX_ASSETS = 100
"""Of one release."""
PORTABLE_BYTES = 255
"""strfry refuses a whole request in which one value is longer."""

_VALUES_PER_STORAGE_FILTER = 1000


class Layer(IntEnum):
    """In order of precedence, for a relay that cannot be asked everything at once."""

    STATES = 0
    """By identifier."""
    ANNOUNCEMENTS = 1
    """All of them; its one value is empty."""
    SIBLINGS = 2
    """Announcements by identifier."""
    AUTHORS = 3
    """Announcements by author."""
    REPOSITORIES = 4
    """Whatever refers to an announcement's coordinate."""
    THREADS = 5
    """Whatever refers to the id of an issue, a patch or a pull request."""
    REPLIES = 6
    """Whatever refers to any other id."""
    ADDRESSES = 7
    """Whatever refers to any other coordinate."""
    IDS = 8
    """Events by id."""
    VANISHINGS = 9
    """Requests to vanish, by author."""
    LONG_ADDRESSES = 10
    """Coordinates that some relays refuse, and that so share no request with the others."""
    PROFILES = 11
    """Profiles and relay lists, by author. Never live."""
    WRITINGS = 12
    """Any event, by author. Only our own storage is asked."""
    EVERYTHING = 13
    """All that a relay has; its one value is empty. Only `import` asks."""


Topic = tuple[Layer, str]

ALL_ANNOUNCEMENTS: Topic = (Layer.ANNOUNCEMENTS, "")
EVERYTHING: Topic = (Layer.EVERYTHING, "")

_BY_ID: tuple[RawFilter, tuple[str, ...]] = ({}, ("#e", "#E", "#q"))
_BY_COORDINATE: tuple[RawFilter, tuple[str, ...]] = ({}, ("#a", "#A", "#q"))
_SHAPES: dict[Layer, tuple[RawFilter, tuple[str, ...]]] = {
    Layer.STATES: ({"kinds": [kinds.STATE]}, ("#d",)),
    Layer.SIBLINGS: ({"kinds": [kinds.ANNOUNCEMENT]}, ("#d",)),
    Layer.AUTHORS: ({"kinds": [kinds.ANNOUNCEMENT]}, ("authors",)),
    Layer.REPOSITORIES: _BY_COORDINATE,
    Layer.THREADS: _BY_ID,
    Layer.REPLIES: _BY_ID,
    Layer.ADDRESSES: _BY_COORDINATE,
    Layer.IDS: ({}, ("ids",)),
    Layer.VANISHINGS: ({"kinds": [kinds.VANISH]}, ("authors",)),
    Layer.LONG_ADDRESSES: _BY_COORDINATE,
    Layer.PROFILES: ({"kinds": [kinds.METADATA, kinds.RELAY_LIST]}, ("authors",)),
    Layer.WRITINGS: ({}, ("authors",)),
}


def topics_about(event: Event) -> list[Topic]:
    """All that sync and `mirror` ask about an event that belongs to a repository."""
    topics = [
        (Layer.THREADS if event.kind in kinds.ROOTS else Layer.REPLIES, event.id),
        (Layer.VANISHINGS, event.pubkey),
    ]
    if (coordinate := event.coordinate) and len(coordinate) <= MAX_VALUE_LENGTH:
        topics.append(address_topic(coordinate))
    if event.kind == kinds.RELEASE:
        topics += ((Layer.IDS, id) for id in event.values("e")[:MAX_ASSETS] if is_hex32(id))
    return topics


def address_topic(coordinate: str) -> Topic:
    if not _is_portable(coordinate):
        return Layer.LONG_ADDRESSES, coordinate
    is_repository = coordinate.startswith(f"{kinds.ANNOUNCEMENT}:")
    return Layer.REPOSITORIES if is_repository else Layer.ADDRESSES, coordinate


def filters_for(layer: Layer, values: Sequence[str], per_filter: int) -> list[RawFilter]:
    if layer is Layer.ANNOUNCEMENTS:
        return [{"kinds": [kinds.ANNOUNCEMENT, kinds.SERVER_LIST]}]
    fixed, fields = _SHAPES[layer]
    return [
        {**fixed, field: list(values[start : start + per_filter])}
        for start in range(0, len(values), per_filter)
        for field in fields
    ]


def filters_for_storage(topics: Iterable[Topic]) -> list[Filter]:
    """For asking our own database as we would a relay."""
    values: defaultdict[Layer, list[str]] = defaultdict(list)
    for layer, value in sorted(set(topics)):
        values[layer].append(value)
    filters = (filters_for(layer, values[layer], _VALUES_PER_STORAGE_FILTER) for layer in values)
    return [Filter.parse(one) for one in chain.from_iterable(filters)]


def filters_per_value(layer: Layer) -> int:
    return len(_SHAPES[layer][1]) if layer in _SHAPES else 1


def has_long_value(wanted: RawFilter) -> bool:
    return not all(_is_portable(v) for key in wanted if key.startswith("#") for v in wanted[key])


def _is_portable(value: str) -> bool:
    return len(value.encode()) <= PORTABLE_BYTES
