"""Waiting and trying again."""

import asyncio
import math
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass

STANDBY_SECONDS = 30.0
"""The longest that another server of our repositories is left alone."""

_HOUR, _DAY = 3600.0, 86400.0
_STABLE_SECONDS = 300.0


@dataclass(frozen=True, slots=True)
class Waits:
    """In seconds."""

    redial: float = 5.0
    """After the first failure."""
    idle: float = 20.0
    """For a history request that gets nothing."""
    glance: float = 3.0
    """For an answer that a relay may never send: to `limit: 0`, AUTH, or an unlisted verb."""
    pause: float = 65.0
    """After a relay has asked us to slow down."""


USUAL_WAITS = Waits()


def doubled(first: float, times: int, most: float) -> float:
    return min(first * (1 << min(times, 30)), most)


class Backoff:
    """How long to leave a relay alone after it has failed."""

    def __init__(self, waits: Waits = USUAL_WAITS) -> None:
        self._first = waits.redial
        self._failures = 0
        self._failing_since = 0.0
        self._connected_at: float | None = None

    def connected(self, now: float) -> None:
        self._connected_at = now

    def failures(self, now: float) -> int:
        """A connection must last a while to count: some relays accept and then hang up."""
        stable = self._connected_at is not None and now - self._connected_at >= _STABLE_SECONDS
        return 0 if stable else self._failures

    def failed(self, now: float, is_server: bool = False) -> float:
        """Return the seconds to wait."""
        earlier = self.failures(now)
        self._failures, self._connected_at = earlier + 1, None
        if not earlier:
            self._failing_since = now
        if is_server:
            return doubled(self._first, earlier, STANDBY_SECONDS)
        if now - self._failing_since >= _DAY:
            return _DAY
        return doubled(self._first, earlier, _HOUR)


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Until it is set, or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            await event.wait()


async def keeping_cancellation(work: Coroutine[None, None, None]) -> None:
    """A task group that fails just as it is cancelled reports the failure alone.

    Whoever retries after failures would then never stop.
    """
    try:
        await asyncio.create_task(work)
    finally:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
