"""Signing events."""

import secrets
import time
from collections.abc import Iterable, Sequence

from purgatorio.nostr import schnorr
from purgatorio.nostr.bech32 import encode_npub
from purgatorio.nostr.event import Event, event_hash


class Signer:
    """A key pair. Without a secret, a new one is made."""

    def __init__(self, secret: bytes | None = None) -> None:
        self.secret = secrets.token_bytes(32) if secret is None else secret.rjust(32, b"\0")
        self.pubkey = schnorr.public_key(self.secret).hex()
        self.npub = encode_npub(self.pubkey)
        self._newest: dict[str, int] = {}
        """The date of each replaceable event that it has signed, by coordinate."""

    def sign(
        self,
        kind: int,
        tags: Iterable[Sequence[str]] = (),
        content: str = "",
        created_at: int | None = None,
    ) -> Event:
        """Without `created_at` it is dated now, or a second after the version signed before."""
        frozen = tuple(tuple(tag) for tag in tags)
        when = int(time.time()) if created_at is None else created_at
        if coordinate := Event("", self.pubkey, when, kind, frozen, content, "").coordinate:
            if created_at is None:  # Within one second, the lower id would win.
                when = max(when, self._newest.get(coordinate, 0) + 1)
            self._newest[coordinate] = max(when, self._newest.get(coordinate, 0))
        digest = event_hash(self.pubkey, when, kind, frozen, content)
        signature = schnorr.sign(self.secret, digest).hex()
        return Event(digest.hex(), self.pubkey, when, kind, frozen, content, signature)
