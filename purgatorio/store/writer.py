"""The one connection that writes."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from functools import partial
from typing import assert_never

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.policy import Origin, Policy, ProfileTerms
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.settings import DAY, Settings
from purgatorio.store import changes, events, purging
from purgatorio.store.bans import spared_identifiers
from purgatorio.store.changes import Aftermath, Hidden
from purgatorio.store.connection import WriteConnection
from purgatorio.store.events import IN_FAMILY, Stage
from purgatorio.store.feed import DropReason
from purgatorio.store.feed_writer import FeedWriter
from purgatorio.store.lookups import stored_among
from purgatorio.store.reads import select
from purgatorio.store.screening import Finding, Screening
from purgatorio.store.takedowns import AT_ONCE, PER_BATCH, Takedowns

DEPARTED_DAYS = 7
FEED_DAYS = 30
MAX_REFUSALS = 20_000
MAX_REVIVABLE = 10_000
MAX_ATTEMPTS = 2048
"""Per identifier; more than one hunt has sources."""
_MOST_ABSENT = 4096
_FORGET_DEPARTURES = "DELETE FROM departed WHERE id IN (VALUES {})"


class Writer:
    def __init__(self, database: WriteConnection, settings: Settings) -> None:
        self.database = database
        self.feed = FeedWriter(database)
        self._takedowns = Takedowns(database, settings, self.feed)
        self.erasures = self._takedowns.erasures
        self._screening = Screening(database, settings, self.feed, self._takedowns)
        self._settings = settings
        self._departures = 0
        self._just_replaced: dict[str | None, Event] = {}
        """By coordinate, in this write. Only if a successor is held must the feed say so."""

    @contextmanager
    def transaction(self, uptime: float, wall: float) -> Iterator[None]:
        """All of the block is on disk when it ends, or none of it and it raises."""
        self.feed.wall, self.feed.appended = wall, []
        self.database.execute("BEGIN IMMEDIATE")
        try:
            before = self.database.total_changes
            yield
            self.database.flush()
            if self.database.total_changes != before:
                self.save_clock(uptime)
            self.database.execute("COMMIT")
        except BaseException:
            self.database.rollback()
            self._takedowns.forget()
            self.erasures.forget()
            raise
        finally:
            self._takedowns.end_transaction()

    def save_clock(self, uptime: float) -> None:
        self.database.execute(
            "UPDATE server SET uptime = ?, domain = coalesce(?, domain)",
            (uptime, self._settings.domain),
        )

    def expect(self, submitted: Iterable[Event]) -> None:
        """Look up at once which of these are new. It must come first in its transaction."""
        if len(self.database.absent) > _MOST_ABSENT:  # Those that were refused stay behind.
            self.database.absent.clear()
        ids = {event.id for event in submitted}
        self.database.absent |= ids - stored_among(self.database, ids)

    def admit(self, event: Event, origin: Origin, terms: ProfileTerms) -> tuple[Finding, Aftermath]:
        self._begin()
        return self._screening.admit(event, origin, terms), self._finish()

    def write(self, batch: Iterable[changes.Change]) -> Aftermath:
        self._begin()
        touched: set[EventId] = set()
        for change in batch:
            self.apply(change)
            match change:
                case changes.PullRef(id=event_id) | changes.Remove(event_id):
                    touched.add(event_id)
                case changes.Hold(PullRequest(event)):
                    touched.add(event.id)
                case changes.JudgeMore():
                    return self._finish(PER_BATCH)
        self._takedowns.unsettled.update(*map(self._unsettle, touched))
        return self._finish()

    def _begin(self) -> None:
        self._just_replaced.clear()
        self._takedowns.unsettled.clear()
        self._takedowns.first_turn = None

    def _finish(self, most: int = AT_ONCE) -> Aftermath:
        takedowns = self._takedowns
        first = takedowns.first_turn
        has_backlog = first is not None and takedowns.work(first, most)
        return Aftermath(frozenset(takedowns.unsettled), has_backlog)

    def apply(self, change: changes.Change) -> None:
        match change:
            case changes.Hold():
                self._hold(change)
            case changes.Serve(subject, waited):
                self._serve(subject.event, waited)
            case changes.Remove(event_id, reason):
                self._remove(event_id, reason)
            case changes.Withdraw():
                self._takedowns.withdraw(change)
            case changes.InView():
                self._takedowns.set_in_view(change)
            case changes.Stance(repo, declines, until, keys, followed):
                private = {"private_until": until, "private_with": _joined(keys)}
                self._put(
                    "stances", **_named(repo), declines=declines, followed=followed, **private
                )
            case changes.Host(repo, None):
                self._delete("repositories", **_named(repo))
            case changes.Host():
                self._host(change)
            case changes.PullRef(repo, event_id, oid, arrived, expires):
                times = {"arrived": arrived, "expires": expires}
                self._put("pull_refs", **_address(repo), id=event_id, oid=oid, **times)
            case changes.DropPullRef(repo, event_id):
                self._delete("pull_refs", **_address(repo), id=event_id)
            case changes.Mark(repo, dirty):
                (self._put if dirty else self._delete)("dirty", **_address(repo))
            case changes.Shown():
                self.feed.refs(change)
            case changes.Measured():
                self._measure(change)
            case changes.Incomplete(repo, incomplete):
                (self._put if incomplete else self._delete)("incomplete", **_named(repo))
            case changes.Superseded(repo, state, at):
                about = {"id": bytes.fromhex(state.id), "author": state.pubkey, "at": at}
                stand_in = None if events.find_row(self.database, state.id) else state.to_json()
                self._put("history", **_named(repo), **about, stand_in=stand_in)
            case changes.ForgetHistory(repo):
                self._delete("history", **_named(repo))
            case changes.Departure():
                self._record(change)
            case changes.Attempt():
                self._note_attempt("REPLACE", change)
            case changes.Untried(attempt):
                self._note_attempt("IGNORE", attempt)
            case changes.ForgetAttempts(identifier):
                self._delete("attempts", identifier=identifier)
            case changes.SavedThrottle(domain, starts, until):
                self._put("throttles", domain=domain, starts=json.dumps(starts), paused_until=until)
            case changes.ForgetThrottles():
                self.database.execute("DELETE FROM throttles")
            case changes.Tidy(at):
                self._tidy(at)
            case changes.JudgeMore():
                self._takedowns.first_turn = 0
            case changes.NoteMembers(keys):
                for key in keys:
                    self.database.execute("INSERT OR IGNORE INTO members VALUES (?)", (key,))
            case changes.SetBans():
                self._takedowns.set_bans(change)
            case changes.Destroy():
                purging.destroy(self.database, self._takedowns, change)
            case changes.ForgetStates():
                purging.forget_states(self.database, self._takedowns, change)
            case changes.KeepOut(target, identifier, commits):
                for oid in commits:
                    self._put("taken_objects", identifier=identifier, oid=oid, why=target)
            case _:
                assert_never(change)

    def _hold(self, hold: changes.Hold) -> None:
        event, subject = hold.event, hold.subject
        row = events.find_row(self.database, event.id)
        if row and row["hidden"] is None:
            if row["stage"] == Stage.SERVED:  # An announcement whose last state was deleted.
                self.feed.dropped(event, DropReason.DELETED)
            elif hold.dormant:
                self._takedowns.tell_of_leaving(row, event, DropReason.EXPIRED)
        seq = self._enter(event, row, Stage.HELD)
        named = subject.repositories if isinstance(subject, PullRequest) else ()
        others = [repo.identifier for repo in named if repo.identifier != subject.identifier]
        self._put(
            "stays",
            seq=seq,
            origin=hold.origin,
            arrived=hold.arrived,
            expires=hold.expires,
            dormant=hold.dormant,
            weight=events.weight_of(event),
            also_named=json.dumps(others) if others else None,
            found=json.dumps(sorted(hold.found)),
        )
        self._catch_up(event, row, seq)
        if older := self._just_replaced.pop(event.coordinate, None):
            self.feed.dropped(older, DropReason.SUPERSEDED)
        if not hold.dormant:
            self.database.defer("departed", _FORGET_DEPARTURES, (event.id,))

    def _serve(self, event: Event, waited: float | None) -> None:
        row = events.find_row(self.database, event.id)
        was_served = row is not None and row["stage"] == Stage.SERVED and not row["hidden"]
        self._just_replaced.pop(event.coordinate, None)
        self._takedowns.replace_older(event)
        seq = self._enter(event, row, Stage.SERVED)
        if row:
            self._delete("stays", seq=seq)
        events.index_tags(self.database, event, seq)
        if not self._catch_up(event, row, seq):
            self._tell_of_the_replaced(event)
        elif not was_served:
            self.feed.released(event, waited)
        if row and event.kind in kinds.PULL_REQUESTS:  # Its comments may have waited for it.
            self._takedowns.reconsider_naming(event.id, None)

    def _tell_of_the_replaced(self, successor: Event) -> None:
        """A takedown has overtaken it, so no release will say that the older version has gone."""
        older = (
            "SELECT * FROM stored WHERE coordinate = :coordinate AND stage = 'replaced'"
            " AND since = :now AND hidden IS NULL"
        )
        rows = select(self.database, older, coordinate=successor.coordinate, now=self.feed.wall)
        for row in rows.fetchall():
            self.feed.dropped(events.event_in(row), DropReason.SUPERSEDED)

    def _enter(self, event: Event, row: sqlite3.Row | None, stage: Stage) -> int:
        """Its family has the event, whether or not the store has since taken it out of view."""
        if row is None:
            return events.add(self.database, event, stage, self._takedowns.homes().of(event))
        seq: int = row["seq"]
        if not events.is_in_family(row):
            fresh = {"hidden": None, "unsettled": False, "since": None, "belongings": None}
            events.update(self.database, seq, stage=stage, **fresh)
            if event.kind in kinds.REPOSITORY:
                at_home = "UPDATE events SET home = NULL WHERE coordinate = ? AND hidden IS NULL"
                self.database.execute(at_home, (event.coordinate,))
        elif row["stage"] != stage:
            events.update(self.database, seq, stage=stage)
        return seq

    def _catch_up(self, event: Event, before: sqlite3.Row | None, seq: int) -> bool:
        """A deletion or a ban may have overtaken a git event. Return whether it is in view."""
        if before and before["hidden"] and events.is_in_family(before):
            return False
        takedowns = self._takedowns
        home = takedowns.homes().of(event)
        if home and not before:  # Its comments may have been imported first.
            takedowns.reconsider_naming(event.id, None)
        may_move = before is not None and home != before["home"]
        if may_move or takedowns.why_hidden(event, home, None):
            takedowns.judge(seq)
            shown = "SELECT 1 FROM events WHERE seq = ? AND hidden IS NULL"
            return self.database.execute(shown, (seq,)).fetchone() is not None
        return True

    def _remove(self, event_id: EventId, reason: DropReason) -> None:
        """Its family has let go of it."""
        own = "SELECT * FROM stored WHERE id = :id AND stage IN ('served', 'held')"
        row = select(self.database, own, id=bytes.fromhex(event_id)).fetchone()
        if row is None:
            return
        event, seq, wall = events.event_in(row), row["seq"], self.feed.wall
        is_replaced = reason is DropReason.SUPERSEDED
        if not (is_replaced and row["stage"] == Stage.SERVED):
            self._takedowns.tell_of_leaving(row, event, reason)
        elif row["hidden"] is None and event.coordinate:
            self._just_replaced[event.coordinate] = event
        self._delete("stays", seq=seq)
        has_lapsed = event.expiration is not None and event.expiration <= wall + 1
        if row["hidden"] in (Hidden.WITHDRAWN, Hidden.PRIVATE, Hidden.RETURNING) and is_replaced:
            fresh = {"hidden": None, "unsettled": False, "since": wall}
            events.update(self.database, seq, stage=Stage.REPLACED, **fresh)
        elif row["hidden"] and events.is_in_family(row):
            events.update(self.database, seq, unsettled=False)
            self._takedowns.judge(seq)
        elif row["hidden"]:
            return
        elif has_lapsed or not (is_replaced or row["stage"] == Stage.HELD):
            self._takedowns.shut_objects(row, event, Hidden.DELETED)
            self._takedowns.erase(row, event)
        elif reason is DropReason.EXPIRED:
            events.update(self.database, seq, stage=Stage.EXPIRED, since=wall)
        elif self._was_served(row):
            events.update(self.database, seq, stage=Stage.REPLACED, since=wall)
        else:
            self._takedowns.erase(row, event)

    def _was_served(self, row: sqlite3.Row) -> bool:
        named = (
            "SELECT 1 FROM history WHERE id = ?1 UNION ALL SELECT 1 FROM feed"
            " WHERE id = ?1 AND kind IN (1618, 1619, 30617, 30618) AND type = 'released'"
        )
        return row["stage"] == Stage.SERVED or any(self.database.execute(named, (row["id"],)))

    def _host(self, host: changes.Host) -> None:
        self._put(
            "repositories",
            **_named(host.repo),
            hosting=host.hosting,
            was_served=host.was_served,
            since=host.since,
            sources=_joined(host.sources),
            original=host.original,
            inherited=host.inherited.event.to_json() if host.inherited else None,
        )

    def _measure(self, size: changes.Measured) -> None:
        """What it has taken is counted afresh once a day has passed."""
        self.database.execute(
            "INSERT INTO sizes VALUES (:owner, :identifier, :own, :guests, :own, :now)"
            " ON CONFLICT DO UPDATE SET own = :own, guests = :guests,"
            f" taken = max(0, :own - own + iif(at > :now - {DAY}, taken, 0)),"
            f" at = iif(at > :now - {DAY}, at, :now)",
            _named(size.repo) | {"own": size.own, "guests": size.guests, "now": self.feed.wall},
        )

    def _unsettle(self, event_id: EventId) -> list[str]:
        """A pull ref must be a placeholder exactly while its pull request is unknown.

        The two may be in different families, which change at their own pace.
        """
        known = f"SELECT 1 FROM events WHERE id = :raw AND kind IN {tuple(kinds.PULL_REQUESTS)}"
        rows = select(
            self.database,
            "UPDATE pull_refs SET unsettled = NOT unsettled WHERE id = :id AND unsettled != ("
            f" (expires IS NULL) != EXISTS ({known} AND {IN_FAMILY})"
            ") RETURNING identifier",
            id=event_id,
            raw=bytes.fromhex(event_id),
        )
        return [row["identifier"] for row in rows]

    def _note_attempt(self, on_conflict: str, attempt: changes.Attempt) -> None:
        statement = f"INSERT OR {on_conflict} INTO attempts VALUES (?, ?, ?, ?, ?)"
        self.database.execute(statement, astuple(attempt))
        self.database.execute(
            "DELETE FROM attempts WHERE rowid IN (SELECT rowid FROM attempts"
            " WHERE identifier = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            (attempt.identifier, MAX_ATTEMPTS),
        )

    def _record(self, gone: changes.Departure) -> None:
        # A refusal never overwrites an expiry: anyone can send a forgery under a known id.
        better = "SELECT 1 FROM departed WHERE id = ? AND (expired OR (identifier NOTNULL) > ?)"
        is_named = gone.identifier is not None
        if not gone.expired and self.database.execute(better, (gone.id, is_named)).fetchone():
            return
        self._put(
            "departed",
            id=gone.id,
            expired=gone.expired,
            kind=gone.kind,
            author=gone.author,
            identifier=gone.identifier,
            origin=gone.origin,
            reason=gone.reason,
            at=gone.at,
        )
        self._departures += 1
        if self._departures % 1000 == 0:
            self._trim_departed()

    def _trim_departed(self) -> None:
        self.database.execute(
            "DELETE FROM departed WHERE rowid IN (SELECT rowid FROM departed"
            " WHERE expired = FALSE ORDER BY at DESC LIMIT -1 OFFSET ?)",
            (MAX_REFUSALS,),
        )
        surplus = (
            "seq IN (SELECT seq FROM events WHERE stage = 'expired' AND since IS NOT NULL"
            " ORDER BY since DESC LIMIT -1 OFFSET ?)"
        )
        self._takedowns.take_out(surplus, MAX_REVIVABLE, is_over=True)

    def _tidy(self, at: float) -> None:
        execute, settings = self.database.execute, self._settings
        expire = partial(self._takedowns.take_out, is_over=True)
        spared = json.dumps(list(spared_identifiers(self.database)))
        is_spared = "IN (SELECT value FROM json_each(?))"
        oldest = at - settings.history_days * DAY
        # A banned state's entry is what keeps the team's commits if its author is purged later.
        execute(
            "DELETE FROM history WHERE at < ?"
            f" AND (identifier NOT {is_spared} OR EXISTS (SELECT 1 FROM in_view"
            "  WHERE (identifier, owner) = (history.identifier, history.owner)))"
            " AND NOT EXISTS (SELECT 1 FROM events"
            "  WHERE id = history.id AND stage = 'served' AND hidden = 'banned')",
            (oldest, spared),
        )
        for table in ("departed", "attempts"):
            execute(f"DELETE FROM {table} WHERE at < ?", (at - DEPARTED_DAYS * DAY,))
        execute("DELETE FROM usage WHERE events = 0")
        self._trim_departed()
        self.erasures.tidy(at)
        self._screening.profiles.tidy(Policy(settings).profile_terms(at))
        feed_days = settings.feed_days or FEED_DAYS
        self.feed.forget_before(at - feed_days * DAY)

        unnamed = "NOT EXISTS (SELECT 1 FROM history WHERE id = events.id)"
        for stage, days in ((Stage.REPLACED, feed_days), (Stage.EXPIRED, DEPARTED_DAYS)):
            expire(f"stage = ? AND since < ? AND {unnamed}", stage, at - days * DAY)
        withdrawn = "stage IN ('served', 'held') AND since < ? AND hidden = 'withdrawn'"
        oldest = at - settings.withdrawn_days * DAY
        # A former maintainer's state keeps its commits, in case the key is taken back.
        kept = f"kind = {kinds.STATE} AND identifier IN (SELECT identifier FROM repositories)"
        expire(f"{withdrawn} AND NOT ({kept} OR substr(home, 72) {is_spared})", oldest, spared)
        expire("expiration <= ?", at)
        execute(
            "DELETE FROM sizes WHERE (at < ? OR own + guests = 0)"
            " AND (identifier, owner) NOT IN (SELECT identifier, owner FROM repositories)",
            (oldest,),
        )

    def _put(self, table: str, **row: object) -> None:
        statement = f"REPLACE INTO {table} ({', '.join(row)}) VALUES {{}}"
        self.database.defer(table, statement, tuple(row.values()))

    def _delete(self, table: str, **key: object) -> None:
        condition = " AND ".join(f"{column} = :{column}" for column in key)
        self.database.execute(f"DELETE FROM {table} WHERE {condition}", key)


def _joined(words: Iterable[object] | None) -> str | None:
    return None if words is None else " ".join(map(str, words))


def _named(repo: RepoAddress) -> dict[str, object]:
    return {"owner": repo.owner, "identifier": repo.identifier}


def _address(repo: RepoAddress) -> dict[str, object]:
    return _named(repo) | {"contributor": repo.contributor}
