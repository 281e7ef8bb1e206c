"""Events that came before what they depend on."""

from collections import OrderedDict
from collections.abc import Iterable

from purgatorio.messages.requests import MAX_PARKED_BYTES, MAX_PARKED_EVENTS
from purgatorio.nip34.policy import Origin
from purgatorio.nostr.event import Event, EventId

MAX_DEPENDENCIES = 64


class Parking:
    """Bounded and in memory alone: when it is full, the oldest event goes."""

    def __init__(self) -> None:
        self._parked: OrderedDict[EventId, tuple[Event, Origin, list[str], int]] = OrderedDict()
        self._waiting_for: dict[str, dict[EventId, None]] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._parked)

    def park(self, event: Event, origin: Origin, dependencies: Iterable[str]) -> None:
        """A dependency is an event id or a coordinate."""
        if event.id in self._parked:
            self._take(event.id)
        names = list(dict.fromkeys(dependencies))[:MAX_DEPENDENCIES]
        size = len(event.to_json())
        self._parked[event.id] = (event, origin, names, size)
        self._bytes += size
        for name in names:
            self._waiting_for.setdefault(name, {})[event.id] = None
        while len(self._parked) > MAX_PARKED_EVENTS or self._bytes > MAX_PARKED_BYTES:
            self._take(next(iter(self._parked)))

    def take_waiting_for(self, names: Iterable[str]) -> list[tuple[Event, Origin]]:
        ids = dict.fromkeys(id for name in names for id in self._waiting_for.get(name, ()))
        return [self._take(event_id) for event_id in ids]

    def _take(self, event_id: EventId) -> tuple[Event, Origin]:
        event, origin, names, size = self._parked.pop(event_id)
        self._bytes -= size
        for name in names:
            del self._waiting_for[name][event_id]
            if not self._waiting_for[name]:
                del self._waiting_for[name]
        return event, origin
