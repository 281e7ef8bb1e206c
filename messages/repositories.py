"""To the `RepositoryActor` that owns an identifier."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from purgatorio.git.align import Copy, RepoPlan
from purgatorio.git.fetch.contract import FetchOutcome
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repack import Repacked
from purgatorio.git.salvage import Salvaged
from purgatorio.messages.base import Call, JobId, Request
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.store.changes import Measured, Shown

Objects = Mapping[RepoAddress, frozenset[Oid]]


class Surveyed(Struct, frozen=True):
    present: Objects
    not_commits: frozenset[Oid] = frozenset()
    damaged: frozenset[RepoAddress] = frozenset()
    barred: Objects = {}
    """Present, but taken down: no pull request may bring them back by naming them."""
    absent: frozenset[RepoAddress] = frozenset()
    """Not on disk, in whatever place."""


class Survey(Struct, Request[Surveyed], frozen=True):
    """Which of these objects does each repository have, and which are no commits?"""

    identifier: str
    wanted: Mapping[RepoAddress, Sequence[frozenset[Oid]]]
    unvouched: frozenset[Oid]
    """The commits of the pull requests that nobody has pushed."""


class Aligned(Struct, frozen=True):
    lacking: Objects
    shown: tuple[Shown | Measured, ...]
    crowded: tuple[RepoAddress, ...]
    """Repositories with enough packs to be worth repacking."""
    shared: tuple[RepoAddress, ...]
    """Those that got objects from a sibling."""
    damaged: Mapping[RepoAddress, str]
    """Each with what is wrong. They count as lacking everything."""


class Align(Struct, Request[Aligned | tuple[Copy, ...]], frozen=True):
    """Carry out the plans. If the answer is copies, have them made, and ask again with `copied`."""

    identifier: str
    plans: tuple[RepoPlan, ...]
    recovering: bool
    """A kill may have left locks and half-written files."""
    copied: tuple[Quarantine, ...] | None = None


class PublishPush(Struct, Request[None], frozen=True):
    identifier: str
    quarantine: Quarantine
    proposed: frozenset[Oid]
    """The commits that it pushes for pull requests."""


class InstallSalvaged(Struct, Request[None], frozen=True):
    identifier: str
    salvaged: Salvaged


class SwapPacks(Struct, Request[None], frozen=True):
    identifier: str
    repacked: Repacked
    prune: bool


class DiscardCopy(Struct, Request[bool], frozen=True):
    """Delete a withdrawn repository, unless it has anything of its own."""

    identifier: str
    copy: RepoAddress
    original: Pubkey


class Run(Struct, Request[None], frozen=True):
    """The operator's own work on its repositories."""

    identifier: str
    work: Callable[[], None]


class PublishFetch(Struct, frozen=True):
    """From a `FetchWorker`: publish, then pass `FetchFinished` on to purgatory."""

    job_id: JobId
    outcome: FetchOutcome
    received: int
    quarantine: Quarantine


RepositoryRequest = Survey | Align | PublishPush | InstallSalvaged | SwapPacks | DiscardCopy | Run
RepositoryMessage = Call[RepositoryRequest] | PublishFetch
