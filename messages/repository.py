"""To the `RepositoryActor` that owns an identifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from purgatorio.git.align import Copy, RepoPlan
from purgatorio.git.fetch.contract import FetchOutcome
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import Repacked
from purgatorio.git.salvage import Salvaged
from purgatorio.messages.base import Call, JobId, Request
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.store.changes import Measured, Shown

Objects = Mapping[RepoAddress, frozenset[Oid]]


@dataclass(frozen=True, slots=True)
class Surveyed:
    present: Objects
    not_commits: frozenset[Oid] = frozenset()
    damaged: frozenset[RepoAddress] = frozenset()
    barred: Objects = field(default_factory=dict)
    """Present, but taken down: no pull request may bring them back by naming them."""


@dataclass(frozen=True, slots=True)
class Survey(Request[Surveyed]):
    """Which of these objects does each repository have, and which are no commits?"""

    identifier: str
    wanted: Mapping[RepoAddress, Sequence[frozenset[Oid]]]
    unvouched: frozenset[Oid]
    """The commits of the pull requests that nobody has pushed."""


@dataclass(frozen=True, slots=True)
class Aligned:
    lacking: Objects
    shown: tuple[Shown | Measured, ...]
    crowded: tuple[RepoAddress, ...]
    """Repositories with enough packs to be worth repacking."""
    shared: tuple[RepoAddress, ...]
    """Those that got objects from a sibling."""
    damaged: Mapping[RepoAddress, str]
    """Each with what is wrong. They count as lacking everything."""


@dataclass(frozen=True, slots=True)
class Align(Request[Aligned | tuple[Copy, ...]]):
    """Carry out the plans. If the answer is copies, have them made, and ask again with `copied`."""

    identifier: str
    plans: tuple[RepoPlan, ...]
    recovering: bool
    """A kill may have left locks and half-written files."""
    copied: tuple[Quarantine, ...] | None = None


@dataclass(frozen=True, slots=True)
class PublishPush(Request[None]):
    identifier: str
    quarantine: Quarantine
    proposed: frozenset[Oid]
    """The commits that it pushes for pull requests."""


@dataclass(frozen=True, slots=True)
class InstallSalvaged(Request[None]):
    identifier: str
    salvaged: Salvaged


@dataclass(frozen=True, slots=True)
class SwapPacks(Request[None]):
    identifier: str
    repacked: Repacked
    prune: bool


@dataclass(frozen=True, slots=True)
class Run(Request[None]):
    """The operator's own work on its repositories."""

    identifier: str
    work: Callable[[], None]


@dataclass(frozen=True, slots=True)
class PublishFetch:
    """From a `FetchWorker`: publish, then pass `FetchFinished` on to purgatory."""

    job_id: JobId
    outcome: FetchOutcome
    received: int
    quarantine: Quarantine


RepositoryRequest = Survey | Align | PublishPush | InstallSalvaged | SwapPacks | Run
RepositoryMessage = Call[RepositoryRequest] | PublishFetch
