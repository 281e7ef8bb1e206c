"""What a terminal shows while `mirror` or `import` runs."""

from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from purgatorio.actors.system import System
from purgatorio.messages.notices import FetchBegan, FetchEnded, Released
from purgatorio.messages.requests import CountHeld, GetDomain, ListDomains
from purgatorio.mirror.mirror_run import MirrorRun
from purgatorio.text import printable, size

_FETCHES_SHOWN = 8
_DOMAINS_ASKED = 50


class Progress:
    def __init__(self, system: System, run: MirrorRun) -> None:
        self._system, self._run = system, run
        self._live = Live(console=Console(stderr=True), transient=True, auto_refresh=False)
        self._spinner = Spinner("dots")
        self._fetching: dict[tuple[str, str], None] = {}
        self._released = self._received = 0

    def __enter__(self) -> Self:
        self._notices = self._system.subscribe(FetchBegan, FetchEnded, Released, backlog=1 << 30)
        self._live.start()
        self._run.on_wait = self._refresh
        return self

    def __exit__(self, *_: object) -> None:
        self._run.on_wait = None
        self._notices.close()
        self._live.stop()

    def _refresh(self) -> None:
        for notice in self._notices.drain():
            if isinstance(notice, FetchBegan):
                self._fetching[notice.identifier, notice.url] = None
            elif isinstance(notice, FetchEnded):
                self._fetching.pop((notice.identifier, notice.url), None)
                self._received += notice.received
            else:
                self._released += 1
        held = self._system.ask(CountHeld())
        totals = f"{self._released} released, {held.events} held, {size(self._received)} fetched"
        self._spinner.update(text=Text(totals))
        lines = [f"fetching {name} from {url}" for name, url in self._fetching] or self._waits()
        lines += [f"reading {relay}" for relay in self._run.reading]
        shown = (
            Text(f"  {printable(line)}", "dim", no_wrap=True) for line in lines[:_FETCHES_SHOWN]
        )
        self._live.update(Group(self._spinner, *shown), refresh=True)

    def _waits(self) -> list[str]:
        ask = self._system.ask
        domains = (ask(GetDomain(name)) for name in ask(ListDomains())[:_DOMAINS_ASKED])
        return [
            f"{domain.queued} waiting for {domain.domain}: "
            + (
                f"it asked for a pause, {domain.paused_for:.0f} s to go"
                if domain.paused_for
                else f"{domain.window_used} of {domain.max_per_minute} fetches this minute are used"
            )
            for domain in domains
            if domain.queued
        ]
