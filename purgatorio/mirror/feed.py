"""Carries what the relays yield into a mirror run."""

import logging
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import assert_never

from grasp.nostr import kinds
from messages.notices import Released
from purgatorio.logs import label
from purgatorio.mirror.news import CaughtUp, Found, News, Reading
from purgatorio.mirror.run import MirrorRun

log = logging.getLogger("purgatorio.mirror")


class Feed:
    def __init__(self, run: MirrorRun) -> None:
        self.reading: tuple[str, ...] = ()
        self.verdict: CaughtUp | None = None
        """How things stood when the relays had last given all they had."""
        self._run = run

    def catch_up(self, news: "SimpleQueue[News]") -> CaughtUp:
        """Submit events as they come, so that fetching overlaps with reading."""
        while self.verdict is None:
            self._hear(news)
        return self.verdict

    def follow(self, news: "SimpleQueue[News]") -> None:
        """Ends only by an exception, such as `OutOfTime`."""
        if self.verdict and self.verdict.is_whole:
            self._run.serve_stateless()
        log.info("caught up; following")
        while True:
            self._hear(news)

    def _hear(self, news: "SimpleQueue[News]") -> None:
        batch: list[News] = []
        with suppress(Empty):
            batch.append(news.get(timeout=self._run.patience()))
            batch += (news.get() for _ in range(news.qsize()))
        following, complete, unblocked = self.verdict is not None, False, False
        for item in batch:
            match item:
                case Found(entries):
                    self._run.add(entries)
                    complete = False
                case Reading(relays):
                    self.reading = relays
                case CaughtUp():
                    self.verdict, complete = item, item.is_whole
                case Released(event, waited):
                    unblocked |= waited is not None and event.kind != kinds.STATE
                    if following:
                        log.info("released %s", label(event))
                case Exception():
                    raise item
                case _:
                    assert_never(item)
        self._run.submit()
        if unblocked:
            self._run.rescue_dropped()
        if following and complete:
            self._run.serve_stateless()
