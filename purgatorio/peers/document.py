"""What a relay says of itself (NIP-11)."""

import asyncio
from dataclasses import dataclass, field

from purgatorio.nostr.event import Pubkey, is_hex32
from purgatorio.peers.dial import Guard, explaining_failures, get_json
from purgatorio.peers.limits import Limits
from purgatorio.urls import Url

_DOCUMENT_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Document:
    """The defaults are an ordinary relay's."""

    limits: Limits = field(default_factory=Limits)
    is_private: bool = False
    peer_key: Pubkey | None = None
    """The key with which a private relay reads its peers."""


async def read_document(guard: Guard, relay: Url) -> Document:
    """Trusts nothing about its shape. Raises `Unreachable`."""
    address = "http" + str(relay).removeprefix("ws")
    with explaining_failures():
        async with asyncio.timeout(_DOCUMENT_SECONDS), guard.session() as session:
            document = await get_json(session, address, "application/nostr+json")
    limits = Limits.advertised(document)
    match document:
        case {"supported_grasps": [*grasps], **rest} if "GRASP-08" in grasps:
            key = rest.get("pubkey")
            return Document(limits, True, key if isinstance(key, str) and is_hex32(key) else None)
    return Document(limits)
