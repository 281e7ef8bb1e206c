"""Which hosts have failed lately."""

from msgspec import Struct

from purgatorio.actors.flows import Flows, log
from purgatorio.git.fetch.contract import FetchOutcome, FetchResult
from purgatorio.urls import Url

FIRST_BACK_OFF, LONGEST_BACK_OFF = 20.0, 300.0
MEMORY_SECONDS = 900.0
PATIENCE_SECONDS = 120.0
MAX_PAUSES = 3
"""A host that asks for more pauses in a row, and answers nothing between, counts as down."""

_NO_VERDICT = (FetchResult.CANCELLED, FetchResult.FORBIDDEN, FetchResult.NO_ROOM)
_FAILURES = (FetchResult.UNREACHABLE, FetchResult.TIMED_OUT, FetchResult.FAILED)
_UNREACHABLE = FetchOutcome(FetchResult.UNREACHABLE, "the host is down, and backed off")
_REFUSING = FetchOutcome(FetchResult.RATE_LIMITED, "the host refuses every try, and is backed off")


class _Outage(Struct):
    url: Url
    excuse: FetchOutcome
    back_off: float
    until: float


class Health:
    """Kept by host and port. A whole host is down if it cannot be reached, or refuses all tries."""

    def __init__(self, flows: Flows) -> None:
        self._flows = flows
        self._failed: set[str] = set()
        self._outages: dict[str, _Outage] = {}
        self._pauses: dict[str, tuple[int, float]] = {}
        """How many each has asked for in a row, and when the last one ends."""
        self.stalled: set[str] = set()
        """The domains whose pause is not worth waiting out."""

    def failed_lately(self, url: Url) -> bool:
        return url.endpoint in self._failed

    def is_backed_off(self, url: Url) -> bool:
        outage = self._outages.get(url.endpoint)
        return outage is not None and outage.until > self._flows.now

    def excuse(self, url: Url) -> FetchOutcome:
        """What stands for the answer of a URL that is backed off."""
        return self._outages[url.endpoint].excuse

    def down(self, domain: str | None = None) -> list[Url]:
        return [one.url for one in self._outages.values() if domain in (None, one.url.host)]

    def pardon(self, *urls: Url) -> None:
        for url in urls:
            if outage := self._outages.get(url.endpoint):
                outage.until = self._flows.now

    def note(self, url: Url, outcome: FetchOutcome) -> None:
        flows, endpoint, result = self._flows, url.endpoint, outcome.result
        if result in _NO_VERDICT:
            return
        pause = outcome.retry_after or 0.0
        if result in _FAILURES:
            self._failed.add(endpoint)
        else:
            self._failed.discard(endpoint)
        if result in _FAILURES or result is FetchResult.RATE_LIMITED:
            flows.set_alarm(flows.after(pause + MEMORY_SECONDS), self._forget, endpoint)
        if result is not FetchResult.RATE_LIMITED:
            self._pauses.pop(endpoint, None)

        if result is FetchResult.UNREACHABLE:
            self._back_off(url, _UNREACHABLE, outcome.detail)
        elif result is FetchResult.RATE_LIMITED and self._count_pause(endpoint, pause) > MAX_PAUSES:
            self._back_off(url, _REFUSING, f"at every try it {outcome}", after=pause)
            self._stall(url.host, pause)
        elif self._outages.pop(endpoint, None):
            log.info("%s is back", endpoint)
        self.note_pause(url.host, pause)

    def note_pause(self, domain: str, seconds: float) -> None:
        if seconds > PATIENCE_SECONDS:
            self._stall(domain, seconds)

    def _count_pause(self, endpoint: str, seconds: float) -> int:
        count, ends = self._pauses.get(endpoint, (0, 0.0))
        if ends <= self._flows.now:  # Fetches that were in flight together count as one.
            count += 1
        self._pauses[endpoint] = (count, max(ends, self._flows.after(seconds)))
        return count

    def _back_off(self, url: Url, excuse: FetchOutcome, reason: str, after: float = 0.0) -> None:
        outage = self._outages.get(url.endpoint)
        if outage is None:
            log.warning("%s is down: %s", url.endpoint, reason)
        # Fetches that were in flight together count as one failure.
        if not self.is_backed_off(url):
            wait = min(2 * outage.back_off, LONGEST_BACK_OFF) if outage else FIRST_BACK_OFF
            until = self._flows.after(after + wait)
            self._outages[url.endpoint] = _Outage(url, excuse, wait, until)

    def _stall(self, domain: str, seconds: float) -> None:
        self.stalled.add(domain)
        self._flows.set_alarm(self._flows.after(seconds), self._resume, domain)

    def _resume(self, domain: str) -> None:
        self.stalled.discard(domain)

    def _forget(self, endpoint: str) -> None:
        self._failed.discard(endpoint)
        self._outages.pop(endpoint, None)
        self._pauses.pop(endpoint, None)
