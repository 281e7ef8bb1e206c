"""What the engine is doing. These fields are the keys of `status --json`."""

from dataclasses import dataclass, field

from purgatorio.admin.webhooks.status import WebhookStatus
from purgatorio.messages.gauges import ActorState, DomainState, HeldCount, QueueEntry
from purgatorio.nostr.event import EventId
from purgatorio.peers.status import PeerStatus
from purgatorio.text import printable


@dataclass(frozen=True, slots=True)
class OtherDomain:
    repositories: int
    """Hosted ones whose announcements list neither the domain nor an alias."""
    host: str
    """The one that most of them list."""

    def __str__(self) -> str:
        host = printable(self.host)
        some = (
            "1 repository here lists"
            if self.repositories == 1
            else f"{self.repositories} repositories here list"
        )
        return (
            f"{some} another domain than this server's, such as {host};"
            f" correct --domain, or add --aliases {host}"
        )


@dataclass(frozen=True, slots=True)
class OldestEvent:
    id: EventId
    kind: int
    identifier: str
    age: float
    expires_in: float


@dataclass(frozen=True, slots=True)
class Status:
    running: bool
    held: HeldCount | None
    """None if the engine does not answer. Then only peers, webhooks and actors are known."""
    oldest: list[OldestEvent]
    queue_size: int
    queue: tuple[QueueEntry, ...]
    domains: list[DomainState]
    peers: list[PeerStatus]
    damaged: list[str] = field(default_factory=list)
    webhooks: list[WebhookStatus] = field(default_factory=list)
    other_domain: OtherDomain | None = None
    purges: list[str] = field(default_factory=list)
    """Those that are unfinished."""
    actors: list[ActorState] = field(default_factory=list)
