"""What a deletion (NIP-09) or a request to vanish (NIP-62) takes away."""

from msgspec import Struct

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, is_hex32
from purgatorio.urls import WEBSOCKET, parse_url


class Erasure(Struct, frozen=True):
    """Only `author`'s events are affected; `until` binds all but those named by id."""

    author: Pubkey
    until: int
    ids: frozenset[EventId] = frozenset()
    coordinates: frozenset[str] = frozenset()
    everything: bool = False

    def covers(self, event_id: EventId, created_at: int, coordinate: str | None) -> bool:
        if event_id in self.ids:
            return True
        return created_at <= self.until and (self.everything or coordinate in self.coordinates)


def erasure_of(event: Event, *domains: str | None) -> Erasure | None:
    if event.kind == kinds.DELETION:
        ids = frozenset(filter(is_hex32, event.values("e")))
        own = frozenset(a for a in event.values("a") if a.split(":", 2)[1:2] == [event.pubkey])
        return Erasure(event.pubkey, event.created_at, ids, own)
    if event.kind == kinds.VANISH and any(_names_us(r, domains) for r in event.values("relay")):
        return Erasure(event.pubkey, event.created_at, everything=True)
    return None


def _names_us(relay: str, domains: tuple[str | None, ...]) -> bool:
    url = parse_url(relay, WEBSOCKET)
    return relay == "ALL_RELAYS" or (url is not None and url.is_at(*domains))
