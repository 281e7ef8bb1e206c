"""Who has taken how much: against the quotas, and against the disk's reserve."""

import math
import sqlite3

from purgatorio.git.directory import DataDirectory
from purgatorio.git.quotas import Usage
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.reserves import (
    GUEST,
    LEAST_OF_THE_DISK,
    MOST_OF_THE_DISK,
    NEWCOMER,
    OPERATOR,
    Claim,
    reserve_of,
)
from purgatorio.settings import DAY, Settings
from purgatorio.store.database import ReadPool

_SERVED = "repositories CROSS JOIN in_view USING (identifier, owner)"


def discussed(database: sqlite3.Connection, repo: RepoAddress) -> Usage:
    owner = f"{kinds.ANNOUNCEMENT}:{repo.owner}"
    own, all_theirs = database.execute(
        "SELECT total(bytes * (repo = ?2)), total(bytes) FROM usage"
        " WHERE repo BETWEEN ?1 || ':' AND ?1 || ';'",
        (owner, "" if repo.contributor else repo.coordinate),
    ).fetchone()
    return Usage(int(own), int(all_theirs))


def written_by(database: sqlite3.Connection, author: Pubkey, owner: Pubkey) -> int:
    """The bytes of one guest's discussion in an owner's repositories."""
    own = "SELECT total(bytes) FROM served WHERE pubkey = ? AND substr(home, 7, 64) = ?"
    return int(database.execute(own, (bytes.fromhex(author), owner)).fetchone()[0])


def usage_for_transfer(
    readers: ReadPool, settings: Settings, repo: RepoAddress, guest: bool, wall: float
) -> Usage:
    """With no quota and plenty of room, the database is not asked."""
    free = DataDirectory(settings.data).free_bytes() - settings.min_free_bytes
    has_quota = settings.max_repo_bytes or settings.max_owner_bytes
    if not has_quota and free > MOST_OF_THE_DISK + 2 * settings.max_pack_bytes:
        return Usage(reserved=MOST_OF_THE_DISK)
    with readers.borrowed() as database:
        is_guest = (guest or repo.contributor) and not _is_mirrored(database, repo.owner)
        claim = GUEST if is_guest else claim_of(database, repo.owner, wall)
        reserved = claim.must_leave(disk_reserve(database, free))
        return discussed(database, repo)._replace(reserved=int(reserved))


def disk_reserve(database: sqlite3.Connection, free: int) -> float:
    """It follows from what there is: the free bytes above the floor, and all that we store."""
    own = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    stored = database.execute(own).fetchone()[0] + bytes_in_packs(database)
    capacity = free + stored
    least = min(capacity / 4, LEAST_OF_THE_DISK)
    return float(min(max(least, reserve_of(capacity)), MOST_OF_THE_DISK))


def bytes_in_packs(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT total(own + guests) FROM sizes").fetchone()[0])


def claim_of(database: sqlite3.Connection, key: Pubkey, wall: float) -> Claim:
    if _is_mirrored(database, key):
        return OPERATOR
    if (since := _served_since(database, key)) is None:
        return NEWCOMER
    (now,) = database.execute("SELECT uptime FROM server").fetchone()
    yesterday = max(0, now - DAY)
    recent, established, others = database.execute(
        "SELECT total(since > ?1 AND since < ?2), total(since <= ?1 AND since < ?2), count(*)"
        f" FROM (SELECT min(since) AS since FROM {_SERVED} WHERE owner != ?3 GROUP BY owner)",
        (yesterday, since, key),
    ).fetchone()
    if not others:
        return Claim()
    # A crowd can wait for a day, so the head start of older owners only shrinks as a key ages.
    doublings = math.log2(max(1, (now - since) / DAY))
    seniors = recent + min(established, 1 / (1 + doublings))
    # An event's date is only its author's word, so all that are kept count as recent.
    (taken,) = database.execute(
        "SELECT (SELECT total(taken) FROM sizes WHERE owner = ?1 AND at > ?3)"
        " + (SELECT total(bytes) FROM events WHERE pubkey = ?2)",
        (key, bytes.fromhex(key), wall - DAY),
    ).fetchone()
    return Claim(seniors, taken)


def _is_mirrored(database: sqlite3.Connection, owner: Pubkey) -> bool:
    own = "SELECT 1 FROM repositories WHERE owner = ? AND hosting = 'mirrored'"
    return database.execute(own, [owner]).fetchone() is not None


def _served_since(database: sqlite3.Connection, key: Pubkey) -> float | None:
    """In running time; 0 if it is very long ago.

    A maintainer without a repository is as senior as one whose announcement names that key.
    """
    own = f"SELECT min(since) FROM {_SERVED} WHERE owner = :key"
    signed = f"SELECT identifier FROM served WHERE pubkey = :raw AND +kind = {kinds.STATE}"
    naming = (
        "SELECT 1 FROM served WHERE instr(CAST(json AS TEXT), :key)"
        f" AND coordinate = '{kinds.ANNOUNCEMENT}:' || owner || ':' || repositories.identifier"
    )
    maintained = (
        f"SELECT min(since) FROM {_SERVED} WHERE identifier IN ({signed}) AND EXISTS ({naming})"
    )
    either = f"SELECT coalesce(({own}), ({maintained}))"
    (since,) = database.execute(either, {"key": key, "raw": bytes.fromhex(key)}).fetchone()
    return None if since is None else float(since)


def usage_by_repository(database: sqlite3.Connection) -> dict[str, tuple[int, int]]:
    """How many events and bytes of discussion, served or hidden, by coordinate."""
    rows = database.execute(
        "SELECT home, count(*), sum(bytes) FROM events WHERE home IS NOT NULL"
        f" AND +stage = 'served' AND kind NOT IN {tuple(kinds.REPOSITORY)} GROUP BY home"
    )
    return {repo: (events, size) for repo, events, size in rows}


def hosted_repositories(database: sqlite3.Connection) -> dict[RepoAddress, bool]:
    """Each with whether its announcement is held."""
    rows = database.execute(
        "SELECT owner, identifier, EXISTS (SELECT 1 FROM held WHERE coordinate ="
        f" '{kinds.ANNOUNCEMENT}:' || owner || ':' || own.identifier) FROM repositories AS own"
    )
    return {RepoAddress(owner, identifier): bool(is_held) for owner, identifier, is_held in rows}
