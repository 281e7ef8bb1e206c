"""NIP-42: who has proved to be at the other end of a connection."""

import secrets

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, Pubkey
from purgatorio.settings import Settings
from purgatorio.urls import HTTP, WEBSOCKET, Url, authority_of, parse_url, path_of

MAX_KEYS = 64

_LEEWAY_SECONDS = 600


class Authentication:
    def __init__(self, settings: Settings) -> None:
        self.challenge = secrets.token_hex(16)
        self.keys: set[Pubkey] = set()
        self._settings = settings

    def prove(self, event: Event, wall: float) -> None:
        """Add the event's author to `keys`, or raise `Refused`."""
        if event.kind != kinds.AUTH:
            raise Refused(f"invalid: AUTH takes an event of kind {kinds.AUTH}")
        event.verify()
        if event.value("challenge") != self.challenge:
            raise Refused("invalid: the challenge is not this connection's")
        relay = parse_url(event.value("relay") or "", WEBSOCKET + HTTP)
        domains = self._settings.domains or (self._settings.listen,)
        if relay is None or not any(_names(relay, one) for one in domains):
            raise Refused(f"invalid: the relay tag must name {domains[0]}")
        if abs(event.created_at - wall) > _LEEWAY_SECONDS:
            raise Refused("invalid: created_at must be within 10 minutes of now")
        if len(self.keys | {event.pubkey}) > MAX_KEYS:
            raise Refused(f"restricted: at most {MAX_KEYS} keys may authenticate on a connection")
        self.keys.add(event.pubkey)


def _names(relay: Url, domain: str) -> bool:
    """The port is not compared: a proxy may offer the relay on several."""
    return relay.host == authority_of(domain)[0] and path_of(domain) in ("", relay.path)
