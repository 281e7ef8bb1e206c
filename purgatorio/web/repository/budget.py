"""Keeps a page's work short, and from being done twice."""

import hashlib
import os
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
    """One part has used up its allowance. The rest of the page can go on."""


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


def apart(work: Callable[[], str], seconds: float, limit: int) -> str:
    """Do `work` in a fork. A signal handler cannot interrupt native code, but a fork can be killed.

    Raises `TooCostly` if it fails, or needs more processor time or more bytes than these.
    """
    reading, writing = os.pipe()
    with open(reading, "rb") as source, open(writing, "wb") as sink:
        if (child := os.fork()) == 0:
            try:
                source.close()
                signal.signal(signal.SIGPROF, signal.SIG_DFL)
                signal.setitimer(signal.ITIMER_PROF, seconds)
                if len(made := work().encode()) <= limit:
                    sink.write(made)
                    sink.flush()
                    os._exit(0)
            finally:
                os._exit(1)
        sink.close()
        try:
            made = source.read()
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            _, status = os.waitpid(child, 0)
    if status:
        raise TooCostly
    return made.decode()
