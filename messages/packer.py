"""To a `PackWorker`: git work that takes too long for a `RepositoryActor`."""

from dataclasses import dataclass

from purgatorio.git.align import Copy
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import Repacked
from purgatorio.messages.base import Request
from purgatorio.nip34.address import Oid, RepoAddress


@dataclass(frozen=True, slots=True)
class CopyObjects(Request[tuple[Quarantine, ...]]):
    """What cannot be copied is left out."""

    copies: tuple[Copy, ...]


@dataclass(frozen=True, slots=True)
class Repack(Request[Repacked | None]):
    repo: RepoAddress
    keep: frozenset[Oid]
    """What events need, besides the refs and the former states."""


@dataclass(frozen=True, slots=True)
class PurgeWithdrawn(Request[None]):
    """Delete the repositories that have been withdrawn for too long."""


PackRequest = CopyObjects | Repack | PurgeWithdrawn
