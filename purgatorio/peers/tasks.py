"""What asyncio lacks."""

import asyncio
import math
from collections.abc import Coroutine
from contextlib import suppress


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
