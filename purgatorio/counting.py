"""Counters that stay as small as what they count."""

from collections.abc import Hashable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


def adjust(counter: dict[K, int], key: K, by: int) -> None:
    """Count, without keeping the keys that fall to zero."""
    counter[key] = counter.get(key, 0) + by
    if not counter[key]:
        del counter[key]
