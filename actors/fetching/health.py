"""Which hosts have failed lately."""

from purgatorio.actors.flows import Flows, log
from purgatorio.git.fetch.contract import FetchOutcome, FetchResult
from purgatorio.urls import Url

FIRST_BACK_OFF, LONGEST_BACK_OFF = 20.0, 300.0
MEMORY_SECONDS = 900.0
PATIENCE_SECONDS = 120.0

_NO_VERDICT = (FetchResult.CANCELLED, FetchResult.FORBIDDEN, FetchResult.NO_ROOM)
_FAILURES = (FetchResult.UNREACHABLE, FetchResult.TIMED_OUT, FetchResult.FAILED)


class Health:
    """Kept by host and port. Only a failure to connect counts against a whole host."""

    def __init__(self, flows: Flows) -> None:
        self._flows = flows
        self._failed: set[str] = set()
        self._down: dict[str, tuple[Url, float, float]] = {}
        """By endpoint: a URL there, the back-off, and when it ends."""
        self.stalled: set[str] = set()
        """The domains that have asked for a pause too long to wait out."""

    def failed_lately(self, url: Url) -> bool:
        return url.endpoint in self._failed

    def is_backed_off(self, url: Url) -> bool:
        down = self._down.get(url.endpoint)
        return down is not None and down[2] > self._flows.now

    def down(self, domain: str | None = None) -> list[Url]:
        return [url for url, _, _ in self._down.values() if domain in (None, url.host)]

    def pardon(self, *urls: Url) -> None:
        for url in urls:
            if down := self._down.get(url.endpoint):
                self._down[url.endpoint] = (url, down[1], self._flows.now)

    def note(self, url: Url, outcome: FetchOutcome) -> None:
        flows, endpoint = self._flows, url.endpoint
        if outcome.result in _NO_VERDICT:
            return
        if outcome.result in _FAILURES:
            self._failed.add(endpoint)
            flows.set_alarm(flows.after(MEMORY_SECONDS), self._forget, endpoint)
        else:
            self._failed.discard(endpoint)
        if outcome.result is FetchResult.UNREACHABLE:
            self._back_off(url, outcome.detail)
        elif self._down.pop(endpoint, None):
            log.info("%s is back", endpoint)
        self.note_pause(url.host, outcome.retry_after or 0.0)

    def note_pause(self, domain: str, seconds: float) -> None:
        if seconds > PATIENCE_SECONDS:
            self.stalled.add(domain)
            self._flows.set_alarm(self._flows.after(seconds), self._resume, domain)

    def _back_off(self, url: Url, reason: str) -> None:
        down = self._down.get(url.endpoint)
        if down is None:
            log.warning("%s is down: %s", url.endpoint, reason)
        # Fetches that were in flight together count as one failure.
        if not self.is_backed_off(url):
            wait = min(2 * down[1], LONGEST_BACK_OFF) if down else FIRST_BACK_OFF
            self._down[url.endpoint] = (url, wait, self._flows.after(wait))

    def _forget(self, endpoint: str) -> None:
        self._failed.discard(endpoint)
        self._down.pop(endpoint, None)

    def _resume(self, domain: str) -> None:
        self.stalled.discard(domain)
