"""To a `PackWorker`: git work that takes too long for a `RepositoryActor`."""

from collections.abc import Callable
from dataclasses import dataclass

from purgatorio.git.align import Copy
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import Repacked
from purgatorio.git.salvage import Salvaged
from purgatorio.messages.base import Request
from purgatorio.nostr.nip34.address import Oid, RepoAddress


@dataclass(frozen=True, slots=True)
class CopyObjects(Request[tuple[Quarantine, ...]]):
    """What cannot be copied is left out."""

    copies: tuple[Copy, ...]


@dataclass(frozen=True, slots=True)
class Repack(Request[Repacked | None]):
    repo: RepoAddress
    keep: frozenset[Oid]
    """What events need, besides the refs and the former states."""
    signed: frozenset[Oid] = frozenset()
    """What of that its maintainers have signed for."""
    lender: RepoAddress | None = None
    """A partner whose packs it is to share."""


@dataclass(frozen=True, slots=True)
class Salvage(Request[Salvaged]):
    """Save what is whole of a damaged repository, for `InstallSalvaged`."""

    repo: RepoAddress
    keep: frozenset[Oid]


@dataclass(frozen=True, slots=True)
class Examine(Request[str | None]):
    """Read a repository's packs, and say what is wrong with them."""

    repo: RepoAddress


@dataclass(frozen=True, slots=True)
class DeleteWithdrawn(Request[None]):
    """Delete the repositories that have been withdrawn for too long by this Unix time."""

    at: float


@dataclass(frozen=True, slots=True)
class Prepare(Request[Callable[[], None]]):
    """The slow part of the operator's own work."""

    work: Callable[[], Callable[[], None]]


PackRequest = CopyObjects | Repack | Salvage | Examine | DeleteWithdrawn | Prepare
