"""To the `StoreActor`, which answers with `Committed`, in the order asked."""

from dataclasses import dataclass

from purgatorio.nip34.policy import Origin
from purgatorio.nostr.event import Event
from purgatorio.store.changes import Change


@dataclass(frozen=True, slots=True)
class Admit:
    """Judge an event against what is served, and store it unless it is a git event."""

    token: int
    event: Event
    origin: Origin


@dataclass(frozen=True, slots=True)
class Write:
    """Apply all of the changes or none."""

    token: int
    changes: tuple[Change, ...]


@dataclass(frozen=True, slots=True)
class Flush:
    """The store's note to itself: whatever came before this shares one commit."""


StoreMessage = Admit | Write | Flush
