"""A subscription that reads the change feed, and so misses nothing however slow its reader is."""

import math
import sqlite3
import time
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import cast, get_args

from purgatorio.actors.subscriptions.live import N, Subscription
from purgatorio.errors import PurgatorioError, Stopped
from purgatorio.messages.checks import BadArgument
from purgatorio.store.database import open_for_following
from purgatorio.store.feed import Entry, Gone, entries_after, last_seq

LOOK_SECONDS = 0.02


class FeedSubscription(Subscription[N]):
    """An engine's notices only wake it. Without an engine, it looks every `look_every` seconds."""

    def __init__(
        self,
        path: Path,
        kinds: tuple[type[N], ...],
        after: int | None,
        look_every: float | None = None,
    ) -> None:
        super().__init__(kinds or get_args(Entry), backlog=0)
        if not any(issubclass(kind, self._kinds) for kind in (*get_args(Entry), Gone)):
            raise BadArgument("the change feed has only Released, RefsChanged and Dropped")
        if not (after is None or (isinstance(after, int) and 0 <= after < 2**63)):
            raise BadArgument(f"after must be a seq, zero or more, not {after!r}")
        self._look_every = look_every
        self._page: deque[N] = deque()
        self._is_wanted = True
        self._database = open_for_following(path)
        weakref.finalize(self, self._database.close)
        self._after = last_seq(self._database) if after is None else after
        self._read_on()  # So that a wrong cursor fails at once.

    def get(self, timeout: float | None = None) -> N:
        """Wait for the next entry. Raises `TimeoutError`, `Stopped` or `FeedGap`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self._has_next():
            left = max(0.0, deadline - time.monotonic())
            wait = min(left, self._look_every or math.inf)
            try:
                super().get(None if wait == math.inf else wait)
            except TimeoutError:
                if wait == left:
                    raise
            except Stopped:
                if not self._has_next():
                    raise
        return self._page.popleft()

    def close(self) -> None:
        self._is_wanted = False
        super().close()

    def _has_next(self) -> bool:
        while self._is_wanted and not self._page and self._read_on():
            pass
        return self._is_wanted and bool(self._page)

    def _read_on(self) -> bool:
        try:
            entries = entries_after(self._database, self._after)
        except sqlite3.Error as error:
            raise PurgatorioError(f"cannot read the change feed: {error}") from None
        self._after = entries[-1].seq if entries else self._after
        self._page.extend(entry for entry in entries if isinstance(entry, self._kinds))
        return bool(entries)

    def _offer(self, notices: Sequence[object]) -> None:
        if isinstance(notices[0], Entry) and self._notices.empty():
            self._put(cast(N, notices[0]))
