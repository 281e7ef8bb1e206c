"""Walking backwards through a filter's history, on a relay that caps each answer."""

from purgatorio.nostr.event import EventId
from purgatorio.peers.limits import MAX_PAGE

_ROUND_NUMBER = 50
_MOST_IN_A_SECOND = 10 * MAX_PAGE


class Pager:
    """Ask with `until`, hand each page to `turn`, and go on while that returns True."""

    def __init__(self, limit: int) -> None:
        self.until: int | None = None
        self.gaps: list[int] = []
        """Seconds that filled a whole page, and so may hold events that no page reaches."""
        self._limit = limit
        self._seen_at_until: set[EventId] = set()
        self._total = self._largest = 0
        self._stuck: tuple[int, int] | None = None

    def turn(self, page: dict[EventId, int]) -> bool:
        """`page` gives each event's `created_at`."""
        if not page:
            self._finish()
            return False
        if self._stuck:
            # Older events exist, so it was the cap that ended the page before.
            self.gaps.append(self._stuck[0])
            self._stuck = None
        fresh = page.keys() - self._seen_at_until
        self._total += len(fresh)
        self._largest = max(self._largest, len(page))
        oldest = min(page.values())
        if oldest != self.until:
            self._seen_at_until = set()
        self._seen_at_until.update(id for id, created_at in page.items() if created_at == oldest)
        self.until = oldest
        if not fresh or len(self._seen_at_until) > _MOST_IN_A_SECOND:
            self._stuck = (oldest, len(page))
            self.until = oldest - 1
        if self.until < 0:
            self._finish()
        return self.until >= 0

    def _finish(self) -> None:
        """The oldest second always ends on a page of its own. Was that page full?"""
        if self._stuck:
            second, size = self._stuck
            # Where one page held everything, only a round number betrays a cap.
            capped = self._total > size or size >= self._limit or size % _ROUND_NUMBER == 0
            # A relay that caps by bytes fills its pages unevenly.
            if size >= 0.9 * self._largest and capped:
                self.gaps.append(second)
