"""What a rule may look at, and the decisions that several rules make."""

from msgspec import Struct
from msgspec.structs import replace

from purgatorio.actors.clock import later
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.occupancy import Occupancy
from purgatorio.nostr.nip34.git_event import GitEvent
from purgatorio.nostr.nip34.policy import Origin, Policy
from purgatorio.store.changes import Departure, Hold

LONGEST_STAY = 24 * 3600.0


class Facts(Struct, frozen=True):
    """A change that a rule has yielded shows in `family` when the rule goes on."""

    family: Family
    policy: Policy
    occupancy: Occupancy
    now: float
    wall: float

    @property
    def end_of_stay(self) -> float:
        return later(self.now, self.policy.settings.hold_seconds)

    def hold(self, subject: GitEvent, origin: Origin) -> Hold:
        return Hold(subject, origin, self.now, self.end_of_stay)

    def departure(self, hold: Hold, reason: str, expired: bool) -> Departure:
        event = hold.event
        about = (event.kind, event.pubkey, self.family.identifier, hold.origin, reason, self.wall)
        return Departure(event.id, expired, *about, event if expired else None)


def postponed(hold: Hold, until: float) -> Hold:
    latest = max(hold.expires, later(hold.arrived, LONGEST_STAY))
    return replace(hold, expires=min(until, latest))
