"""Carries what the relays yield into a mirror run."""

import logging
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import assert_never

from purgatorio.logs import label
from purgatorio.messages.notices import Released
from purgatorio.mirror.news import CaughtUp, Found, News, Reading
from purgatorio.mirror.run import MirrorRun

log = logging.getLogger("purgatorio.mirror")


class Feed:
    def __init__(self, run: MirrorRun) -> None:
        self.reading: tuple[str, ...] = ()
        self.verdict: CaughtUp | None = None
        """How things stood when the relays had last given all they had."""
        self._run = run
        self._is_complete = False
        """No state is known to be on its way from a relay."""

    def catch_up(self, news: "SimpleQueue[News]") -> CaughtUp:
        """Submit events as they come, so that fetching overlaps with reading."""
        while self.verdict is None:
            self._hear(news)
        return self.verdict

    def follow(self, news: "SimpleQueue[News]") -> None:
        """Ends only by an exception, such as `OutOfTime`."""
        if self._is_complete:
            self._run.serve_stateless()
        log.info("caught up; following")
        while True:
            self._hear(news)

    def _hear(self, news: "SimpleQueue[News]") -> None:
        batch: list[News] = []
        with suppress(Empty):
            batch.append(news.get(timeout=self._run.patience()))
            batch += (news.get() for _ in range(news.qsize()))
        following, caught_up, made_room = self.verdict is not None, False, False
        for item in batch:
            match item:
                case Found(entries):
                    self._run.add(entries)
                    self._is_complete = False
                case Reading(relays):
                    self.reading = relays
                case CaughtUp():
                    self.verdict, self._is_complete, caught_up = item, item.is_whole, True
                case Released(event, waited):
                    made_room |= waited is not None
                    if following:
                        log.info("released %s", label(event))
                case Exception():
                    raise item
                case _:
                    assert_never(item)
        self._run.submit()
        rescued = (made_room or caught_up) and self._run.rescue_dropped()
        if following and self._is_complete and (caught_up or rescued):
            self._run.serve_stateless()
