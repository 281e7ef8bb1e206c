"""What the engine is doing. These fields are the keys of `status --json`.

They are apart from the code that gathers them, so that showing them loads no engine.
"""

from msgspec import Struct

from purgatorio.messages.gauges import ActorState, DomainState, HeldCount, QueueEntry
from purgatorio.nostr.event import EventId
from purgatorio.peers.peer_status import PeerStatus
from purgatorio.text import count_of, printable


class WebhookStatus(Struct, frozen=True):
    """How delivery to one receiver stands."""

    url: str
    """Without a password or query."""
    delivered: int
    """The `seq` that it goes on after."""
    behind: int
    failures: int
    """In a row."""
    retry_in: float | None
    problem: str
    gap: str
    """The last break in the feed that it was taken past, since start-up."""


class OtherDomain(Struct, frozen=True):
    repositories: int
    """Hosted ones whose announcements list neither the domain nor an alias."""
    host: str
    """The one that most of them list."""

    def __str__(self) -> str:
        host = printable(self.host)
        some = count_of(self.repositories, "repository")
        verb = "lists" if self.repositories == 1 else "list"
        return (
            f"{some} here {verb} another domain than this server's, such as {host};"
            f" correct --domain, or add --aliases {host}"
        )


class OldestEvent(Struct, frozen=True):
    id: EventId
    kind: int
    identifier: str
    age: float
    expires_in: float


class Status(Struct, frozen=True):
    running: bool
    held: HeldCount | None = None
    """None if the engine does not answer. Then only peers, webhooks and actors are known."""
    oldest: list[OldestEvent] = []
    queue_size: int = 0
    queue: tuple[QueueEntry, ...] = ()
    domains: list[DomainState] = []
    peers: list[PeerStatus] = []
    damaged: list[str] = []
    webhooks: list[WebhookStatus] = []
    other_domain: OtherDomain | None = None
    purges: list[str] = []
    """Those that are unfinished."""
    actors: list[ActorState] = []
