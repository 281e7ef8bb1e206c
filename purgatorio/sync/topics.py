"""What a relay can be asked about, and the filters that ask it."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from purgatorio.nostr import kinds

RawFilter = dict[str, Any]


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
    """Whatever refers to a coordinate."""
    THREADS = 5
    """Whatever refers to an event id."""


Topic = tuple[Layer, str]

ALL_ANNOUNCEMENTS: Topic = (Layer.ANNOUNCEMENTS, "")

_SHAPES: dict[Layer, tuple[RawFilter, tuple[str, ...]]] = {
    Layer.STATES: ({"kinds": [kinds.STATE]}, ("#d",)),
    Layer.SIBLINGS: ({"kinds": [kinds.ANNOUNCEMENT]}, ("#d",)),
    Layer.AUTHORS: ({"kinds": [kinds.ANNOUNCEMENT]}, ("authors",)),
    Layer.REPOSITORIES: ({}, ("#a", "#A", "#q")),
    Layer.THREADS: ({}, ("#e", "#E", "#q")),
}


def filters_for(layer: Layer, values: Sequence[str], per_filter: int) -> list[RawFilter]:
    if layer is Layer.ANNOUNCEMENTS:
        return [{"kinds": [kinds.ANNOUNCEMENT, kinds.SERVER_LIST]}]
    fixed, fields = _SHAPES[layer]
    return [
        {**fixed, field: list(values[start : start + per_filter])}
        for start in range(0, len(values), per_filter)
        for field in fields
    ]


def filters_per_value(layer: Layer) -> int:
    return len(_SHAPES[layer][1]) if layer in _SHAPES else 1
