"""What should be on disk, worked out from the database alone by the engine's own rules."""

import sqlite3
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from actors.purgatory.context import Context
from actors.purgatory.ledger import Ledger
from actors.purgatory.restore import restore
from actors.system import System
from grasp.git.align import Layout
from grasp.git.directory import DataDirectory, DirectoryInUse
from grasp.nip34.address import Oid, RepoAddress
from grasp.nip34.pull_request import NOSTR_REFS
from grasp.nostr.bech32 import decode_npub
from grasp.nostr.event import Event, EventId
from grasp.settings import Settings
from grasp.store.records import load, orphans
from grasp.store.schema import StoreError, reading


@dataclass(frozen=True, slots=True)
class Snapshot:
    layouts: dict[RepoAddress, Layout]
    dirty: frozenset[RepoAddress]
    """Repositories that are being changed, and so need not match."""
    served: frozenset[EventId]
    unauthorised: list[Event]
    """Served states whose author maintains nothing, and was never seen to lose that right."""

    @classmethod
    def take(cls, database: sqlite3.Connection, forged: Container[Event] = ()) -> Self:
        """`forged` events are left out."""
        database.execute("BEGIN")
        try:
            saved, orphaned = load(database), orphans(database)
        except (ValueError, TypeError) as error:
            raise StoreError(f"a record in the database is damaged: {error}") from None
        finally:
            database.execute("ROLLBACK")
        saved = replace(
            saved,
            served=tuple(event for event in saved.served if event not in forged),
            held=tuple(hold for hold in saved.held if hold.event not in forged),
        )
        ledger = Ledger(Settings())
        restore(Context(Settings()), ledger, saved)
        families = ledger.families.values()
        return cls(
            {repo: layout for family in families for repo, layout in family.layouts().items()},
            frozenset(saved.dirty),
            frozenset(event.id for event in saved.served),
            [
                state.event
                for family in families
                for author, state in family.served_states.items()
                if not family.maintained_by(author) and state.event.id not in orphaned
            ],
        )

    def promised(self, repo: RepoAddress) -> frozenset[Oid]:
        """The objects that served events name. Held ones and placeholders promise nothing."""
        layout = self.layouts.get(repo)
        if layout is None or repo in self.dirty:
            return frozenset()
        pulled = (o for name, o in layout.pull_refs if name.removeprefix(NOSTR_REFS) in self.served)
        return frozenset(pulled).union(layout.state.oids if layout.state and layout.served else ())


def finish_interrupted_work(data: DataDirectory) -> None:
    """Do what the next start would do after a kill, unless a process is at work there."""
    with reading(data.database) as database:
        is_dirty = database.execute("SELECT 1 FROM dirty").fetchone() is not None
    if is_dirty or any(data.journal.glob("*")):
        with suppress(DirectoryInUse):
            System(Settings(data=data.root), None, hunting=False).stop()


def repositories_on_disk(data: DataDirectory) -> dict[str, RepoAddress | None]:
    """By path from the root; None where the path is not one that a repository could have."""
    paths = {*data.root.glob("git/*/*.git"), *data.root.glob("git/prs/*/*.git")}
    found: dict[str, RepoAddress | None] = {}
    for path in paths:
        owner, identifier = path.parent.name, path.name.removesuffix(".git")
        contributor = path.parent.parent != data.root / "git"
        try:
            repo = RepoAddress(
                owner if contributor else decode_npub(owner), identifier, contributor
            )
        except ValueError:
            repo = None
        found[str(path.relative_to(data.root))] = repo
    return found
