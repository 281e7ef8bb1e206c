"""To a `ChoreWorker`: git work that takes too long for a `RepositoryActor`."""

from dataclasses import dataclass

from purgatorio.git.align import Copy
from purgatorio.messages.repository import Align
from purgatorio.nip34.address import Oid, RepoAddress


@dataclass(frozen=True, slots=True)
class CopyObjects:
    align: Align
    copies: tuple[Copy, ...]


@dataclass(frozen=True, slots=True)
class Repack:
    token: int
    repo: RepoAddress
    keep: frozenset[Oid]
    """What events need, besides the refs and the former states."""


@dataclass(frozen=True, slots=True)
class PurgeWithdrawn:
    """Delete the repositories that have been withdrawn for too long."""


ChoreMessage = CopyObjects | Repack | PurgeWithdrawn
