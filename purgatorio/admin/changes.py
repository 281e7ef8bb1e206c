"""Tells the server's parts when the operator has changed the bans or the settings."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from purgatorio.actors.system import System
from purgatorio.messages.notices import PolicyChanged


@asynccontextmanager
async def on_policy_change(system: System, *actions: Callable[[], object]) -> AsyncIterator[None]:
    async def follow() -> None:
        async for _ in notices:
            for action in actions:
                action()

    with system.subscribe(PolicyChanged) as notices:
        task = asyncio.create_task(follow())
        try:
            yield
        finally:
            task.cancel()
