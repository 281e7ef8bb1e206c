"""The promise that the change feed tells of everything, once and in order."""

from purgatorio.store.feed import Dropped, Released
from tests.simulation.scheduler import Violation


class Feed:
    """A consumer that knows only what the feed has told it."""

    def __init__(self, world):
        self._world = world
        self._seq = 0
        self._held, self._served, self._refs = set(), {}, {}

    def committed(self, entries):
        rows = self._world.database.execute
        held = {
            id.hex() for (id,) in rows("SELECT id FROM held WHERE NOT dormant AND hidden IS NULL")
        }
        ended = {entry.event.id for entry in entries if isinstance(entry, Released | Dropped)}
        if untold := self._held - held - ended:
            raise Violation("feed", f"it does not tell how the holding of {untold} ended")
        self._held = held
        for entry in entries:
            self._read(entry)
        told = {event.id for event in self._served.values()}
        if differing := told ^ {id.hex() for (id,) in rows("SELECT id FROM served")}:
            raise Violation("feed", f"it is wrong about whether {differing} is served")

    def check_refs(self):
        live = self._world.disk.live.items()
        real = {(repo, name): oid for repo, files in live for name, oid in files.refs.items()}
        if differing := real.items() ^ self._refs.items():
            raise Violation("feed", f"it is wrong about {differing}")

    def _read(self, entry):
        self._seq += 1
        if entry.seq != self._seq:
            raise Violation("feed", f"{entry.seq} came in place of {self._seq}")
        if isinstance(entry, Released | Dropped):
            key = entry.event.coordinate or entry.event.id
            if isinstance(entry, Released):
                self._served[key] = entry.event
            elif self._served.get(key) == entry.event:
                del self._served[key]
            return
        for update in entry.updates:
            if self._refs.pop((entry.repo, update.ref), None) != update.old:
                raise Violation("feed", f"{update} does not follow on what it told before")
            if update.new:
                self._refs[entry.repo, update.ref] = update.new
