"""The real fetcher. `requests` is slow to import, so that waits for the first fetch."""

from typing import TYPE_CHECKING

from purgatorio.git.fetch.contract import FetchOutcome, FetchRequest, Transfer
from purgatorio.guard import Resolver, resolve
from purgatorio.settings import Settings

if TYPE_CHECKING:
    from purgatorio.git.fetch.dialer import Dialer
    from purgatorio.git.fetch.remote import Authorize


class HttpFetcher:
    """Each worker has its own. A `reticent` one never lets on which objects are here."""

    def __init__(
        self,
        settings: Settings,
        resolver: Resolver = resolve,
        authorize: "Authorize | None" = None,
        reticent: bool = False,
    ) -> None:
        self._settings, self._resolver = settings, resolver
        self._authorize, self._reticent = authorize, reticent
        self._dialer: Dialer | None = None

    def close(self) -> None:
        if self._dialer:
            self._dialer.close()

    def fetch(self, request: FetchRequest, transfer: Transfer) -> FetchOutcome:
        from purgatorio.git.fetch.dialer import Dialer
        from purgatorio.git.fetch.turn import take_turn

        self._dialer = dialer = self._dialer or Dialer(self._settings, self._resolver)
        return take_turn(dialer, self._settings, request, transfer, self._authorize, self._reticent)
