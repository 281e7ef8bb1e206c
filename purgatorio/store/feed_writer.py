"""Appends to the change feed, inside the transaction that makes the change."""

import json

from purgatorio.nostr.event import Event
from purgatorio.store.changes import Shown
from purgatorio.store.connection import WriteConnection
from purgatorio.store.feed import Dropped, DropReason, Entry, RefChange, RefsChanged, Released

FIRST_HEAD = "refs/heads/main"
"""What a repository's HEAD is taken to be until the feed says otherwise."""

_INTO_FEED = "INSERT OR FAIL INTO feed (seq, at, type"
_RELEASED = _INTO_FEED + ", id, kind, waited) VALUES {}"
_DROPPED = _INTO_FEED + ", id, reason, pubkey, kind, created_at) VALUES {}"
_REFS = _INTO_FEED + ", repo, updates) VALUES {}"


class FeedWriter:
    def __init__(self, database: WriteConnection) -> None:
        self.wall = 0.0
        self.appended: list[Entry] = []
        """In this transaction."""
        self._database = database

    def released(self, event: Event, waited: float | None) -> None:
        about = (bytes.fromhex(event.id), event.kind, waited)
        seq = self._append(_RELEASED, "released", *about)
        self.appended.append(Released(event, waited, seq))

    def dropped(self, event: Event, reason: DropReason) -> None:
        about = (bytes.fromhex(event.id), reason, event.pubkey, event.kind, event.created_at)
        seq = self._append(_DROPPED, "dropped", *about)
        self.appended.append(Dropped(event, reason, seq))

    def refs(self, shown: Shown) -> None:
        """Compared with what was told, not with what was on disk: a kill may have come between."""
        repo, database = shown.repo.url_path, self._database
        told = "SELECT name, value FROM told_refs WHERE repo = ?1"
        if shown.looked_up is None:
            rows = database.execute(told, (repo,))
        else:
            rows = database.execute(
                f"{told} AND name < 'refs/nostr/' UNION ALL {told} AND name >= 'refs/nostr0'"
                f" UNION ALL {told} AND name IN (SELECT value FROM json_each(?2))",
                (repo, json.dumps(shown.looked_up)),
            )
        old = {"HEAD": FIRST_HEAD, **dict(rows)}
        new = {"HEAD": old["HEAD"], **shown.refs}
        names = sorted({name for name, _ in old.items() ^ new.items()})
        if updates := [(name, old.get(name), new.get(name)) for name in names]:
            gone = [(repo, name) for name in names if name not in new]
            database.executemany("DELETE FROM told_refs WHERE repo = ? AND name = ?", gone)
            set_to = [(repo, name, new[name]) for name in names if name in new]
            database.defer("told_refs", "REPLACE INTO told_refs VALUES {}", *set_to)
            seq = self._append(_REFS, "refs", repo, json.dumps(updates))
            changes = tuple(RefChange(*update) for update in updates)
            self.appended.append(RefsChanged(shown.repo, changes, seq))

    def forget_before(self, at: float) -> None:
        """Only from the front, so that a clock that has jumped leaves no hole."""
        first_kept = "SELECT seq FROM feed WHERE at >= ? ORDER BY seq LIMIT 1"
        self._database.execute(f"DELETE FROM feed WHERE seq < ifnull(({first_kept}), 9e99)", (at,))

    def _append(self, statement: str, *values: object) -> int:
        seq = self._database.next_seq("feed")
        self._database.defer("feed", statement, (seq, self.wall, *values))
        return seq
