"""A guard around task groups that are run again when they fail."""

import asyncio
from collections.abc import Coroutine


async def keeping_cancellation(work: Coroutine[None, None, None]) -> None:
    """A task group that fails just as it is cancelled reports the failure alone.

    Whoever retries after failures would then never stop.
    """
    try:
        await asyncio.create_task(work)
    finally:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
