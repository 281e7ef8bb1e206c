"""Signing events."""

import time
from collections.abc import Iterable, Sequence

from coincurve import PrivateKey

from purgatorio.nostr.bech32 import encode_npub
from purgatorio.nostr.event import Event, event_hash


class Signer:
    """A key pair. Without a secret, a new one is made."""

    def __init__(self, secret: bytes | None = None) -> None:
        self._key = PrivateKey(secret)
        self.secret = self._key.secret
        self.pubkey = self._key.public_key_xonly.format().hex()
        self.npub = encode_npub(self.pubkey)

    def sign(
        self,
        kind: int,
        tags: Iterable[Sequence[str]] = (),
        content: str = "",
        created_at: int | None = None,
    ) -> Event:
        frozen = tuple(tuple(tag) for tag in tags)
        when = int(time.time()) if created_at is None else created_at
        digest = event_hash(self.pubkey, when, kind, frozen, content)
        signature = self._key.sign_schnorr(digest).hex()
        return Event(digest.hex(), self.pubkey, when, kind, frozen, content, signature)
