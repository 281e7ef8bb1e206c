"""Judging a submitted event against what is stored: duplicates, relations, takedowns and quotas."""

import sqlite3
from enum import Enum, auto
from functools import partial

from purgatorio.git.quotas import room_left
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, Pubkey, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.policy import Origin, ProfileTerms
from purgatorio.nostr.nip34.pull_request import repositories_named
from purgatorio.settings import Settings
from purgatorio.store import events
from purgatorio.store.changes import Hidden
from purgatorio.store.connection import WriteConnection
from purgatorio.store.events import Stage
from purgatorio.store.feed_writer import FeedWriter
from purgatorio.store.profiles import MAX_STRANGER_BYTES, TAKING_PART, Profiles
from purgatorio.store.takedowns import Takedowns
from purgatorio.store.usage import discussed, written_by

_NO_PURGE = "('deleted', 'banned')"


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
    WITHDRAWN = auto()
    OVER_REPO_QUOTA = auto()
    OVER_OWNER_QUOTA = auto()
    FOR_PURGATORY = auto()
    """A git event with nothing against it here."""


class Screening:
    """Works inside the caller's transaction."""

    def __init__(
        self,
        database: WriteConnection,
        settings: Settings,
        feed: FeedWriter,
        takedowns: Takedowns,
    ) -> None:
        self.profiles = Profiles(database, partial(takedowns.take_out, is_over=True))
        self._database = database
        self._execute = database.execute
        self._settings = settings
        self._feed = feed
        self._takedowns = takedowns
        self._erasures = takedowns.erasures

    def admit(self, event: Event, origin: Origin, terms: ProfileTerms) -> Finding:
        """Store an ordinary event if it may be. Git events are only screened."""
        is_git = event.kind in kinds.GIT
        if self._is_banned(event):
            if event.kind not in kinds.ERASERS:
                return Finding.BANNED
            self._erasures.carry_out(event, terms.wall)  # Its author can still take things back.
            return Finding.STORED
        if self._erasures.cover(event):
            return Finding.DELETED
        row = events.find_row(self._database, event.id)
        if row and events.is_live(row):
            if row["hidden"]:
                return Finding.BANNED if row["hidden"] == Hidden.BANNED else Finding.WITHDRAWN
            if row["stage"] == Stage.SERVED:
                return Finding.DUPLICATE
        if is_git and origin is Origin.PEER and self._has_expired_here(event):
            return Finding.EXPIRED_BEFORE
        if row and row["stage"] == Stage.HELD:
            return Finding.FOR_PURGATORY
        if self._erasures.is_unmatched(event):
            return Finding.DUPLICATE
        if not is_git and self._takedowns.is_outranked(event):
            return Finding.OUTRANKED
        homes = self._takedowns.homes()
        if (home := homes.of(event)) and not homes.is_in_view(home):
            return Finding.BANNED if homes.is_banned(home) else Finding.WITHDRAWN
        if finding := self._objection(event, origin, terms, home) or self._quota_passed(
            event, home
        ):
            return finding
        if is_git:
            return Finding.FOR_PURGATORY
        if not kinds.is_ephemeral(event.kind):
            self._serve(event, row, home)
        if origin is Origin.IMPORT and home:  # What refers to it may have come first.
            self._takedowns.reconsider_naming(event.id, event.coordinate)
        self._erasures.carry_out(event, terms.wall)
        return Finding.STORED

    def _serve(self, event: Event, replaced: sqlite3.Row | None, home: str | None) -> None:
        self._takedowns.replace_older(event)
        if replaced:  # Its successor has gone since.
            events.erase(self._database, event, replaced["seq"])
        seq = events.add(self._database, event, Stage.SERVED, home)
        events.index_tags(self._database, event, seq)
        self._feed.released(event, None)

    def _objection(
        self, event: Event, origin: Origin, terms: ProfileTerms, home: str | None
    ) -> Finding | None:
        is_git = event.kind in kinds.GIT
        if not is_git and (origin is Origin.IMPORT or event.pubkey == terms.operator):
            return None
        if event.kind in kinds.ERASERS and self._has_left(event.pubkey, origin, terms):
            return Finding.BANNED
        if event.kind in kinds.PROFILES:
            return self._objection_to_profile(event, origin, terms)
        is_at_home = home is not None and (event.kind in kinds.SITES or home in event.references)
        if not (event.kind in kinds.NEED_NO_RELATION or is_at_home or self._is_related(event)):
            return Finding.UNRELATED
        if self._is_closed_to(origin) and not self._is_allowed(event):
            return Finding.UNRELATED
        return None

    def _is_banned(self, event: Event) -> bool:
        bans = self._takedowns.bans
        if event in bans or (
            (bans or event.kind == kinds.STATE) and self._takedowns.is_purged(event)
        ):
            return True
        if event.kind in kinds.PULL_REQUESTS:
            root = event.value("E") or ""  # An update of a purged one could never be shown.
            if is_hex32(root) and self._any("purged WHERE id = ?", bytes.fromhex(root)):
                return True
            repos = list(repositories_named(event))
            purged = f"taken_objects WHERE identifier = ? AND oid = ? AND why NOT IN {_NO_PURGE}"
            if repos and self._any(purged, repos[0].identifier, event.value("c")):
                return True
        elif bans and event.kind == kinds.STATE:
            identifier = event.value("d") or ""
            owners = "SELECT owner FROM repositories WHERE identifier = ?"
            keys = [key for (key,) in self._execute(owners, (identifier,))] or [event.pubkey]
            repos = [RepoAddress(key, identifier) for key in keys]
        else:
            return False
        return bool(repos) and all(repo in bans for repo in repos)

    def _has_left(self, key: Pubkey, origin: Origin, terms: ProfileTerms) -> bool:
        """A private server that was rebuilt knows a former member only by what they have left."""
        if not terms.members or key in terms.members or origin not in (Origin.CLIENT, Origin.PEER):
            return False
        signed = f"events WHERE pubkey = ? AND +kind IN {tuple(kinds.REPOSITORY)}"
        return self._any(signed, bytes.fromhex(key))

    def _has_expired_here(self, event: Event) -> bool:
        return self._any("departed WHERE id = ? AND expired", event.id)

    def _is_closed_to(self, origin: Origin) -> bool:
        return bool(self._settings.allow_repos) and origin in (Origin.CLIENT, Origin.PEER)

    def _is_allowed(self, event: Event) -> bool:
        """Under an allow list, being related to just anything is not enough."""
        if event.kind in kinds.ERASERS:
            return self._any("events WHERE pubkey = ?", bytes.fromhex(event.pubkey))
        home = self._takedowns.homes().of(event, named_too=event.kind == kinds.ASSET)
        return event.kind in kinds.REPOSITORY or home is not None

    def _quota_passed(self, event: Event, home: str | None) -> Finding | None:
        settings, database = self._settings, self._database
        if not (settings.max_repo_bytes or settings.max_owner_bytes):
            return None
        if repo := RepoAddress.from_coordinate(home or ""):
            taken = partial(written_by, database, event.pubkey, repo.owner)
            rooms = room_left(settings, repo, True, discussed(database, repo), taken)
            for number, (room, _) in enumerate(rooms):
                if room < len(event.to_json()):
                    is_first = number == 0 and settings.max_repo_bytes
                    return Finding.OVER_REPO_QUOTA if is_first else Finding.OVER_OWNER_QUOTA
        return None

    def _objection_to_profile(
        self, event: Event, origin: Origin, terms: ProfileTerms
    ) -> Finding | None:
        if self.profiles.is_known(event.pubkey, terms.listed):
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
        return None

    def _is_related(self, event: Event) -> bool:
        """Anybody can have a profile or a deletion stored, so those make nothing related."""
        served = f"served WHERE {TAKING_PART} AND"
        for name, target in event.indexed_tags:
            is_id = name in "eEq" and is_hex32(target)
            if is_id and self._any(f"{served} id = ?", bytes.fromhex(target)):
                return True
            if name in "aAq" and self._any(f"{served} coordinate = ?", target):
                return True
        naming = f"tags CROSS JOIN served USING (seq) WHERE {TAKING_PART} AND value = ? AND name IN"
        return self._any(f"{naming} ('e', 'E', 'q')", event.id) or (
            self._any(f"{naming} ('a', 'A', 'q')", event.coordinate)
        )

    def _any(self, rows: str, *values: object) -> bool:
        return self._execute(f"SELECT 1 FROM {rows} LIMIT 1", values).fetchone() is not None
