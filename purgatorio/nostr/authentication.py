"""How a client proves its key: on a WebSocket (NIP-42), and in an HTTP request (NIP-98)."""

import base64
import secrets

from msgspec import Struct

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, Pubkey
from purgatorio.nostr.keys import Signer
from purgatorio.settings import Settings
from purgatorio.urls import HTTP, WEBSOCKET, Url, authority_of, parse_url, path_of

MAX_KEYS = 64
LEEWAY_SECONDS = 60
"""How far the date of an HTTP credential may be from now."""
_AUTH_LEEWAY_SECONDS = 600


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
        if abs(event.created_at - wall) > _AUTH_LEEWAY_SECONDS:
            raise Refused("invalid: created_at must be within 10 minutes of now")
        if len(self.keys | {event.pubkey}) > MAX_KEYS:
            raise Refused(f"restricted: at most {MAX_KEYS} keys may authenticate on a connection")
        self.keys.add(event.pubkey)


def _names(relay: Url, domain: str) -> bool:
    """The port is not compared: a proxy may offer the relay on several."""
    return relay.host == authority_of(domain)[0] and path_of(domain) in ("", relay.path)


class Credential(Struct, frozen=True):
    """Genuine and fresh. Whether its author may do anything at `url` is for the caller."""

    event: Event
    url: Url


def authorization(key: Signer, url: Url, method: str) -> str:
    event = key.sign(kinds.HTTP_AUTH, [("u", str(url)), ("method", method)])
    return f"Nostr {base64.b64encode(event.to_json()).decode()}"


def read_credential(
    header: str, method: str, wall: float, schemes: tuple[str, ...] = HTTP
) -> Credential:
    """Raises `Refused`."""
    scheme, _, encoded = header.partition(" ")
    if scheme.lower() != "nostr":
        raise Refused("auth-required: the Authorization header must start with Nostr")
    digits = encoded.strip().rstrip("=")  # Some clients leave the padding out.
    try:
        event = Event.from_json(base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True))
    except ValueError:
        raise Refused("invalid: the credential is not standard base64") from None
    if event.kind != kinds.HTTP_AUTH:
        raise Refused(f"invalid: a credential has kind {kinds.HTTP_AUTH}")
    if abs(event.created_at - wall) > LEEWAY_SECONDS:
        raise Refused(f"invalid: created_at must be within {LEEWAY_SECONDS} seconds of now")
    if only_value(event, "method") != method:
        raise Refused(f"invalid: the method tag must be {method}")
    if (url := parse_url(only_value(event, "u"), schemes)) is None:
        raise Refused("invalid: the u tag is not a plain URL")
    event.verify()
    return Credential(event, url)


def only_value(event: Event, name: str) -> str:
    """Raises `Refused` unless exactly one tag has this name, and one value."""
    match [tag[1:] for tag in event.tags if tag[:1] == (name,)]:
        case [(value,)]:
            return value
    raise Refused(f"invalid: a credential has exactly one {name} tag")
