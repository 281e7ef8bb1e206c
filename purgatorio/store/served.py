"""The served events, and the rules that depend on them: duplicates, relations and quotas."""

import sqlite3
from enum import Enum, auto
from functools import partial

from purgatorio.git.quotas import room_left
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.nostr.nip34.policy import Origin, ProfileTerms
from purgatorio.settings import Settings
from purgatorio.store.erasures import Erasures
from purgatorio.store.feed import DropReason
from purgatorio.store.feed_writer import FeedWriter
from purgatorio.store.profiles import MAX_STRANGER_BYTES, Profiles
from purgatorio.store.usage import discussed, home_of

ERASED = 0
"""The expiration of a git event that is deleted or banned, but whose refs may still be there."""

_NO_PROFILE = f"+kind NOT IN {tuple(kinds.PROFILES)}"


class Finding(Enum):
    """What the store says of a submitted event."""

    STORED = auto()
    DUPLICATE = auto()
    OUTRANKED = auto()
    DELETED = auto()
    UNRELATED = auto()
    STRANGER = auto()
    """A profile by an unknown key, where those are not kept."""
    LARGE_FOR_A_STRANGER = auto()
    EXPIRED_BEFORE = auto()
    BANNED = auto()
    OVER_REPO_QUOTA = auto()
    OVER_OWNER_QUOTA = auto()
    FOR_PURGATORY = auto()
    """A git event with nothing against it here."""


