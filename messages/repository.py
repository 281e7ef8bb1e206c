"""To the `RepositoryActor` that owns an identifier. A token is answered with `Done`."""

from dataclasses import dataclass

from purgatorio.fetch.contract import FetchOutcome
from purgatorio.git.align import Plan
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import Repacked
from purgatorio.git.salvage import Salvaged
from purgatorio.nip34.address import Oid, RepoAddress

Holdings = tuple[tuple[RepoAddress, frozenset[Oid]], ...]


@dataclass(frozen=True, slots=True)
class Survey:
    """Which of these objects does each repository have?"""

    identifier: str
    token: int
    wanted: Holdings


@dataclass(frozen=True, slots=True)
class Align:
    """Carry out the plans. Purgatory sends an identifier's next only after the answer."""

    identifier: str
    token: int
    plans: tuple[Plan, ...]
    recovering: bool = False
    """A kill may have left locks and half-written files."""


@dataclass(frozen=True, slots=True)
class Copied:
    """The objects that an `Align` was waiting for."""

    identifier: str
    align: Align
    quarantines: tuple[Quarantine, ...]


@dataclass(frozen=True, slots=True)
class PublishPush:
    identifier: str
    token: int
    quarantine: Quarantine


@dataclass(frozen=True, slots=True)
class PublishFetch:
    """Publish, then pass `FetchFinished` on to purgatory."""

    identifier: str
    job_id: int
    outcome: FetchOutcome
    received: int
    quarantine: Quarantine


@dataclass(frozen=True, slots=True)
class InstallSalvaged:
    identifier: str
    token: int
    salvaged: Salvaged


@dataclass(frozen=True, slots=True)
class SwapPacks:
    identifier: str
    token: int
    repacked: Repacked
    prune: bool


RepositoryMessage = (
    Survey | Align | Copied | PublishPush | PublishFetch | InstallSalvaged | SwapPacks
)
