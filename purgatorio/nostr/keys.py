"""Signing events."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence

from purgatorio.errors import Refused
from purgatorio.nostr import kinds, schnorr
from purgatorio.nostr.bech32 import encode_npub
from purgatorio.nostr.event import Event, event_hash


class Signer:
    """A key pair. Without a secret, a new one is made."""

    def __init__(self, secret: bytes | None = None) -> None:
        self.secret = secrets.token_bytes(32) if secret is None else secret.rjust(32, b"\0")
        self.pubkey = schnorr.public_key(self.secret).hex()
        self.npub = encode_npub(self.pubkey)
        self._newest: dict[str, int] = {}
        """By coordinate, the date of the last version or deletion that it has signed."""

    def sign(
        self,
        kind: int,
        tags: Iterable[Sequence[str]] = (),
        content: str = "",
        created_at: int | None = None,
    ) -> Event:
        """Without `created_at` it is dated now, or a second after the version signed before."""
        if isinstance(tags, Mapping):  # Its keys would pass for tags, a letter to each field.
            raise Refused('invalid: tags must be a list, such as [("d", "poem")], not a mapping')
        frozen = tuple(tuple(tag) for tag in tags)
        when = int(time.time()) if created_at is None else created_at
        draft = Event("", self.pubkey, when, kind, frozen, content, "")
        coordinates = [draft.coordinate] if draft.coordinate else []
        if kind == kinds.DELETION:  # It covers the versions up to its own date, so it takes a turn.
            coordinates = list(draft.values("a"))
        if created_at is None:  # Within one second, the lower id would win.
            when = max([when, *(self._newest.get(one, 0) + 1 for one in coordinates)])
        for one in coordinates:
            self._newest[one] = max(when, self._newest.get(one, 0))
        digest = event_hash(self.pubkey, when, kind, frozen, content)
        signature = schnorr.sign(self.secret, digest).hex()
        return Event(digest.hex(), self.pubkey, when, kind, frozen, content, signature)
