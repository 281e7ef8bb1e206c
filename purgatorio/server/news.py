"""A log line for each git event that leaves purgatory."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from purgatorio.actors.subscriptions.live import FellBehind
from purgatorio.actors.system import System
from purgatorio.logs import label
from purgatorio.messages.notices import Dropped, Released
from purgatorio.nostr import kinds
from purgatorio.store.feed import DropReason

log = logging.getLogger("purgatorio.server")


@asynccontextmanager
async def logging_departures(system: System) -> AsyncIterator[None]:
    task = asyncio.create_task(_log_departures(system))
    try:
        yield
    finally:
        task.cancel()


async def _log_departures(system: System) -> None:
    with suppress(FellBehind), system.subscribe(Released, Dropped, backlog=1 << 20) as notices:
        async for notice in notices:
            if notice.event.kind not in kinds.GIT:
                continue
            if isinstance(notice, Released):
                log.info("released %s", label(notice.event))
            elif notice.reason is DropReason.EXPIRED:
                log.info("gave up waiting for %s", label(notice.event))
