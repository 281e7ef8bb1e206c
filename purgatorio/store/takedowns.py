"""The one way out of view, and back.

A deletion, a ban, a withdrawal, a purge and an expiry only say which events they concern. Queries
miss those at once. Each is then judged by one rule, from what the database says now, a
batch at a time. So their order does not matter, and a kill loses nothing.

Whether an announcement or a state is withdrawn depends on who maintains what, which its family
decides. A family also has to follow when a git event is hidden or may return, since refs move.
"""

import sqlite3
from contextlib import closing
from functools import cached_property

import msgspec

from purgatorio.git.directory import DataDirectory
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.bans import Bans, key_target
from purgatorio.nostr.nip34.state import State
from purgatorio.settings import Settings
from purgatorio.store import events
from purgatorio.store.bans import condition_for, load_bans
from purgatorio.store.changes import Hidden, InView, SetBans, Withdraw
from purgatorio.store.connection import WriteConnection
from purgatorio.store.erasures import Erasures
from purgatorio.store.events import Stage, is_in_family, is_live
from purgatorio.store.families import belongings_of
from purgatorio.store.feed import DropReason
from purgatorio.store.feed_writer import FeedWriter
from purgatorio.store.homes import NAMING, Homes
from purgatorio.store.reads import select

AT_ONCE = 128
"""So many events are judged in the write that concerns them. The rest take further writes."""
PER_BATCH = 500
"""A push makes several writes, and each may have to wait for one batch."""

_BATCH_BYTES = 4 << 20
_NO_PURGE = Bans()


