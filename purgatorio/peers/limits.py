"""What a relay will put up with: what it advertises, and what its complaints teach."""

import math
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from purgatorio.errors import PurgatorioError
from purgatorio.peers.backoff import USUAL_WAITS, Waits

MAX_PAGE = 5000

_HISTORY_REQUESTS = 3
_FEWEST_VALUES = 10
_SMALLEST_MESSAGE = 2048
_ID_BYTES = 67
_ENVELOPE_BYTES = 700
"""All of a request but its values."""


class Complaint(Enum):
    TOO_LARGE = auto()
    TOO_MANY_OPEN = auto()
    TOO_FAST = auto()
    AUTH_REQUIRED = auto()
    FORBIDDEN = auto()
    SILENT = auto()
    OTHER = auto()


class Declined(PurgatorioError):
    """A relay refused one request, or left it unanswered."""

    def __init__(self, complaint: Complaint, text: str) -> None:
        super().__init__(text)
        self.complaint = complaint


def classify(text: str) -> Complaint:
    """Relays agree on few prefixes, so this goes by their words."""
    text = text.lower()  # strfry puts `ERROR: bad req: ` first, so a prefix may be anywhere.
    # The prefix alone says little: relays put `rate-limited:` before caps on size too.
    if re.search(r"slow down|throttl|rate limit|per (second|minute|hour)", text):
        return Complaint.TOO_FAST
    excess = re.search(r"too (many|large|big|long)|exceed|\bmax|number of", text)
    if excess and "filter" in text:
        return Complaint.TOO_LARGE
    if excess and re.search(r"subscriptions|concurrent|\breqs\b", text):
        return Complaint.TOO_MANY_OPEN
    if "too many" in text or ("rate" in text and "limit" in text):
        return Complaint.TOO_FAST
    if "auth-required:" in text:
        return Complaint.AUTH_REQUIRED
    if re.search(r"too (large|big|long)", text):
        return Complaint.TOO_LARGE
    return Complaint.FORBIDDEN if re.search("(blocked|restricted):", text) else Complaint.OTHER


@dataclass(slots=True)
class Limits:
    """One connection's budget."""

    subscriptions: int = 500
    filters: int = 10
    values: int = 100
    """In one filter."""
    page: int = 500
    message_bytes: int = 1 << 20
    advertises_negentropy: bool = False

    @classmethod
    def advertised(cls, document: object) -> Self:
        """Read a NIP-11 document, trusting nothing about its shape."""
        limits = cls()
        if not isinstance(document, dict):
            return limits
        nips, stated = document.get("supported_nips"), document.get("limitation")
        limits.advertises_negentropy = isinstance(nips, list) and 77 in nips

        def number(name: str, default: int, most: int) -> int:
            value = stated.get(name) if isinstance(stated, dict) else None
            return min(value, most) if type(value) is int and value > 0 else default

        limits.subscriptions = number(
            "max_subscriptions", limits.subscriptions, limits.subscriptions
        )
        limits.filters = number("max_filters", limits.filters, limits.filters)
        limits.page = number("max_limit", limits.page, MAX_PAGE)
        limits.keep_within(number("max_message_length", limits.message_bytes, limits.message_bytes))
        return limits

    def keep_within(self, message_bytes: int) -> None:
        self.message_bytes = max(_SMALLEST_MESSAGE, min(self.message_bytes, message_bytes))

    @property
    def value_bytes(self) -> int:
        """For the values of one request, as JSON."""
        return self.message_bytes - _ENVELOPE_BYTES

    @property
    def ids(self) -> int:
        """In one request."""
        return min(3 * self.values, self.page, self.value_bytes // _ID_BYTES)

    @property
    def history_slots(self) -> int:
        return max(1, min(_HISTORY_REQUESTS, self.subscriptions // 5))

    @property
    def live_slots(self) -> int:
        return self.subscriptions - self.history_slots

    def ask_less(self, filters: int) -> bool:
        """A request of this many filters was too large. Return whether it can be made smaller."""
        if filters > 1:
            self.filters = min(self.filters, filters // 2)
        elif self.values > _FEWEST_VALUES:
            self.values //= 2
        else:
            return False
        return True

    def open_fewer(self, open_now: int) -> bool:
        """One more subscription was too many. Return whether the budget could shrink."""
        before = self.subscriptions
        self.subscriptions = max(1, min(before - 1, open_now))
        return self.subscriptions < before


class Pace:
    """When the next request may go to a relay."""

    def __init__(self, waits: Waits = USUAL_WAITS) -> None:
        self.waits = waits
        self.paused_until = -math.inf
        self._last_history = -math.inf

    def complained(self, now: float) -> None:
        if now >= self.paused_until:
            self.paused_until = now + self.waits.pause

    def try_start(self, now: float, history: bool) -> float:
        """Return 0 and count the request, or the seconds to wait."""
        opens_at = self.paused_until
        if history and self.paused_until > -math.inf:
            opens_at = max(opens_at, self._last_history + 1)
        if history and opens_at <= now:
            self._last_history = now
        return max(0.0, opens_at - now)
