"""One connection's REQ and CLOSE frames."""

import sqlite3
import time
from collections.abc import Sequence
from functools import partial

import msgspec

from purgatorio.errors import Refused
from purgatorio.nostr.event import EventId
from purgatorio.nostr.filter import Filter, FilterIndex
from purgatorio.server.relay.outbox import MAX_UNREAD_BYTES, Outbox
from purgatorio.server.relay.readers import RunQuery
from purgatorio.settings import MIB, Settings
from purgatorio.store import queries
from purgatorio.web.clients import Traffic

MAX_VALUES_PER_CONNECTION = 150_000
"""ngit names every issue of a repository in each of five filters."""

_BATCH_BYTES = MIB
"""Large results are read as the client takes them, never all at once."""
_MAX_EARLY_BYTES = MAX_UNREAD_BYTES - 2 * _BATCH_BYTES
"""They follow the last batch without a pause."""


class LiveQuery:
    """An open subscription. Live events are kept back until the stored ones have been sent."""

    def __init__(self, name: str, size: int, outbox: Outbox) -> None:
        self.size = size
        self.opening = b'["EVENT",%b,' % msgspec.json.encode(name)
        self._outbox = outbox
        self._early: dict[EventId, bytes] | None = {}
        self._early_bytes = 0

    def deliver(self, event_id: EventId, json: bytes) -> None:
        if self._early is None:
            self._outbox.send_events(self.opening, (json,))
        elif self._early_bytes > _MAX_EARLY_BYTES:
            self._outbox.cut_off()
        else:
            self._early[event_id] = json
            self._early_bytes += len(json)

    def go_live(self, sent: Sequence[queries.Match]) -> None:
        early, self._early = self._early, None
        if early:
            for _, event_id, _, _ in sent:
                early.pop(event_id, None)
            self._outbox.send_events(self.opening, early.values())


class Subscriptions:
    def __init__(
        self,
        settings: Settings,
        live: FilterIndex[LiveQuery],
        read: RunQuery,
        outbox: Outbox,
        traffic: Traffic,
    ) -> None:
        self._settings = settings
        self._live = live
        self._read = read
        self._outbox = outbox
        self._traffic = traffic
        self._open: dict[str, LiveQuery] = {}
        self._values = 0

    async def open(self, name: str, filters: Sequence[Filter]) -> None:
        self.close(name)
        subscription = LiveQuery(name, sum(one.weight for one in filters), self._outbox)
        if len(self._open) >= (limit := self._settings.max_subscriptions):
            raise Refused(f"blocked: {limit} subscriptions are open already (max-subscriptions)")
        if self._values + subscription.size > (limit := MAX_VALUES_PER_CONNECTION):
            raise Refused(f"blocked: too many values in your subscriptions; {limit} at most")
        # Listening starts before the query, so that no event falls between the two.
        self._open[name] = subscription
        self._values += subscription.size
        self._live.add(subscription, filters)
        self._traffic.subscriptions += 1
        sent = await self._send_stored(subscription, [one for one in filters if one.limit != 0])
        self._outbox.send("EOSE", name)
        subscription.go_live(sent)
        await self._outbox.drain()

    def close(self, name: str) -> None:
        if subscription := self._open.pop(name, None):
            self._values -= subscription.size
            self._live.remove(subscription)
            self._traffic.subscriptions -= 1

    def close_all(self) -> None:
        for name in list(self._open):
            self.close(name)

    async def _send_stored(
        self, subscription: LiveQuery, filters: Sequence[Filter]
    ) -> list[queries.Match]:
        # ngit asks for a repository's state and all its comments at once, and fails on too many.
        most = self._settings.max_results
        total = max(most, self._settings.max_request_results)

        def begin(database: sqlite3.Connection) -> tuple[list[queries.Match], list[bytes]]:
            matches = queries.find(database, filters, time.time(), most, total)
            return matches, queries.load(database, next(queries.batches(matches, _BATCH_BYTES), []))

        if not filters:
            return []
        matches, events = await self._read(begin)
        self._outbox.send_events(subscription.opening, events)
        for batch in list(queries.batches(matches, _BATCH_BYTES))[1:]:
            await self._outbox.drain()
            events = await self._read(partial(queries.load, matches=batch))
            self._outbox.send_events(subscription.opening, events)
        return matches
