"""Who has taken how much: against the quotas, and against the disk's reserve."""

import sqlite3

from purgatorio.git.directory import DataDirectory
from purgatorio.git.quotas import Usage
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.reserves import GUEST, MOST_OF_THE_DISK, NEWCOMER, OPERATOR, Claim, reserve_of
from purgatorio.settings import DAY, Settings
from purgatorio.store.database import reading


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


def usage_for_transfer(settings: Settings, repo: RepoAddress, guest: bool, wall: float) -> Usage:
    """For a thread without a connection. With no quota and plenty of room, it opens none."""
    data = DataDirectory(settings.data)
    free = data.free_bytes() - settings.min_free_bytes
    has_quota = settings.max_repo_bytes or settings.max_owner_bytes
    if not has_quota and free > MOST_OF_THE_DISK + 2 * settings.max_pack_bytes:
        return Usage(reserved=MOST_OF_THE_DISK)
    with reading(data.database) as database:
        claim = claim_of(database, repo.owner, wall)
        if claim is not OPERATOR and (guest or repo.contributor):
            claim = GUEST
        reserved = claim.must_leave(disk_reserve(database, free))
        return discussed(database, repo)._replace(reserved=int(reserved))


def disk_reserve(database: sqlite3.Connection, free: int) -> float:
    """It follows from what there is: the free bytes above the floor, and all that we store."""
    own = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    stored = database.execute(own).fetchone()[0] + bytes_in_packs(database)
    return min(reserve_of(free + stored), MOST_OF_THE_DISK)


def bytes_in_packs(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT total(own + guests) FROM sizes").fetchone()[0])


def claim_of(database: sqlite3.Connection, key: Pubkey, wall: float) -> Claim:
    """A repository's `since` is running time, and 0 if it is the operator's wish or very old."""
    execute = database.execute
    if execute(
        "SELECT 1 FROM repositories WHERE owner = ? AND hosting = 'mirrored'", [key]
    ).fetchone():
        return OPERATOR
    served = "repositories CROSS JOIN in_view USING (identifier, owner)"
    (since,) = execute(f"SELECT min(since) FROM {served} WHERE owner = ?", [key]).fetchone()
    if since is None:  # It may maintain somebody else's, without a repository of its own.
        signed = f"SELECT identifier FROM served WHERE pubkey = ? AND +kind = {kinds.STATE}"
        latest = f"SELECT max(since) FROM {served} WHERE identifier IN ({signed})"
        (since,) = execute(latest, [bytes.fromhex(key)]).fetchone()
    if since is None:
        return NEWCOMER
    (yesterday,) = execute(f"SELECT max(0, uptime - {DAY}) FROM server").fetchone()
    seniors, established, others = execute(
        "SELECT total(since > ?1 AND since < ?2), max(since <= ?1), count(*)"
        f" FROM (SELECT min(since) AS since FROM {served} WHERE owner != ?3 GROUP BY owner)",
        (yesterday, since, key),
    ).fetchone()
    if not others:
        return Claim(0, 0)
    (taken,) = execute(
        "SELECT (SELECT total(taken) FROM sizes WHERE owner = ?1 AND at > ?3)"
        " + (SELECT total(bytes) FROM served WHERE pubkey = ?2 AND created_at > ?3)",
        (key, bytes.fromhex(key), wall - DAY),
    ).fetchone()
    return Claim(int(seniors) + established if since > yesterday else 0, taken)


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
