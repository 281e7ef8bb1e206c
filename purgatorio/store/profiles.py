"""Whose profiles and relay lists are kept: known keys' for good, and strangers' for a while."""

import sqlite3
from collections.abc import Callable, Set

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.policy import ProfileTerms

MAX_STRANGER_BYTES = 16 * 1024
STRANGER_DAYS = 30
TAKING_PART = f"+kind NOT IN {tuple(kinds.PROFILES | kinds.ERASERS)}"
"""Events that make their author known. Profiles and deletions do not: anybody can send those."""

_FROM_STRANGERS = tuple(kinds.PROFILES - {kinds.SERVER_LIST})


class Profiles:
    """Works inside the caller's transaction."""

    def __init__(self, database: sqlite3.Connection, expire: Callable[..., None]) -> None:
        self._execute = database.execute
        self._expire = expire

    def is_known(self, key: Pubkey, listed: Set[Pubkey]) -> bool:
        """Listed by the operator, or the author of something that belongs to a repository."""
        own = f"SELECT 1 FROM events WHERE pubkey = ? AND stage = 'served' AND {TAKING_PART}"
        return key in listed or bool(self._execute(own, [bytes.fromhex(key)]).fetchone())

    def note_stranger(self, key: Pubkey, terms: ProfileTerms) -> None:
        self._execute("REPLACE INTO strangers VALUES (?, ?)", (key, terms.wall))
        self._let_go("ORDER BY rowid DESC LIMIT -1 OFFSET ?", terms.strangers, terms.listed)

    def forget_stranger(self, key: Pubkey) -> None:
        self._execute("DELETE FROM strangers WHERE pubkey = ?", (key,))

    def tidy(self, terms: ProfileTerms) -> None:
        self._let_go("WHERE at < ?", terms.wall - STRANGER_DAYS * 86400, terms.listed)

    def _let_go(self, which: str, value: float, listed: Set[Pubkey]) -> None:
        for (key,) in self._execute(f"SELECT pubkey FROM strangers {which}", (value,)).fetchall():
            self.forget_stranger(key)
            if not self.is_known(key, listed):
                self._expire(f"pubkey = ? AND +kind IN {_FROM_STRANGERS}", bytes.fromhex(key))
