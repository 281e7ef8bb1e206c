"""Carrying out bans. Events move to a table that no query reads, so every door is shut at once."""

import json
import sqlite3
from dataclasses import replace
from functools import cached_property

import msgspec

from purgatorio.git.directory import DataDirectory
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.bans import Bans
from purgatorio.nostr.nip34.git_event import admission_stage, parse_git_event
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.pull_request import repositories_named
from purgatorio.store.bans import Belongings, is_hidden, load_bans
from purgatorio.store.changes import SetBans
from purgatorio.store.families import host_of, refs_of_request
from purgatorio.store.feed import DropReason
from purgatorio.store.reach import condition_for, reach_of
from purgatorio.store.served import ServedEvents, columns_of


class Hiding:
    """Works inside the caller's transaction. Git events are left for purgatory to move."""

    def __init__(
        self, database: sqlite3.Connection, served: ServedEvents, data: DataDirectory
    ) -> None:
        self._database = database
        self._execute = database.execute
        self._served = served
        self._data = data

    @cached_property
    def bans(self) -> Bans:
        return load_bans(self._database)

    def forget(self) -> None:
        """The bans are to be read again."""
        vars(self).pop("bans", None)

    def refuses(self, event: Event) -> bool:
        return bool(self.bans) and (event in self.bans or is_hidden(self._database, event.id))

    def is_orphaned(self, event: Event) -> bool:
        """Whether it is a state or pull request for banned repositories alone."""
        if not self.bans or event.kind == kinds.ANNOUNCEMENT:
            return False
        repos = list(repositories_named(event))
        if event.kind == kinds.STATE:
            identifier = event.value("d") or ""
            owners = "SELECT owner FROM repositories WHERE identifier = ?"
            keys = [key for (key,) in self._execute(owners, (identifier,))] or [event.pubkey]
            repos = [RepoAddress(key, identifier) for key in keys]
        return bool(repos) and all(repo in self.bans for repo in repos)

    def set_bans(self, change: SetBans, wall: float) -> None:
        for ban in change.lifted:
            key = (ban.target, ban.source)
            self._execute("DELETE FROM bans WHERE target = ? AND source = ?", key)
        for ban in change.added:
            row = (ban.target, ban.reason, ban.at, ban.source)
            self._execute("REPLACE INTO bans VALUES (?, ?, ?, ?)", row)
            self._forget_replaced(ban.target)
        self._execute("DELETE FROM purged WHERE target NOT IN (SELECT target FROM bans)")
        self.forget()
        reach = reach_of(self._database, self.bans)
        rows = self._execute("SELECT lower(hex(id)), is_returning FROM hidden").fetchall()
        hidden = {event_id for event_id, is_returning in rows if not is_returning}
        for event_id, (event, _) in reach.items():
            if event_id not in hidden:
                self._hide(event)
        self._database.executemany(
            "UPDATE hidden SET under = ?1 WHERE id = ?2 AND under IS NOT ?1",
            ((under, *_key(event)) for event, under in reach.values()),
        )
        free = (self._load(event_id) for event_id, _ in rows if event_id not in reach)
        for event in sorted(free, key=lambda one: (admission_stage(one), one.created_at)):
            self._let_return(event, wall)
        self._end_placeholders()

    def catch_up(self, event: Event) -> None:
        """For a git event that was just written: it has returned, or a ban has overtaken it."""
        self._execute("DELETE FROM hidden WHERE id = ? AND is_returning", _key(event))
        if self.refuses(event):
            self._hide(event)

    def _hide(self, event: Event) -> None:
        subject, kept = parse_git_event(event), Belongings()
        if subject:
            held = self._execute("SELECT origin FROM held WHERE id = ?", _key(event)).fetchone()
            refs = tuple(refs_of_request(self._database, event.id))
            kept = Belongings(Origin(held[0]) if held else None, None, refs)
        if isinstance(subject, Announcement):
            kept = replace(kept, host=host_of(self._database, subject.address))
        for place in filter(None, (kept.host, *kept.refs)):
            if (repository := self._data.repository(place.repo)).exists():
                repository.mark_served()  # So that it is put aside, and not deleted.
        oids = sorted(subject.oids) if subject and not isinstance(subject, Announcement) else []
        self._execute(
            "INSERT INTO hidden VALUES (:id, :pubkey, :kind, :created_at, :coordinate, :identifier,"
            " NULL, FALSE, :oids, :kept, :json) ON CONFLICT DO UPDATE SET is_returning = FALSE",
            columns_of(event)
            | {
                "oids": json.dumps(oids),
                "kept": msgspec.json.encode(kept),
                "json": event.to_json(),
            },
        )
        self._served.take_out(DropReason.BANNED, "id = ?", *_key(event))
        self._forget_replaced(event.coordinate)
        if (
            isinstance(subject, Announcement)
            and subject.is_private
            and event.id in self.bans.targets
        ):
            self._served.erasures.turned_private(event)

    def _let_return(self, event: Event, wall: float) -> None:
        has_expired = event.expiration is not None and event.expiration <= wall
        is_current = not (has_expired or self._served.is_outranked(event))
        if is_current and event.kind in kinds.GIT:
            self._execute("UPDATE hidden SET is_returning = TRUE WHERE id = ?", _key(event))
            return
        ((under,),) = self._execute("DELETE FROM hidden WHERE id = ? RETURNING under", _key(event))
        if is_current:
            self._served.insert(event, home=under)

    def _load(self, event_id: str) -> Event:
        row = self._execute("SELECT json FROM hidden WHERE id = ?", (bytes.fromhex(event_id),))
        return Event.from_json(row.fetchone()[0])

    def _forget_replaced(self, target: str | None) -> None:
        """The feed would go on showing older versions."""
        if target:
            condition, values = condition_for(target)
            self._execute(f"DELETE FROM replaced WHERE {condition}", values)

    def _end_placeholders(self) -> None:
        ended = self._execute(
            "UPDATE pull_refs SET expires = 0 WHERE expires IS NOT NULL AND EXISTS ("
            " SELECT 1 FROM bans WHERE target = id OR contributor AND target = ':' || owner"
            ") RETURNING identifier"
        )
        self._served.unsettled.update(identifier for (identifier,) in ended)


def _key(event: Event) -> tuple[bytes]:
    return (bytes.fromhex(event.id),)
