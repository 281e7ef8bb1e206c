"""The responder's side of NIP-77."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from purgatorio.errors import Refused
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import BadMessage, Item, Items, from_hex, respond
from purgatorio.settings import Settings

IDLE_SECONDS = 60.0

LoadItems = Callable[[Filter, int], Awaitable[list[Item]]]


@dataclass(frozen=True, slots=True)
class _Exchange:
    items: Items
    expiry: asyncio.TimerHandle


class Reconciliations:
    """One connection's exchanges. Await each `handle` before the next, and `close` at the end."""

    def __init__(self, settings: Settings, load_items: LoadItems) -> None:
        self._settings = settings
        self._load_items = load_items
        self._open: dict[str, _Exchange] = {}

    async def handle(self, frame: list[Any]) -> list[Any] | None:
        """Return the answer to a NEG-OPEN, NEG-MSG or NEG-CLOSE, if it has one."""
        longest = self._settings.max_subscription_id_bytes
        name = frame[1] if len(frame) > 1 else None
        if not (isinstance(name, str) and 0 < len(name.encode(errors="replace")) <= longest):
            return ["NOTICE", f"invalid: {frame[0]} needs an id of 1 to {longest} bytes"]
        items = self._take(name)
        try:
            match frame:
                case ["NEG-CLOSE", *_]:
                    return None
                case ["NEG-OPEN", _, wanted, text]:
                    message = from_hex(text)
                    items = await self._snapshot(Filter.parse(wanted))
                case ["NEG-MSG", _, text]:
                    message = from_hex(text)
                case _:
                    raise Refused(f"invalid: {frame[0]} has the wrong number of elements")
            if items is None:
                raise Refused("closed: no such reconciliation is open; it may have been idle")
            reply = await asyncio.to_thread(respond, items, message)
        except BadMessage as error:
            return ["NEG-ERR", name, f"invalid: {error}"]
        except Refused as refusal:
            return ["NEG-ERR", name, str(refusal)]
        expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._take, name)
        self._open[name] = _Exchange(items, expiry)
        return ["NEG-MSG", name, reply.hex()]

    def close(self) -> None:
        for name in list(self._open):
            self._take(name)

    def _take(self, name: str) -> Items | None:
        if exchange := self._open.pop(name, None):
            exchange.expiry.cancel()
            return exchange.items
        return None

    async def _snapshot(self, wanted: Filter) -> Items:
        exchanges = self._settings.max_negentropy_exchanges
        if len(self._open) >= exchanges:
            raise Refused(
                f"blocked: {exchanges} reconciliations are open already (max-negentropy-exchanges)"
            )
        most = self._settings.max_negentropy_items
        room = most - sum(len(exchange.items) for exchange in self._open.values())
        found = await self._load_items(wanted, room + 1)
        if len(found) > room:
            raise Refused(f"blocked: over {most} items to reconcile (max-negentropy-items)")
        return await asyncio.to_thread(Items, found)
