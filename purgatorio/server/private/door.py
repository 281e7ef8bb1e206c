"""Stands in front of one WebSocket, until a member has authenticated on it."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from purgatorio.errors import Refused
from purgatorio.nostr.event import Pubkey
from purgatorio.server.private.members import Members

PATIENCE_SECONDS = 30.0
MAX_FAILURES = 3

AUTH_REQUIRED = "auth-required: this relay is private; authenticate as a member"
_NO_MEMBER = "restricted: that key is not a member here; the operator must add it"


class Door:
    """`hang_up` ends the connection, and is given the reason."""

    def __init__(self, members: Members, hang_up: Callable[[str], None]) -> None:
        self._members = members
        self._hang_up = hang_up
        self._member: Pubkey | None = None
        self._failures = 0
        self._is_shut = False
        self._visit = ExitStack()
        self._timer = asyncio.get_running_loop().call_later(
            PATIENCE_SECONDS, self._shut, "auth-required: no member authenticated in time"
        )

    @property
    def is_open(self) -> bool:
        return self._member is not None and not self._is_shut

    def knock(self, prove: Callable[[], Pubkey]) -> None:
        """Open if `prove` returns a member's key. Raises `Refused` otherwise."""
        if self._is_shut:  # Frames that were read before the hang-up still arrive.
            raise Refused(AUTH_REQUIRED)
        try:
            key = prove()
        except Refused as refusal:
            self._failures += 1
            if self._failures == MAX_FAILURES:
                self._shut("auth-required: too many failed attempts")
            raise Refused(f"auth-required: {str(refusal).partition(': ')[2]}") from None
        if key not in self._members:
            self._shut(_NO_MEMBER)
            raise Refused(_NO_MEMBER)
        self._member = key
        self._timer.cancel()
        self._visit.enter_context(self._members.visiting(key, partial(self._shut, _NO_MEMBER)))

    def close(self) -> None:
        self._timer.cancel()
        self._visit.close()

    def _shut(self, reason: str) -> None:
        self._is_shut = True
        # Not at once, so that the refusal which caused this is sent first.
        asyncio.get_running_loop().call_soon(self._hang_up, reason)