class Takedowns:
    """Works inside the caller's transaction."""

    def __init__(self, database: WriteConnection, settings: Settings, feed: FeedWriter) -> None:
        self.erasures = Erasures(database, settings, self.take_out)
        self.unsettled: set[str] = set()
        """Identifiers under which the writes so far have left something to take note of."""
        self.first_turn: int | None = None
        """Where the events start that the current write has left to be judged."""
        self._database = database
        self._execute = database.execute
        self._feed = feed
        self._data = DataDirectory(settings.data)
        self._homes: dict[str | None, Homes] = {}

    @cached_property
    def bans(self) -> Bans:
        return load_bans(self._database)

    def homes(self, purge: str | None = None) -> Homes:
        if purge not in self._homes:
            purged = Bans([purge]) if purge else _NO_PURGE
            self._homes[purge] = Homes(self._database, self.bans, purged)
        return self._homes[purge]

    def forget(self) -> None:
        """Look up again what is banned, and how the repositories stand."""
        self._homes.clear()
        vars(self).pop("bans", None)

    def end_transaction(self) -> None:
        for homes in self._homes.values():
            homes.forget_absent()

    def take_out(
        self,
        condition: str,
        *values: object,
        is_leaving: bool = False,
        is_over: bool = False,
        purge: str | None = None,
    ) -> None:
        """Have these events judged.

        `is_leaving` keeps them from queries meanwhile. `is_over` erases them, and `purge` those
        that it covers.
        """
        count = self._execute(
            f"INSERT INTO unjudged SELECT NULL, seq, ?, ?, ? FROM events WHERE {condition}"
            " ORDER BY +seq ON CONFLICT DO UPDATE"
            " SET is_leaving = is_leaving OR excluded.is_leaving,"
            " is_over = excluded.is_over, purge = ifnull(excluded.purge, purge)",
            (is_leaving, is_over, purge, *values),
        ).rowcount
        if count and self.first_turn is None:
            (last,) = self._execute("SELECT max(turn) FROM unjudged").fetchone()
            self.first_turn = last - count + 1

    def set_bans(self, change: SetBans) -> None:
        for ban in change.lifted:
            key = (ban.target, ban.source)
            self._execute("DELETE FROM bans WHERE target = ? AND source = ?", key)
        for ban in change.added:
            row = (ban.target, ban.reason, ban.at, ban.source)
            self._execute("REPLACE INTO bans VALUES (?, ?, ?, ?)", row)
        self.forget()
        if free := {ban.target for ban in change.lifted} - self.bans.targets:
            listed = msgspec.json.encode(free).decode()
            for undo in (
                "DELETE FROM purged WHERE target",
                "DELETE FROM taken_objects WHERE why",
                "UPDATE unjudged SET purge = NULL WHERE purge",
            ):
                self._execute(f"{undo} IN (SELECT value FROM json_each(?))", (listed,))
        for bans, is_leaving in ((change.lifted, False), (change.added, True)):
            for ban in bans:
                condition, values = condition_for(ban.target)
                self.take_out(condition, *values, is_leaving=is_leaving)
        ended = self._execute(
            "UPDATE pull_refs SET expires = 0 WHERE expires IS NOT NULL AND EXISTS ("
            " SELECT 1 FROM bans WHERE target = id OR contributor AND target = ':' || owner"
            ") RETURNING identifier"
        )
        self.unsettled.update(identifier for (identifier,) in ended)

    def set_in_view(self, change: InView) -> None:
        names, home = (change.repo.owner, change.repo.identifier), change.repo.coordinate
        if change.is_in_view:
            self._execute("REPLACE INTO in_view VALUES (?, ?)", names)
            self.reconsider_naming(home, None)
        else:
            self._execute("DELETE FROM in_view WHERE owner = ? AND identifier = ?", names)
        self._homes.clear()
        self.take_out("home = ?", home, is_leaving=not change.is_in_view)

    def reconsider_naming(self, event_id: str, coordinate: str | None) -> None:
        """What refers to an event may find a home through it."""
        naming = f"seq IN (SELECT seq FROM tags WHERE {NAMING})"
        adrift = f"(home IS NULL OR hidden NOTNULL) AND kind NOT IN {tuple(kinds.NEED_NO_RELATION)}"
        self.take_out(f"{naming} AND {adrift}", event_id, coordinate)

    def work(self, first_turn: int, most: int) -> bool:
        """Judge a batch. Return whether any events are left, of whatever turn."""
        room = _BATCH_BYTES
        while most > 0 and room > 0 and (batch := self._next(first_turn, most, room)):
            for row in batch:
                if row["coordinate"]:  # Judging another version may have changed it since.
                    self.judge(row["seq"], row["is_over"], row["purge"])
                elif row["id"]:  # Else it has been erased since it was queued.
                    self._judge(row, row["is_over"], row["purge"])
                room -= row["bytes"] or 0
            most -= len(batch)
        return self._execute("SELECT 1 FROM unjudged").fetchone() is not None

    def _next(self, first_turn: int, most: int, room: int) -> list[sqlite3.Row]:
        """Take them off the queue, and return their rows."""
        batch: list[sqlite3.Row] = []
        waiting = (
            "SELECT *, (SELECT json FROM bodies WHERE seq = unjudged.seq) AS json"
            " FROM unjudged LEFT JOIN events USING (seq) WHERE turn >= :first"
            " ORDER BY turn LIMIT :most"
        )
        with closing(select(self._database, waiting, first=first_turn, most=most)) as rows:
            while room > 0 and (row := next(rows, None)):
                batch.append(row)
                room -= row["bytes"] or 0
        if batch:
            turns = (first_turn, batch[-1]["turn"])
            self._execute("DELETE FROM unjudged WHERE turn BETWEEN ? AND ?", turns)
        return batch

    def judge(self, seq: int, is_over: bool = False, purge: str | None = None) -> None:
        row = select(self._database, "SELECT * FROM stored WHERE seq = :seq", seq=seq).fetchone()
        if row:
            self._judge(row, is_over, purge)

    def _judge(self, row: sqlite3.Row, is_over: bool, purge: str | None) -> None:
        event, homes = events.event_in(row), self.homes(purge)
        home = homes.of(event, row["home"])
        if home != row["home"]:
            events.update(self._database, row["seq"], home=home)
            self.reconsider_naming(event.id, event.coordinate)
        if purge and homes.is_purged(event, home):
            self._execute("INSERT OR IGNORE INTO purged VALUES (?, ?)", (row["id"], purge))
            self.remove(row, event, DropReason.BANNED)
        elif is_over and (not is_in_family(row) or self.is_purged(event)):
            self.remove(row, event, DropReason.EXPIRED)
        elif (why := self.why_hidden(event, home, row["hidden"])) is Hidden.DELETED:
            self.remove(row, event, DropReason.DELETED)
        elif why:
            self.hide(row, event, why)
        elif row["hidden"] and not is_in_family(row):  # Else it is judged when its family lets go.
            self._let_return(row, event)

    def why_hidden(self, event: Event, home: str | None, so_far: str | None) -> Hidden | None:
        """The one rule."""
        homes = self.homes()
        if so_far == Hidden.DELETED or self.erasures.cover(event):
            return Hidden.DELETED
        if event in self.bans or (home and homes.is_banned(home)):
            return Hidden.BANNED
        if event.kind in kinds.REPOSITORY:
            return Hidden(so_far) if so_far in (Hidden.WITHDRAWN, Hidden.PRIVATE) else None
        return Hidden.WITHDRAWN if home and not homes.is_in_view(home) else None

    def is_purged(self, event: Event) -> bool:
        found = self._execute("SELECT 1 FROM purged WHERE id = ?", (bytes.fromhex(event.id),))
        return found.fetchone() is not None

    def hide(self, row: sqlite3.Row, event: Event, why: Hidden) -> None:
        if row["hidden"] == why:
            return
        self.tell_of_leaving(row, event, DropReason(why))
        since = row["since"]
        if is_live(row):
            since = self._feed.wall if why is Hidden.WITHDRAWN else None
        if why is not Hidden.WITHDRAWN:
            self.shut_objects(row, event, why)
        if row["stage"] == Stage.HELD and event.kind in kinds.PULL_REQUESTS:
            # Another repository that it names may come into view, and finds it by its tags.
            events.index_tags(self._database, event, row["seq"])
        is_leaving_family = is_in_family(row)
        events.set_hidden(self._database, row["seq"], why, since, is_leaving_family)
        if is_leaving_family:
            self.unsettled.add(row["identifier"])
            if row["hidden"] is None and why is not Hidden.DELETED:
                self._keep_belongings(row["seq"], event)

    def withdraw(self, change: Withdraw) -> None:
        """Its family has let go of it. All its versions belong to `home` now, for a purge."""
        own = "SELECT * FROM stored WHERE id = :id"
        for row in select(self._database, own, id=bytes.fromhex(change.id)).fetchall():
            event, home, seq = events.event_in(row), change.home.coordinate, row["seq"]
            is_banned = self.homes().is_banned(home)
            self.tell_of_leaving(
                row, event, DropReason.BANNED if is_banned else DropReason.WITHDRAWN
            )
            if change.kept:
                events.update(self._database, seq, belongings=msgspec.json.encode(change.kept))
            self.shut_objects(row, event, Hidden.DELETED)  # A copy may be announced again.
            why = Hidden.DELETED if row["hidden"] == Hidden.DELETED else change.why
            events.set_hidden(self._database, seq, why, self._feed.wall)
            self._execute("DELETE FROM stays WHERE seq = ?", (seq,))
            versions = "coordinate = ? AND (seq = ? OR stage IN ('replaced', 'expired'))"
            self._execute(
                f"UPDATE events SET home = ? WHERE {versions}", (home, event.coordinate, seq)
            )
            self.judge(seq)

    def remove(self, row: sqlite3.Row, event: Event, reason: DropReason) -> None:
        """Erase it, as soon as its family has let go."""
        if is_in_family(row):
            self.hide(row, event, Hidden.DELETED)
            return
        self.tell_of_leaving(row, event, reason)
        if reason is not DropReason.EXPIRED:
            self.shut_objects(row, event, Hidden.DELETED)
        self.erase(row, event)

    def erase(self, row: sqlite3.Row, event: Event) -> None:
        events.erase(self._database, event, row["seq"])
        if event.kind != kinds.STATE:
            return
        # An act aimed at one key never destroys what was on another owner's branch or tag.
        targets = self.bans.targets
        if key_target(event.pubkey) in targets and targets.isdisjoint(event.names) and event.sig:
            kept = (State.parse(event).stand_in().event.to_json(), row["id"])
            self._execute("UPDATE history SET stand_in = ? WHERE id = ? AND owner != author", kept)
            self._execute("DELETE FROM history WHERE id = ? AND owner = author", (row["id"],))
        else:
            self._execute("DELETE FROM history WHERE id = ?", (row["id"],))

    def replace_older(self, event: Event) -> None:
        """The release of its successor is all that the feed says of a replaced event."""
        if event.coordinate is None:
            return
        older = self._execute(
            "UPDATE events SET stage = 'replaced', since = ?, unsettled = FALSE"
            f" WHERE coordinate = ? AND id != ? AND stage = 'served' AND {events.IN_FAMILY}"
            " RETURNING seq, hidden",
            (self._feed.wall, event.coordinate, bytes.fromhex(event.id)),
        )
        for seq, hidden in older.fetchall():
            if hidden:
                self.judge(seq)

    def is_outranked(self, event: Event) -> bool:
        """By a version that is served, or that would return with its repository."""
        if event.coordinate is None:
            return False
        newer = self._execute(
            "SELECT 1 FROM events WHERE coordinate = ? AND stage = 'served'"
            " AND hidden IS NOT 'banned' AND (-created_at, id) < (?, ?)",
            (event.coordinate, -event.created_at, bytes.fromhex(event.id)),
        )
        return newer.fetchone() is not None

    def _let_return(self, row: sqlite3.Row, event: Event) -> None:
        seq, wall = row["seq"], self._feed.wall
        if not is_live(row):
            events.set_hidden(self._database, seq, None, row["since"])
        elif not event.sig:
            return  # Nobody could read it. `verify` lists it.
        elif event.expiration is not None and event.expiration <= wall:
            self.erase(row, event)
        elif self.is_outranked(event):
            columns = {"hidden": None, "since": wall, "unsettled": False}
            events.update(self._database, seq, stage=Stage.REPLACED, **columns)
        elif row["identifier"] is not None:
            events.set_hidden(self._database, seq, Hidden.RETURNING, unsettled=True)
            self.unsettled.add(row["identifier"])
        else:
            self.replace_older(event)
            events.set_hidden(self._database, seq, None)
            self._feed.released(event, None)

    def tell_of_leaving(self, row: sqlite3.Row, event: Event, reason: DropReason) -> None:
        """The holding of a dormant announcement has ended before."""
        awake = "SELECT 1 FROM stays WHERE seq = ? AND NOT dormant"
        if row["hidden"] is None and (
            row["stage"] == "served"
            or (row["stage"] == "held" and self._execute(awake, (row["seq"],)).fetchone())
        ):
            self._feed.dropped(event, reason)

    def shut_objects(self, row: sqlite3.Row, event: Event, why: Hidden) -> None:
        if row["identifier"] is None or row["stage"] not in ("served", "replaced") or not event.sig:
            return
        if event.kind == kinds.STATE:
            oids = State.parse(event).oids
        else:
            oids = frozenset(event.values("c")[:1] if event.kind in kinds.PULL_REQUESTS else ())
        refs = self._execute("SELECT identifier FROM pull_refs WHERE id = ?", (event.id,))
        identifiers = {row["identifier"], *(identifier for (identifier,) in refs)}
        rows = ((identifier, oid, why) for identifier in identifiers for oid in oids)
        self._database.executemany("INSERT OR IGNORE INTO taken_objects VALUES (?, ?, ?)", rows)

    def _keep_belongings(self, seq: int, event: Event) -> None:
        kept = belongings_of(self._database, event)
        events.update(self._database, seq, belongings=msgspec.json.encode(kept))
        for place in filter(None, (kept.host, *kept.refs)):
            if (repository := self._data.repository(place.repo)).exists():
                repository.mark_served()  # So that it is put aside, and not deleted.
