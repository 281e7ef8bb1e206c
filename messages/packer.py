"""To a `PackWorker`: git work that takes too long for a `RepositoryActor`."""

from collections.abc import Callable

from msgspec import Struct

from purgatorio.git.align import Copy
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import Repacked
from purgatorio.git.salvage import Salvaged
from purgatorio.messages.base import Request
from purgatorio.nostr.nip34.address import Oid, RepoAddress


class CopyObjects(Struct, Request[tuple[Quarantine, ...]], frozen=True):
    """What cannot be copied is left out."""

    copies: tuple[Copy, ...]


class Repack(Struct, Request[Repacked | None], frozen=True):
    repo: RepoAddress
    keep: frozenset[Oid]
    """What events need, besides the refs and the former states."""
    signed: frozenset[Oid] = frozenset()
    """What of that its maintainers have signed for."""
    lender: RepoAddress | None = None
    """A partner whose packs it is to share."""


class Salvage(Struct, Request[Salvaged], frozen=True):
    """Save what is whole of a damaged repository, for `InstallSalvaged`."""

    repo: RepoAddress
    keep: frozenset[Oid]


class Examine(Struct, Request[str | None], frozen=True):
    """Read a repository's packs, and say what is wrong with them."""

    repo: RepoAddress


class DeleteWithdrawn(Struct, Request[None], frozen=True):
    """Delete the repositories that have been withdrawn for too long by this Unix time."""

    at: float


class Prepare(Struct, Request[Callable[[], None]], frozen=True):
    """The slow part of the operator's own work."""

    work: Callable[[], Callable[[], None]]


PackRequest = CopyObjects | Repack | Salvage | Examine | DeleteWithdrawn | Prepare
