"""All that passes between the two halves of the `PurgatoryActor`.

Holding says that an identifier wants these objects from these URLs. Fetching goes and asks for
them, and has holding look whenever some may have arrived.
"""

from collections.abc import Awaitable, Callable, Set
from typing import Protocol

from msgspec import Struct

from purgatorio.messages.gauges import QueueEntry
from purgatorio.messages.reports import Activity
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.urls import Url


class Want(Struct, frozen=True):
    """What one repository needs. The wants of an identifier are fetched side by side."""

    repo: RepoAddress
    oids: tuple[Oid, ...]
    haves: tuple[Oid, ...]
    trusted: tuple[Url, ...]
    """These are asked first, and never wait for the others."""
    others: tuple[Url, ...]


class Fetching(Protocol):
    """What holding may ask of fetching."""

    def enqueue(self, identifier: str, delay: float) -> None:
        """Hunt after `delay` seconds, or sooner if that is planned already."""

    def want(
        self, identifier: str, wants: Callable[[], list[Want]] | None, is_surveyed: bool = False
    ) -> None:
        """What is missing has changed; None if nothing is. They are only worked out if needed.

        `is_surveyed` says that holding has just looked for all of it on disk.
        """

    def awaited(self, identifier: str) -> Set[RepoAddress]:
        """Where data is arriving, or a source has yet to get its first turn from us."""

    def entry(self, identifier: str) -> QueueEntry | None: ...

    def activity(self, identifier: str, url: Url) -> Activity: ...


Look = Callable[[str], Awaitable[None]]
"""All that fetching may ask of holding: see which objects an identifier has, and call `want`."""
