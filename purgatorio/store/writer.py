"""The one connection that writes."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import assert_never

from purgatorio.git.directory import DataDirectory
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.policy import Origin, Policy, ProfileTerms
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.settings import Settings
from purgatorio.store import changes
from purgatorio.store.feed import DropReason
from purgatorio.store.feed_writer import FeedWriter
from purgatorio.store.hiding import Hiding
from purgatorio.store.purging import destroy, forget_history
from purgatorio.store.reads import select
from purgatorio.store.records import DAY, DEPARTED_DAYS, HISTORY_DAYS, is_served
from purgatorio.store.served import Finding, ServedEvents, columns_of, reason_for

MAX_REFUSALS = 20_000
MAX_REVIVABLE = 10_000
MAX_ATTEMPTS = 2048
"""Per identifier; more than one hunt has sources."""


class Writer:
    def __init__(self, database: sqlite3.Connection, settings: Settings) -> None:
        self.database = database
        self.feed = FeedWriter(database)
        self._served = ServedEvents(database, settings, self.feed)
        self._hiding = Hiding(database, self._served, DataDirectory(settings.data))
        self._settings = settings
        self._departures = 0

    @contextmanager
    def transaction(self, uptime: float, wall: float) -> Iterator[None]:
        """All of the block is on disk when it ends, or none of it and it raises."""
        self.feed.wall, self.feed.appended = wall, []
        self.database.execute("BEGIN IMMEDIATE")
        try:
            before = self.database.total_changes
            yield
            if self.database.total_changes != before:
                self.save_clock(uptime)
            self.database.execute("COMMIT")
        except BaseException:
            self._hiding.forget()
            raise
        finally:
            if self.database.in_transaction:
                self.database.execute("ROLLBACK")

    def follow_ignore_deletions(self, wall: float) -> None:
        """Before anything is loaded: git events are only marked, as if a kill had come between."""
        if (ignore := self._settings.ignore_deletions) is not None:
            ((uptime,),) = self.database.execute("SELECT uptime FROM server")
            with self.transaction(uptime, wall):
                self._served.erasures.ignore(ignore, wall)

    def save_clock(self, uptime: float) -> None:
        self.database.execute(
            "UPDATE server SET uptime = ?, domain = coalesce(?, domain)",
            (uptime, self._settings.domain),
        )

    def admit(
        self, event: Event, origin: Origin, terms: ProfileTerms
    ) -> tuple[Finding, frozenset[str]]:
        """Also return the identifiers under which it has deleted something."""
        self._served.unsettled.clear()
        if self._hiding.refuses(event):
            if event.kind not in kinds.ERASERS:
                return Finding.BANNED, frozenset()
            # Its author can still take things back.
            self._served.erasures.carry_out(event, terms.wall)
            return Finding.STORED, frozenset(self._served.unsettled)
        if event.kind in kinds.GIT and self._hiding.is_orphaned(event):
            return Finding.BANNED, frozenset()
        if origin is Origin.PEER and event.kind in kinds.GIT and self._expired_here(event):
            return Finding.EXPIRED_BEFORE, frozenset()
        return self._served.admit(event, origin, terms), frozenset(self._served.unsettled)

    def write(self, batch: Iterable[changes.Change]) -> frozenset[str]:
        """Return the identifiers under which something has fallen due in consequence."""
        self._served.unsettled.clear()
        touched: set[EventId] = set()
        for change in batch:
            self.apply(change)
            match change:
                case changes.PullRef(id=event_id) | changes.Remove(event_id):
                    touched.add(event_id)
                case changes.Hold(PullRequest(event)):
                    touched.add(event.id)
        return frozenset(self._served.unsettled.union(*map(self._unsettle, touched)))

    def apply(self, change: changes.Change) -> None:
        match change:
            case changes.Hold():
                self._hold(change)
            case changes.Serve(subject, waited):
                self._delete("held", id=bytes.fromhex(subject.event.id))
                self._served.insert(subject.event, waited)
                self._hiding.catch_up(subject.event)
                self._served.erasures.catch_up(subject.event)
            case changes.Remove(event_id, reason):
                self._end_holding(event_id, reason)
                self._served.delete_where(reason, "id = ?", bytes.fromhex(event_id))
            case changes.Host(repo, None):
                self._delete("repositories", **_named(repo))
            case changes.Host(repo, hosting, was_served, keeps_refs, since, sources):
                flags = {"was_served": was_served, "keeps_refs": keeps_refs, "since": since}
                urls = None if sources is None else " ".join(map(str, sources))
                self._put("repositories", **_named(repo), hosting=hosting, **flags, sources=urls)
            case changes.PullRef(repo, event_id, oid, arrived, expires):
                times = {"arrived": arrived, "expires": expires}
                self._put("pull_refs", **_address(repo), id=event_id, oid=oid, **times)
            case changes.DropPullRef(repo, event_id):
                self._delete("pull_refs", **_address(repo), id=event_id)
            case changes.Mark(repo, dirty):
                (self._put if dirty else self._delete)("dirty", **_address(repo))
            case changes.Shown():
                self.feed.refs(change)
            case changes.Incomplete(repo, incomplete):
                (self._put if incomplete else self._delete)("incomplete", **_named(repo))
            case changes.Superseded(repo, state, at):
                about = {"id": state.id, "author": state.pubkey, "json": state.to_json()}
                self._put("history", **_named(repo), **about, at=at)
            case changes.Orphaned(event_id):
                self._put("orphans", id=bytes.fromhex(event_id))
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
            case changes.TurnedPrivate(announcement):
                self._served.erasures.turned_private(announcement)
            case changes.SetBans():
                self._hiding.set_bans(change, self.feed.wall)
            case changes.Destroy():
                destroy(self.database, change)
            case changes.ForgetHistory():
                forget_history(self.database, change)
            case _:
                assert_never(change)

    def _hold(self, hold: changes.Hold) -> None:
        event, subject = hold.event, hold.subject
        named = subject.repositories if isinstance(subject, PullRequest) else ()
        others = [repo.identifier for repo in named if repo.identifier != subject.identifier]
        stay = {
            "origin": hold.origin,
            "arrived": hold.arrived,
            "expires": hold.expires,
            "dormant": hold.dormant,
            "found": json.dumps(sorted(hold.found)),
        }
        row = columns_of(event) | stay
        row |= {"also_named": json.dumps(others) if others else None, "json": event.to_json()}
        if hold.dormant:
            self._end_holding(event.id, DropReason.EXPIRED)
        # Updated in place, since the row's number keeps the order of arrival within an instant.
        updates = ", ".join(f"{column} = :{column}" for column in stay)
        self.database.execute(
            f"INSERT {_into('held', row)} ON CONFLICT DO UPDATE SET {updates}", row
        )
        if is_served(self.database, event.id):  # An announcement whose last state was deleted.
            self._served.delete_where(DropReason.DELETED, "id = ?", row["id"])
            self.feed.keep_replaced(event)
        self._hiding.catch_up(event)
        self._served.erasures.catch_up(event)
        if not hold.dormant:
            self._delete("departed", id=event.id)

    def _end_holding(self, event_id: EventId, reason: DropReason) -> None:
        """That of a dormant announcement has ended before."""
        taken = "DELETE FROM held WHERE id = :id RETURNING *"
        for row in list(select(self.database, taken, id=bytes.fromhex(event_id))):
            if not row["dormant"]:
                reason = reason_for(row["expiration"], reason)
                self.feed.dropped(Event.from_json(row["json"]), reason)

    def _unsettle(self, event_id: EventId) -> list[str]:
        """A pull ref must be a placeholder exactly while its pull request is unknown.

        The two may be in different families, which change at their own pace.
        """
        known = f"SELECT 1 FROM {{}} WHERE id = :raw AND kind IN {tuple(kinds.PULL_REQUESTS)}"
        rows = select(
            self.database,
            "UPDATE pull_refs SET unsettled = NOT unsettled WHERE id = :id AND unsettled != ("
            f" (expires IS NULL) != EXISTS ({known.format('held')} UNION {known.format('events')})"
            ") RETURNING identifier",
            id=event_id,
            raw=bytes.fromhex(event_id),
        )
        return [row["identifier"] for row in rows]

    def _note_attempt(self, on_conflict: str, attempt: changes.Attempt) -> None:
        row = asdict(attempt)
        self.database.execute(f"INSERT OR {on_conflict} {_into('attempts', row)}", row)
        self.database.execute(
            "DELETE FROM attempts WHERE rowid IN (SELECT rowid FROM attempts"
            " WHERE identifier = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            (attempt.identifier, MAX_ATTEMPTS),
        )

    def _expired_here(self, event: Event) -> bool:
        found = self.database.execute(
            "SELECT 1 FROM departed WHERE id = ? AND expired", (event.id,)
        )
        return found.fetchone() is not None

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
            json=gone.event.to_json() if gone.event else None,
        )
        self._departures += 1
        if self._departures % 1000 == 0:
            self._trim_departed()

    def _trim_departed(self) -> None:
        beyond = "SELECT rowid FROM departed WHERE expired = ? ORDER BY at DESC LIMIT -1 OFFSET ?"
        execute = self.database.execute
        execute(f"DELETE FROM departed WHERE rowid IN ({beyond})", (False, MAX_REFUSALS))
        execute(
            f"UPDATE departed SET json = NULL WHERE json NOTNULL AND rowid IN ({beyond})",
            (True, MAX_REVIVABLE),
        )

    def _tidy(self, at: float) -> None:
        execute = self.database.execute
        spared = "EXISTS (SELECT 1 FROM hidden WHERE identifier = history.identifier)"
        execute(f"DELETE FROM history WHERE at < ? AND NOT {spared}", (at - HISTORY_DAYS * DAY,))
        execute("DELETE FROM departed WHERE at < ?", (at - DEPARTED_DAYS * DAY,))
        execute("DELETE FROM attempts WHERE at < ?", (at - DEPARTED_DAYS * DAY,))
        execute("DELETE FROM orphans WHERE id NOT IN (SELECT id FROM events)")
        self._trim_departed()
        self._served.erasures.tidy(at)
        self._served.profiles.tidy(Policy(self._settings).profile_terms(at))
        self._served.delete_where(DropReason.EXPIRED, "expiration <= ? AND +identifier IS NULL", at)
        self.feed.forget_before(at - self._settings.feed_days * DAY)

    def _put(self, table: str, **row: object) -> None:
        self.database.execute(f"REPLACE {_into(table, row)}", row)

    def _delete(self, table: str, **key: object) -> None:
        condition = " AND ".join(f"{column} = :{column}" for column in key)
        self.database.execute(f"DELETE FROM {table} WHERE {condition}", key)


def _into(table: str, columns: Collection[str]) -> str:
    return f"INTO {table} ({', '.join(columns)}) VALUES (:{', :'.join(columns)})"


def _named(repo: RepoAddress) -> dict[str, object]:
    return {"owner": repo.owner, "identifier": repo.identifier}


def _address(repo: RepoAddress) -> dict[str, object]:
    return _named(repo) | {"contributor": repo.contributor}
