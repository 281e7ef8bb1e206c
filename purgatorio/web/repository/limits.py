"""Keeps a page's work short, and from being done twice."""

import hashlib
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from cachetools import LRUCache, cached

from purgatorio.settings import KIB, MIB

P = ParamSpec("P")
T = TypeVar("T", bound=str | bytes)

CACHE_BYTES = 64 * MIB

_cache: LRUCache[bytes, str | bytes] = LRUCache(CACHE_BYTES, lambda value: value.__sizeof__() + KIB)


class TooSlow(BaseException):
    """Not an `Exception`, so that no library takes it for an error of its own."""


class TooCostly(TooSlow):
    """One part has used up its processor time. The rest of the page can go on."""


def remembered(function: Callable[P, T]) -> Callable[P, T]:
    """For a function whose arguments are content or object ids, so that nothing grows stale."""

    def key(*arguments: object, **named: object) -> bytes:
        return hashlib.sha256(repr((function, arguments, named)).encode()).digest()

    return cached(_cache, key)(function)


@contextmanager
def within(seconds: float, *, of_processor: bool = False) -> Iterator[None]:
    """Raises `TooSlow`, or `TooCostly`. Only a signal can stop a regular expression."""

    def interrupt(*_: object) -> None:
        raise TooCostly if of_processor else TooSlow

    timer = signal.ITIMER_PROF if of_processor else signal.ITIMER_REAL
    signal.signal(signal.SIGPROF if of_processor else signal.SIGALRM, interrupt)
    signal.setitimer(timer, seconds)
    try:
        yield
    finally:
        signal.setitimer(timer, 0)
