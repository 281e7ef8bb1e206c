"""The families in memory. The database is the record, so an idle one is simply dropped."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.family import Family
from purgatorio.store.families import load_families

MAX_IDLE_FAMILIES = 1024
IDLE_SECONDS = 600.0


class Families:
    def __init__(self, flows: Flows, is_busy: Callable[[str], bool]) -> None:
        self.loaded: dict[str, Family] = {}
        self._flows = flows
        self._is_busy = is_busy
        self._by_last_use: OrderedDict[str, None] = OrderedDict()

    async def get(self, identifier: str) -> Family:
        return (await self.get_all([identifier]))[identifier]

    async def get_all(self, identifiers: Iterable[str]) -> dict[str, Family]:
        known = {identifier: self.loaded.get(identifier) for identifier in identifiers}
        absent = [identifier for identifier, family in known.items() if family is None]
        rows = await self._flows.read(load_families, absent) if absent else {}
        found = {}
        for identifier, family in known.items():
            # One that was loaded meanwhile may have changed since.
            family = self.loaded.get(identifier) or family
            if family is None:
                family = self.loaded[identifier] = Family(identifier, rows[identifier])
            found[identifier] = family
            self.note_use(identifier)
        return found

    def note_use(self, identifier: str) -> None:
        self._by_last_use[identifier] = None
        self._by_last_use.move_to_end(identifier)
        self._flows.set_alarm(self._flows.after(IDLE_SECONDS), self._drop, identifier)
        if len(self._by_last_use) > MAX_IDLE_FAMILIES:
            self._drop(next(iter(self._by_last_use)))

    def _drop(self, identifier: str) -> None:
        """One that must stay is used again at the end of its next round."""
        del self._by_last_use[identifier]
        self._flows.cancel_alarm(self._drop, identifier)
        family = self.loaded.get(identifier)
        if family and not (family.lacking or self._is_busy(identifier)):
            del self.loaded[identifier]
