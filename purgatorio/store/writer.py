"""The one connection that writes."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import assert_never

from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.policy import Origin
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.store import changes
from purgatorio.store.served import Finding, ServedEvents

DAY = 86400
HISTORY_DAYS = 30
DEPARTED_DAYS = 7
MAX_REFUSALS = 20_000
MAX_REVIVABLE = 10_000


class Writer:
    def __init__(self, database: sqlite3.Connection, domain: str | None) -> None:
        self._database = database
        self._served = ServedEvents(database, domain)
        self._domain = domain
        self._departures = 0

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def transaction(self, uptime: float) -> Iterator[None]:
        """All of the block is on disk when it ends, or none of it and it raises."""
        self._database.execute("BEGIN IMMEDIATE")
        try:
            before = self._database.total_changes
            yield
            if self._database.total_changes != before:
                self.save_clock(uptime)
            self._database.execute("COMMIT")
        finally:
            if self._database.in_transaction:
                self._database.execute("ROLLBACK")

    def save_clock(self, uptime: float) -> None:
        self._database.execute(
            "UPDATE server SET uptime = ?, domain = coalesce(?, domain)", (uptime, self._domain)
        )

    def admit(self, event: Event, origin: Origin) -> Finding:
        if origin is Origin.PEER and event.kind in kinds.GIT and self._expired_here(event):
            return Finding.EXPIRED_BEFORE
        return self._served.admit(event)

    def apply(self, change: changes.Change) -> None:
        match change:
            case changes.Hold(event, origin, arrived, expires, dormant):
                self._put("held", event.id, origin, arrived, expires, dormant, event.to_json())
                self._served.delete_where("id = ?", bytes.fromhex(event.id))
                if not dormant:
                    self._delete("departed", id=event.id)
            case changes.Serve(event):
                self._delete("held", id=event.id)
                self._served.insert(event)
            case changes.Remove(event_id):
                self._delete("held", id=event_id)
                self._served.delete_where("id = ?", bytes.fromhex(event_id))
            case changes.Host(repo, None):
                self._delete("repositories", owner=repo.owner, identifier=repo.identifier)
            case changes.Host(repo, hosting, was_served):
                self._put("repositories", repo.owner, repo.identifier, hosting, was_served)
            case changes.Pin(repo, event_id, oid, arrived, expires):
                self._put("pins", *_columns(repo).values(), event_id, oid, arrived, expires)
            case changes.Unpin(repo, event_id):
                self._delete("pins", **_columns(repo), id=event_id)
            case changes.Mark(repo, True):
                self._put("dirty", *_columns(repo).values())
            case changes.Mark(repo):
                self._delete("dirty", **_columns(repo))
            case changes.Incomplete(repo, True):
                self._put("incomplete", repo.owner, repo.identifier)
            case changes.Incomplete(repo):
                self._delete("incomplete", owner=repo.owner, identifier=repo.identifier)
            case changes.Superseded(repo, state, at):
                row = (repo.owner, repo.identifier, state.id, state.pubkey, at, state.to_json())
                self._put("history", *row)
            case changes.Orphaned(event_id):
                self._put("orphans", bytes.fromhex(event_id))
            case changes.Departure():
                self._record(change)
            case changes.Attempt(identifier, url, result, detail, at):
                self._put("attempts", identifier, url, result, detail, at)
            case changes.ForgetAttempts(identifier):
                self._delete("attempts", identifier=identifier)
            case changes.SavedThrottle(domain, starts, paused_until):
                self._put("throttles", domain, json.dumps(starts), paused_until)
            case changes.ForgetThrottles():
                self._database.execute("DELETE FROM throttles")
            case changes.Tidy(at):
                self._tidy(at)
            case _:
                assert_never(change)

    def _expired_here(self, event: Event) -> bool:
        found = self._database.execute(
            "SELECT 1 FROM departed WHERE id = ? AND expired", (event.id,)
        )
        return found.fetchone() is not None

    def _record(self, gone: changes.Departure) -> None:
        # A refusal never overwrites an expiry: anyone can send a forgery under a known id.
        better = "SELECT 1 FROM departed WHERE id = ? AND (expired OR (identifier NOTNULL) > ?)"
        is_named = gone.identifier is not None
        if not gone.expired and self._database.execute(better, (gone.id, is_named)).fetchone():
            return
        body = gone.event.to_json() if gone.event else None
        about = (gone.kind, gone.author, gone.identifier, gone.origin)
        self._put("departed", gone.id, gone.expired, *about, gone.reason, gone.at, body)
        self._departures += 1
        if self._departures % 1000 == 0:
            self._trim_departed()

    def _trim_departed(self) -> None:
        beyond = "SELECT rowid FROM departed WHERE expired = ? ORDER BY at DESC LIMIT -1 OFFSET ?"
        execute = self._database.execute
        execute(f"DELETE FROM departed WHERE rowid IN ({beyond})", (False, MAX_REFUSALS))
        execute(
            f"UPDATE departed SET json = NULL WHERE json NOTNULL AND rowid IN ({beyond})",
            (True, MAX_REVIVABLE),
        )

    def _tidy(self, at: float) -> None:
        execute = self._database.execute
        execute("DELETE FROM history WHERE at < ?", (at - HISTORY_DAYS * DAY,))
        execute("DELETE FROM departed WHERE at < ?", (at - DEPARTED_DAYS * DAY,))
        execute("DELETE FROM attempts WHERE at < ?", (at - DEPARTED_DAYS * DAY,))
        execute("DELETE FROM orphans WHERE id NOT IN (SELECT id FROM events)")
        self._trim_departed()
        self._served.delete_where("expiration <= ?", at, spare_git=True)

    def _put(self, table: str, *row: object) -> None:
        self._database.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def _delete(self, table: str, **key: object) -> None:
        condition = " AND ".join(f"{column} = :{column}" for column in key)
        self._database.execute(f"DELETE FROM {table} WHERE {condition}", key)


def _columns(repo: RepoAddress) -> dict[str, object]:
    return {"owner": repo.owner, "identifier": repo.identifier, "contributor": repo.contributor}
