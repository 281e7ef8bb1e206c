"""What each source last answered, kept in memory and on disk."""

from collections.abc import Iterable, Mapping

from purgatorio.actors.purgatory.context import Context
from purgatorio.actors.purgatory.hunt import Hunt, Source
from purgatorio.fetch.contract import FetchOutcome, FetchResult
from purgatorio.store.changes import Attempt, ForgetAttempts

MAX_ATTEMPTS_KEPT = 256


class Attempts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._known: dict[str, dict[str, Attempt]] = {}

    def of(self, identifier: str) -> Mapping[str, Attempt]:
        """By URL."""
        return self._known.get(identifier, {})

    def restore(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self._known.setdefault(attempt.identifier, {})[attempt.url] = attempt

    def record(self, identifier: str, source: Source, outcome: FetchOutcome) -> None:
        known, url = self._known.setdefault(identifier, {}), str(source.url)
        result, detail = outcome.result, outcome.detail
        if result is FetchResult.ANOTHER_TURN and source.tried:
            result, detail = FetchResult.FAILED, "it takes too many turns"
        if result is FetchResult.CANCELLED:
            return
        if url in known or source.trusted or len(known) < MAX_ATTEMPTS_KEPT:
            known[url] = Attempt(identifier, url, result, detail, self._context.wall)
            if _is_saved(known[url]):
                self._context.record(known[url])

    def forget(self, identifier: str) -> None:
        if self._known.pop(identifier, None) is not None:
            self._context.record(ForgetAttempts(identifier))

    def forget_former_sources(self, hunt: Hunt) -> None:
        """Maintainers' URLs are recorded past the limit, and may change without end."""
        known = self.of(hunt.identifier)
        if len(known) <= MAX_ATTEMPTS_KEPT:
            return
        urls = (str(source.url) for source in hunt.sources)
        kept = self._known[hunt.identifier] = {url: known[url] for url in urls if url in known}
        if len(kept) < len(known):
            self._context.record(ForgetAttempts(hunt.identifier), *filter(_is_saved, kept.values()))


def _is_saved(attempt: Attempt) -> bool:
    return attempt.result is not FetchResult.FETCHED
