"""Errors whose text is meant for the person who caused them."""

import logging
import sqlite3
from enum import StrEnum
from typing import Self

from purgatorio.text import printable

log = logging.getLogger("purgatorio.actors")


class PurgatorioError(Exception):
    """Something a user can understand and mend. Its text names the cause."""


class Stopped(PurgatorioError):
    """The actor system is no longer running."""


class Reason(StrEnum):
    """Why an event was not taken as new. Later releases may add reasons."""

    # The prefixes of NIP-01.
    DUPLICATE = "duplicate"
    INVALID = "invalid"
    BLOCKED = "blocked"
    RESTRICTED = "restricted"
    AUTH_REQUIRED = "auth-required"
    RATE_LIMITED = "rate-limited"
    ERROR = "error"
    # Cases that a prefix does not tell apart.
    OUTRANKED = "outranked"
    DELETED = "deleted"
    UNRELATED = "unrelated"
    EXPIRED_BEFORE = "expired-before"


class Refused(PurgatorioError):
    """An event is not admitted. The text starts with a NIP-01 prefix such as `invalid:`."""

    _reason: Reason | None = None

    @classmethod
    def because(cls, text: str, reason: Reason) -> Self:
        """For a reason that the prefix does not tell apart."""
        refusal = cls(text)
        refusal._reason = reason
        return refusal

    @property
    def reason(self) -> Reason:
        prefix = str(self).partition(":")[0]
        return self._reason or (Reason(prefix) if prefix in tuple(Reason) else Reason.INVALID)


class Premature(Refused):
    """A refusal that the arrival of another event could lift."""


def cause_of(error: BaseException) -> str:
    """Words for a failure that is passed on. An unexpected one is logged with its traceback."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror  # Without the path, since strangers may read this.
    if not isinstance(error, PurgatorioError | sqlite3.OperationalError):
        log.error("unexpected failure", exc_info=error)
    return printable(str(error)) or type(error).__name__
