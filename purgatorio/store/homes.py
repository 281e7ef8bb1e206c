"""Which repository an event belongs to. It counts against that one's quota, and goes with it."""

import sqlite3
from collections.abc import Iterator
from enum import IntEnum

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.bans import Bans

NAMING = "name IN ('a', 'A', 'e', 'E', 'q') AND value IN (?, ?)"
"""The tags that name an event, given its id and its coordinate."""

_ANNOUNCED = f"{kinds.ANNOUNCEMENT}:"


class _Prospect(IntEnum):
    GONE = 0
    SUSPENDED = 1
    IN_VIEW = 2


class Homes:
    """It remembers how each repository stands, so it must not outlast a change of that.

    A repository that `purged` names counts as gone, so that what it shares finds another home.
    """

    def __init__(self, database: sqlite3.Connection, bans: Bans, purged: Bans) -> None:
        self.moved: dict[str, str | None] = {}
        """Homes to go by instead of those in the database, by id. For a trial run."""
        self._execute = database.execute
        self._bans = bans
        self._purged = purged
        self._in_view: set[str] = set()
        self._absent: dict[str, _Prospect] = {}

    def forget_absent(self) -> None:
        """Anybody can name any number of those, and their prospects change with their events."""
        self._absent.clear()

    def is_banned(self, home: str) -> bool:
        if not self._bans or self.is_in_view(home):
            return False
        repo = RepoAddress.from_coordinate(home)
        return repo is not None and repo in self._bans

    def is_in_view(self, home: str) -> bool:
        return self._prospect(home) is _Prospect.IN_VIEW

    def is_purged(self, event: Event, home: str | None) -> bool:
        repo = RepoAddress.from_coordinate(home or "")
        return event in self._purged or (repo is not None and repo in self._purged)

    def of(self, event: Event, current: str | None = None, named_too: bool = True) -> str | None:
        """The first that it descends from and that is in view. It leaves `current` for no less."""
        if event.kind in kinds.NEED_NO_RELATION or (current and self.is_in_view(current)):
            return current
        best = current
        for home in self._candidates(event, current, named_too):
            if self.is_in_view(home):
                return home
            if best is None or self._prospect(home) > self._prospect(best):
                best = home
        return best

    def _candidates(self, event: Event, current: str | None, named_too: bool) -> Iterator[str]:
        """What it quotes, and then what names it, only count for want of anything closer."""
        has_home = bool(current and event.parents)  # Its parent may have been deleted.
        for names in (event.parents, event.references):
            for home in filter(None, map(self._home_called, dict.fromkeys(names))):
                has_home = True
                yield home
            if has_home:
                break
        if event.kind in kinds.SITES:
            own = "SELECT identifier FROM repositories CROSS JOIN in_view USING (identifier, owner)"
            for (identifier,) in self._execute(f"{own} WHERE owner = ?", [event.pubkey]).fetchall():
                yield RepoAddress(event.pubkey, identifier).coordinate
        # Such as a release's asset, which refers to nothing.
        if named_too and not has_home and not (current and event.references):
            naming = f"SELECT home FROM tags CROSS JOIN served USING (seq) WHERE {NAMING}"
            rows = self._execute(f"{naming} AND home NOTNULL LIMIT 1", (event.id, event.coordinate))
            yield from (home for (home,) in rows.fetchall())

    def _home_called(self, name: str) -> str | None:
        if name in self.moved:
            return self.moved[name]
        if name.startswith(_ANNOUNCED) and self._prospect(name) is not _Prospect.GONE:
            return name
        column, value = ("id", bytes.fromhex(name)) if is_hex32(name) else ("coordinate", name)
        found = self._execute(
            "SELECT kind, stage, hidden, home, lower(hex(pubkey)), identifier FROM events"
            f" WHERE {column} = ? AND stage IN ('served', 'held')",
            (value,),
        ).fetchone()
        if found is None:
            return None
        kind, stage, hidden, home, author, identifier = found
        if kind not in kinds.REPOSITORY:
            return str(home) if home else None
        if kind == kinds.STATE:  # Its author may have no announcement.
            shown = "SELECT owner FROM in_view WHERE identifier = ? ORDER BY owner != ? LIMIT 1"
            (author,) = self._execute(shown, (identifier, author)).fetchone() or (author,)
        home = f"{_ANNOUNCED}{author}:{identifier}"
        # The state of an empty repository is served while its announcement is still held.
        is_early = kind == kinds.STATE and not hidden and self._prospect(home) is _Prospect.GONE
        return home if stage == "served" and not is_early else None

    def _prospect(self, home: str) -> _Prospect:
        if home in self._in_view:
            return _Prospect.IN_VIEW
        if home not in self._absent:
            if (prospect := self._prospect_of(home)) is _Prospect.IN_VIEW:
                self._in_view.add(home)
                return prospect
            self._absent[home] = prospect
        return self._absent[home]

    def _prospect_of(self, home: str) -> _Prospect:
        repo = RepoAddress.from_coordinate(home)
        if repo is None or repo in self._purged:
            return _Prospect.GONE
        shown = "SELECT 1 FROM in_view WHERE identifier = ? AND owner = ?"
        if (
            repo not in self._bans
            and self._execute(shown, (repo.identifier, repo.owner)).fetchone()
        ):
            return _Prospect.IN_VIEW
        waiting = (
            "SELECT 1 FROM events WHERE coordinate = ? AND stage = 'served'"
            " AND hidden IN ('banned', 'private')"
        )
        return _Prospect.SUSPENDED if self._execute(waiting, (home,)).fetchone() else _Prospect.GONE
