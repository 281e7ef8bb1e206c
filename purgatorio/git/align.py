"""Making a repository on disk match what purgatory has decided."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Protocol

from msgspec import Struct

from purgatorio.cancel import Cancel
from purgatorio.git.building import stream_pack
from purgatorio.git.directory import DataDirectory
from purgatorio.git.journal import change_packs
from purgatorio.git.quarantine import Quarantine
from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.state import State, is_branch_or_tag

_MOST_STORED_TWICE = 256 << 10
"""Two repositories that were filled apart have the same history in different packs."""


class Layout(Struct, frozen=True):
    """What a repository should show."""

    state: State | None
    served: bool = False
    pull_refs: Mapping[str, Oid | None] = {}
    """None deletes the ref."""
    afresh: bool = False
    """`pull_refs` has all that there should be. Else the others stay, unread."""

    @property
    def oids(self) -> frozenset[Oid]:
        pulled = frozenset(filter(None, self.pull_refs.values()))
        return pulled | self.state.oids if self.state else pulled


class RepoPlan(Struct, frozen=True):
    repo: RepoAddress
    layout: Layout | None
    """None removes the repository."""
    partners: tuple[RepoAddress, ...] = ()
    """Repositories of its maintainers, whose packs it may share."""
    others: tuple[RepoAddress, ...] = ()
    """Repositories from which it takes no more than the objects that it needs."""


class Lending(Protocol):
    """What a repository may pass on to its siblings."""

    def is_shut(self, repo: RepoAddress, oids: Iterable[str], signed: Iterable[Oid]) -> bool: ...

    def hides_anything(self, repo: RepoAddress) -> bool: ...


class Copy(Struct, frozen=True):
    source: RepoAddress
    target: RepoAddress
    oids: frozenset[Oid]
    guest: bool


def gather(
    data: DataDirectory, plan: RepoPlan, layouts: Mapping[RepoAddress, Layout], lending: Lending
) -> list[Copy]:
    """Share partners' packs with the repository. Return the copies still to be made.

    `layouts` has all the repositories that are being aligned.
    """
    layout = layouts[plan.repo]
    if not (plan.partners or plan.others):
        return []
    repository = data.repository(plan.repo)
    lacking = layout.oids - repository.present(layout.oids)
    copies = []
    for source in (*plan.partners, *plan.others):
        if not lacking:
            break
        sibling = data.repository(source)
        found = sibling.whole_and_present(lacking)
        signed_there = layouts[source].oids if source in layouts else ()
        if found and lending.is_shut(source, found, signed_there):
            found = frozenset(o for o in found if not lending.is_shut(source, [o], signed_there))
        if found:
            lacking -= found
            theirs, ours = sibling.packs(), repository.packs()
            twice = min(sibling.size(theirs - ours), repository.size(ours - theirs))
            may_share = source in plan.partners and twice <= _MOST_STORED_TWICE
            if may_share and not lending.hides_anything(source):
                packs = [sibling.pack_directory / name for name in theirs - ours]
                change_packs(data, plan.repo, packs)
            else:
                signed = layout.state.oids if layout.state else ()
                copies.append(Copy(source, plan.repo, found, guest=found.isdisjoint(signed)))
    return copies


def copy_objects(copy: Copy, quarantine: Quarantine, cancel: Cancel) -> None:
    data = DataDirectory(quarantine.settings.data)
    source = data.repository(copy.source)
    shared = source.present(data.repository(copy.target).refs().values())
    with closing(stream_pack(source, copy.oids, shared, cancel=cancel)) as pack:
        quarantine.receive(pack, cancel)


def apply_layout(repository: Repository, layout: Layout) -> tuple[frozenset[Oid], dict[str, str]]:
    """Set refs and HEAD. Return the objects that were not there to point at, and what is shown.

    Branches and tags move together or not at all.
    """
    lacking = layout.oids - repository.present(layout.oids)
    state = layout.state
    moves = state is None or lacking.isdisjoint(state.oids)
    before = repository.refs() if layout.afresh else repository.branches_and_tags(layout.pull_refs)
    untouched = state.symbolic if state else ()
    after = {
        name: oid
        for name, oid in before.items()
        if is_branch_or_tag(name) and (not moves or name in untouched)
    }
    after.update(
        (name, oid) for name, oid in layout.pull_refs.items() if oid and oid not in lacking
    )
    if state and moves:
        after.update(state.refs)
    names = before.keys() | after.keys()
    changes = {name: after.get(name) for name in names if after.get(name) != before.get(name)}
    old_head = repository.head()
    head = (state.head_after(old_head) if state and moves else None) or old_head
    is_served = layout.served or bool(state and state.refs and moves)
    repository.update(changes, head if head != old_head else None, is_served)
    if head in after:
        after["HEAD"] = head
    return lacking, after
