"""What should be on disk, worked out from the database alone by the engine's own rules."""

import sqlite3
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from purgatorio.actors.purgatory.context import Context
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.actors.purgatory.restore import restore
from purgatorio.git.align import Layout
from purgatorio.git.directory import DataDirectory, identifier_at
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import Event, EventId
from purgatorio.settings import Settings
from purgatorio.store.reads import one_moment
from purgatorio.store.records import load, orphans
from purgatorio.store.schema import StoreError

HOSTED, WITHDRAWN = "git", "withdrawn"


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
        try:
            with one_moment(database):
                saved, orphaned = load(database), orphans(database)
        except (ValueError, TypeError) as error:
            raise StoreError(f"a record in the database is damaged: {error}") from None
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


def repositories_in(data: DataDirectory, *homes: str) -> dict[Path, RepoAddress | None]:
    """What lies in these directories; None where the path is not one that a repository has."""
    found: dict[Path, RepoAddress | None] = {}
    for home in homes:
        for path in data.root.glob(f"{home}/*/*.git"):
            try:
                found[path] = RepoAddress(decode_npub(path.parent.name), identifier_at(path))
            except ValueError:
                found[path] = None
    if HOSTED in homes:
        found |= {data.repository(repo).path: repo for repo in data.contributor_repos()}
    return found
