"""NIP-98: an `Authorization` header that is a signed event."""

import base64
from dataclasses import dataclass

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.keys import Signer
from purgatorio.urls import HTTP, Url, parse_url

LEEWAY_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Credential:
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
