"""A log line for each git event that leaves purgatory."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from actors.subscription import FellBehind
from actors.system import System
from grasp.nostr import kinds
from messages.notices import Expired, Released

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
            event = notice.event
            what = "released" if isinstance(notice, Released) else "gave up waiting for"
            name = f" of {event.value('d')}" if event.value("d") else ""
            log.info("%s %s %s%s", what, kinds.noun(event.kind), event.id[:12], name)
