"""What should be on disk, by the database and the engine's own rules, and how the disk differs."""

import sqlite3
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from enum import StrEnum
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from purgatorio.actors.holding.family import Family
from purgatorio.git.align import Layout
from purgatorio.git.repository import Repository
from purgatorio.git.salvage import fault_in, unreadable
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS, PullRequest
from purgatorio.nostr.nip34.state import is_branch_or_tag
from purgatorio.store.changes import PullRef, Remove
from purgatorio.store.database import StoreError
from purgatorio.store.families import load_family, served_pull_requests
from purgatorio.store.feed import DropReason
from purgatorio.store.inspection import dirty_repositories
from purgatorio.store.overview import identifiers
from purgatorio.store.reads import one_moment
from purgatorio.text import printable

LOOKS = 3
"""A push or a repack can look like a fault for a moment, so one must show this often in a row."""


class Snapshot(Struct, frozen=True):
    layouts: dict[RepoAddress, Layout]
    dirty: frozenset[RepoAddress]
    """Repositories that are being changed, and so need not match."""
    served: set[EventId]
    """The pull requests."""
    unauthorised: list[Event]
    """Served states whose author maintains nothing, and that no repository has inherited."""

    @classmethod
    def take(
        cls,
        database: sqlite3.Connection,
        forged: Container[Event] = (),
        only: Iterable[str] | None = None,
    ) -> Self:
        """Of all identifiers, or `only` of these. `forged` events are left out."""
        try:
            with one_moment(database):
                snapshot = cls({}, dirty_repositories(database), set(), [])
                changing = {repo.identifier for repo in snapshot.dirty}
                for identifier in identifiers(database) if only is None else only:
                    family = Family(identifier, load_family(database, identifier))
                    for subject in [one for one in family.events.values() if one.event in forged]:
                        family.apply(Remove(subject.event.id, DropReason.UNAUTHORISED))
                    served, refs = served_pull_requests(database, identifier)
                    snapshot._add(family, [one for one in served if one.event not in forged], refs)
                    if identifier not in changing:
                        snapshot.unauthorised.extend(_without_authority(family))
        except (ValueError, TypeError) as error:
            raise StoreError(f"a record in the database is damaged: {error}") from None
        return snapshot

    def _add(self, family: Family, served: list[PullRequest], refs: list[PullRef]) -> None:
        self.served.update(request.event.id for request in served)
        pulled: defaultdict[RepoAddress, dict[str, Oid]] = defaultdict(dict)
        for ref in refs:
            pulled[ref.repo][NOSTR_REFS + ref.id] = ref.oid
        for request in served:
            for repo in family.targets(request):
                pulled[repo][NOSTR_REFS + request.event.id] = request.tip
        contributed = {repo: Layout(None) for repo in pulled if repo.contributor}
        for repo, layout in (family.layouts() | contributed).items():
            self.layouts[repo] = replace(layout, pull_refs=pulled[repo], afresh=True)

    def promised(self, repo: RepoAddress) -> frozenset[Oid]:
        """The objects that served events name. Held ones and placeholders promise nothing."""
        layout = self.layouts.get(repo)
        if layout is None or repo in self.dirty:
            return frozenset()
        refs = layout.pull_refs.items()
        pulled = (oid for name, oid in refs if oid and name.removeprefix(NOSTR_REFS) in self.served)
        return frozenset(pulled).union(layout.state.oids if layout.state and layout.served else ())


def _without_authority(family: Family) -> list[Event]:
    shown = {state.event.id for state in family.current_states().values()}
    events = (state.event for state in family.served_states.values())
    return [one for one in events if one.id not in shown and not family.maintained_by(one.pubkey)]


class Check(StrEnum):
    DATABASE = "database"
    EVENT = "event"
    AUTHORITY = "authority"
    REFS = "refs"
    OBJECTS = "objects"
    STRAY = "stray"


class Difference(Struct, frozen=True, order=True):
    """These fields are keys of `verify --json`."""

    subject: str
    check: Check
    problem: str


Finding = tuple[Check, str]


def compare(repository: Repository, layout: Layout, promised: frozenset[Oid]) -> set[Finding]:
    """`promised` holds those of the layout's objects whose absence is a fault."""
    if reason := unreadable(repository):
        return {(Check.OBJECTS, reason)}
    try:
        return set(_compare(repository, layout, promised))
    except FileNotFoundError:
        return {(Check.OBJECTS, "the repository is not on disk")}


def pack_faults(repository: Repository) -> set[Finding]:
    """Read every object. If each pack is sound, every history is whole."""
    faults: dict[str, str | None] = {}
    for _ in range(LOOKS):
        unsure = (name for name in repository.packs() if name not in faults or faults[name])
        faults.update({name: fault_in(repository, name) for name in unsure})
    return {
        (Check.OBJECTS, f"{name} is corrupt or lacks history: {fault}")
        for name in repository.packs()
        if (fault := faults.get(name))
    }


def _compare(repository: Repository, layout: Layout, promised: frozenset[Oid]) -> Iterator[Finding]:
    state, actual = layout.state, repository.refs()
    lacking = layout.oids - repository.present(layout.oids)
    pulled = layout.pull_refs.items()
    signed = {name: oid for name, oid in pulled if oid in promised or oid not in lacking}
    unsettled = set(state.symbolic if state else ())
    if state and not (lacking & state.oids) - promised:
        signed.update(state.refs)
        if state.head and repository.head() != state.head:
            head = printable(repository.head())
            yield Check.REFS, f"HEAD is {head} but is signed as {printable(state.head)}"
    elif state:  # It is still being filled.
        unsettled.update(filter(is_branch_or_tag, actual))
    for name in (actual.keys() | signed.keys()) - unsettled:
        found, wanted = actual.get(name), signed.get(name)
        if wanted in lacking:
            yield Check.OBJECTS, f"{wanted} of {printable(name)} is missing"
        if found != wanted and (found or wanted not in lacking):
            verdict = f"is signed as {wanted}" if wanted else "no current event signs it"
            yield Check.REFS, f"{printable(name)} is {printable(found or 'absent')} but {verdict}"
