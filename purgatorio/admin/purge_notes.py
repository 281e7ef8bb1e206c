"""A purge is written down in the data directory for as long as it is unfinished."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from purgatorio.admin.targets import shown
from purgatorio.errors import PurgatorioError
from purgatorio.nostr.event import EventId
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.bans import Bans
from purgatorio.store.changes import UNREACHABLE


@dataclass(frozen=True, slots=True)
class Purge:
    """All that is to go."""

    target: str
    unreachable: bool
    events: frozenset[EventId] = frozenset()
    tips: frozenset[Oid] = frozenset()
    """What those events name, and the branches and tags of what is deleted."""
    deleted: frozenset[RepoAddress] = frozenset()
    repacked: frozenset[RepoAddress] = frozenset()
    patches: frozenset[EventId] = frozenset()
    """They carry what a force-push has dropped, and are for the operator to look at."""

    @property
    def cause(self) -> str:
        """Why its things are kept out."""
        return UNREACHABLE + self.target if self.unreachable else self.target

    @property
    def identifiers(self) -> list[str]:
        return sorted({repo.identifier for repo in self.deleted | self.repacked})

    def repos_under(self, identifier: str) -> list[RepoAddress]:
        return sorted(one for one in self.deleted | self.repacked if one.identifier == identifier)

    def __str__(self) -> str:
        target = shown(self.target)
        return f"what is unreachable in {target}" if self.unreachable else target


def note_of(root: Path, target: str, unreachable: bool) -> Path:
    digest = hashlib.sha256(f"{unreachable} {target}".encode()).hexdigest()
    return root / f"purge-{digest[:16]}.json"


def purge_notes(root: Path) -> list[Path]:
    return sorted(root.glob("purge-*.json"))


def noted(note: Path) -> Purge | None:
    try:
        return msgspec.json.decode(note.read_bytes(), type=Purge)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise PurgatorioError(f"{note} is damaged; delete it, and purge again: {error}") from None


def unfinished_purges(root: Path) -> Iterator[str]:
    for note in purge_notes(root):
        try:
            if work := noted(note):
                yield str(work)
        except PurgatorioError:
            yield note.name


def forget_purges_but(root: Path, bans: Bans) -> None:
    """A purge ends with its ban, or it would destroy what is published afterwards."""
    for note in purge_notes(root):
        with suppress(PurgatorioError):
            if (work := noted(note)) and not (work.unreachable or work.target in bans.targets):
                note.unlink(missing_ok=True)