class ServedEvents:
    """Works inside the caller's transaction."""

    def __init__(self, database: sqlite3.Connection, settings: Settings, feed: FeedWriter) -> None:
        self._database = database
        self._feed = feed
        self._execute = database.execute
        self._execute_many = database.executemany
        self._settings = settings
        expire = partial(self.delete_where, DropReason.EXPIRED)
        self.profiles = Profiles(database, expire)
        delete = partial(self.take_out, DropReason.DELETED)
        self.erasures = Erasures(database, settings, delete, expire)
        self.unsettled: set[str] = set()
        """Identifiers under which the writes so far have left something to take note of."""

    def admit(self, event: Event, origin: Origin, terms: ProfileTerms) -> Finding:
        """Store an ordinary event if it may be. Git events are only screened."""
        if self.erasures.block(event):
            return Finding.DELETED
        if self._has(event.id) or self.erasures.is_unmatched(event):
            return Finding.DUPLICATE
        if event.kind not in kinds.GIT and self.is_outranked(event):
            return Finding.OUTRANKED
        if event.kind in kinds.GIT and self._any("held WHERE id = ?", bytes.fromhex(event.id)):
            return Finding.FOR_PURGATORY
        if origin is Origin.IMPORT and event.kind not in kinds.GIT:
            return self._quota_passed(event) or self._store(event, terms.wall)
        if event.kind in kinds.PROFILES:
            return self._admit_profile(event, origin, terms)
        is_ours = event.pubkey == terms.operator and event.kind not in kinds.GIT
        if not (is_ours or event.kind in kinds.NEED_NO_RELATION or self._is_related(event)):
            return Finding.UNRELATED
        if self._is_closed_to(origin) and not (is_ours or self._is_allowed(event)):
            return Finding.UNRELATED
        if finding := self._quota_passed(event):
            return finding
        return Finding.FOR_PURGATORY if event.kind in kinds.GIT else self._store(event, terms.wall)

    def _store(self, event: Event, wall: float) -> Finding:
        if not kinds.is_ephemeral(event.kind):
            self.insert(event)
        self.erasures.carry_out(event, wall)
        return Finding.STORED

    def _is_closed_to(self, origin: Origin) -> bool:
        return bool(self._settings.allow_repos) and origin in (Origin.CLIENT, Origin.PEER)

    def _is_allowed(self, event: Event) -> bool:
        """Under an allow list, being related to just anything is not enough."""
        if event.kind in kinds.ERASERS:
            key = bytes.fromhex(event.pubkey)
            return any(
                self._any(f"{t} WHERE pubkey = ?", key) for t in ("events", "held", "hidden")
            )
        is_asset = event.kind == kinds.ASSET
        return event.kind in kinds.REPOSITORY or bool(home_of(self._database, event, is_asset))

    def _quota_passed(self, event: Event) -> Finding | None:
        settings = self._settings
        if not (settings.max_repo_bytes or settings.max_owner_bytes):
            return None
        if repo := RepoAddress.from_coordinate(home_of(self._database, event) or ""):
            rooms = room_left(settings, repo, True, discussed(self._database, repo))
            for number, (room, _) in enumerate(rooms):
                if room < len(event.to_json()):
                    is_first = number == 0 and settings.max_repo_bytes
                    return Finding.OVER_REPO_QUOTA if is_first else Finding.OVER_OWNER_QUOTA
        return None

    def insert(self, event: Event, waited: float | None = None, home: str | None = None) -> None:
        home, json = home or home_of(self._database, event), event.to_json()
        if coordinate := event.coordinate:
            self.delete_where(DropReason.SUPERSEDED, "coordinate = ?", coordinate)
        inserted = self._execute(
            "INSERT OR IGNORE INTO events VALUES (NULL, :id, :pubkey, :kind, :created_at,"
            " :coordinate, :expiration, :identifier, :json)",
            {**columns_of(event), "json": json},
        )
        if inserted.rowcount:
            rows = tag_rows(event, inserted.lastrowid)
            self._execute_many("INSERT INTO tags VALUES (?, ?, ?, ?)", rows)
            if home:
                self._execute(
                    "INSERT INTO homes VALUES (?, ?, ?)", (inserted.lastrowid, home, len(json))
                )
            self._feed.released(event, waited)

    def delete_where(self, reason: DropReason, condition: str, *values: object) -> None:
        """The release of its successor is all that the feed says of a superseded event."""
        for (seq,) in self._execute(f"SELECT seq FROM events WHERE {condition}", values).fetchall():
            taken = "DELETE FROM events WHERE seq = ? RETURNING json, expiration"
            ((json, expiration),) = self._execute(taken, (seq,))
            event = Event.from_json(json)
            self._execute_many(
                "DELETE FROM tags WHERE (name, value, created_at, seq) = (?, ?, ?, ?)",
                tag_rows(event, seq),
            )
            if expiration == ERASED or reason is not DropReason.SUPERSEDED:
                self._feed.dropped(event, reason_for(expiration, reason))
            else:
                self._feed.keep_replaced(event)

    def _admit_profile(self, event: Event, origin: Origin, terms: ProfileTerms) -> Finding:
        if event.pubkey == terms.operator or self.profiles.is_known(event.pubkey, terms.listed):
            self.profiles.forget_stranger(event.pubkey)
        elif self._is_closed_to(origin):
            return Finding.STRANGER
        elif self._is_related(event) or (event.kind == kinds.SERVER_LIST and terms.any_server_list):
            pass
        elif not terms.strangers:
            return Finding.STRANGER
        elif origin is not Origin.CLIENT:
            return Finding.UNRELATED
        elif len(event.to_json()) > MAX_STRANGER_BYTES:
            return Finding.LARGE_FOR_A_STRANGER
        else:
            self.profiles.note_stranger(event.pubkey, terms)
        self.insert(event)
        return Finding.STORED

    def _has(self, event_id: EventId) -> bool:
        return self._any("events WHERE id = ?", bytes.fromhex(event_id))

    def is_outranked(self, event: Event) -> bool:
        return event.coordinate is not None and self._any(
            "events WHERE coordinate = ? AND (-created_at, id) < (?, ?)",
            event.coordinate,
            -event.created_at,
            bytes.fromhex(event.id),
        )

    def _is_related(self, event: Event) -> bool:
        """Anybody can have a profile stored, so profiles make nothing related."""
        served = f"events WHERE {_NO_PROFILE} AND"
        for name, target in event.indexed_tags:
            is_id = name in "eEq" and is_hex32(target)
            if is_id and self._any(f"{served} id = ?", bytes.fromhex(target)):
                return True
            if name in "aAq" and self._any(f"{served} coordinate = ?", target):
                return True
        naming = f"tags CROSS JOIN events USING (seq) WHERE {_NO_PROFILE} AND value = ? AND name IN"
        return self._any(f"{naming} ('e', 'E', 'q')", event.id) or (
            self._any(f"{naming} ('a', 'A', 'q')", event.coordinate)
        )

    def take_out(self, reason: DropReason, condition: str, *values: object) -> None:
        """Git events are only marked, since purgatory must move refs as it removes them."""
        self.delete_where(reason, f"{condition} AND +identifier IS NULL", *values)
        for table in ("events", "held"):
            marked = self._execute(
                f"UPDATE {table} SET expiration = {ERASED}"
                f" WHERE {condition} AND +identifier IS NOT NULL RETURNING identifier",
                values,
            )
            self.unsettled.update(identifier for (identifier,) in marked)

    def _any(self, rows: str, *values: object) -> bool:
        return self._execute(f"SELECT 1 FROM {rows} LIMIT 1", values).fetchone() is not None


def reason_for(expiration: int | None, given: DropReason) -> DropReason:
    is_deleted = expiration == ERASED and given is not DropReason.BANNED
    return DropReason.DELETED if is_deleted else given


def columns_of(event: Event) -> dict[str, object]:
    """Those that `events` and `held` share."""
    return {
        "id": bytes.fromhex(event.id),
        "pubkey": bytes.fromhex(event.pubkey),
        "kind": event.kind,
        "created_at": event.created_at,
        "coordinate": event.coordinate,
        "expiration": event.expiration,
        "identifier": identifier_of(event),
    }


def tag_rows(event: Event, seq: int | None) -> list[tuple[object, ...]]:
    return [(name, value, event.created_at, seq) for name, value in event.indexed_tags]
