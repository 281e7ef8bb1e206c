"""A log line for each git event that leaves purgatory."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from purgatorio.actors.subscriptions.live import FellBehind
from purgatorio.actors.system import System
from purgatorio.logs import label
from purgatorio.messages.notices import Expired, Released
from purgatorio.nostr import kinds

log = logging.getLogger("purgatorio.server")


@asynccontextmanager
async def logging_departures(system: System) -> AsyncIterator[None]:
    task = asyncio.create_task(_log_departures(system))
    try:
        yield
    finally:
        task.cancel()


async def _log_departures(system: System) -> None:
    with suppress(FellBehind), system.subscribe(Released, Expired, backlog=1 << 20) as notices:
        async for notice in notices:
            if not isinstance(notice, Released | Expired) or notice.event.kind not in kinds.GIT:
                continue
            what = "released" if isinstance(notice, Released) else "gave up waiting for"
            log.info("%s %s", what, label(notice.event))
