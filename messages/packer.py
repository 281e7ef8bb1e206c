"""To a `PackWorker`: git work that takes too long for a `RepositoryActor`."""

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
class PurgeWithdrawn(Request[None]):
    """Delete the repositories that have been withdrawn for too long."""


PackRequest = CopyObjects | Repack | Salvage | PurgeWithdrawn
