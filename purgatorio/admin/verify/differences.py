"""How one repository on disk differs from what was signed. It only reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from purgatorio.git.align import Layout
from purgatorio.git.repository import Repository
from purgatorio.git.salvage import fault_in, unreadable
from purgatorio.nostr.nip34.address import Oid
from purgatorio.nostr.nip34.state import is_branch_or_tag
from purgatorio.text import printable

LOOKS = 3
"""What a push or a repack makes look wrong is not wrong in the same way this often in a row."""


class Check(StrEnum):
    DATABASE = "database"
    EVENT = "event"
    AUTHORITY = "authority"
    REFS = "refs"
    OBJECTS = "objects"
    STRAY = "stray"


@dataclass(frozen=True, slots=True, order=True)
class Difference:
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
        unsure = (name for name in repository.packs() if faults.get(name, "unread"))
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
