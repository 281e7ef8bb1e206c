"""Which repository each piece of discussion counts against, and how much each has."""

import sqlite3

from purgatorio.git.directory import DataDirectory
from purgatorio.git.quotas import Discussed
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.settings import Settings
from purgatorio.store.database import reading

_HOME = (
    f"SELECT iif(kind IN {tuple(kinds.REPOSITORY)},"
    f" '{kinds.ANNOUNCEMENT}' || substr(coordinate, 6),"
    " (SELECT repo FROM homes WHERE seq = events.seq)) FROM events WHERE {} = ?"
)
_BY_ID, _BY_COORDINATE = _HOME.format("id"), _HOME.format("coordinate")


def home_of(database: sqlite3.Connection, event: Event, named_too: bool = True) -> str | None:
    """The coordinate of the first repository that it descends from, or else that names it."""
    if event.kind in kinds.NEED_NO_RELATION:
        return None
    for name in dict.fromkeys(event.references):
        asked = (_BY_ID, [bytes.fromhex(name)]) if is_hex32(name) else (_BY_COORDINATE, [name])
        for (home,) in database.execute(*asked):
            if home:
                return str(home)
    naming = (
        "SELECT repo FROM tags CROSS JOIN homes USING (seq)"
        " WHERE name IN ('a', 'A', 'e', 'E', 'q') AND value IN (?, ?) LIMIT 1"
    )
    rows = database.execute(naming, (event.id, event.coordinate)) if named_too else ()
    return next((home for (home,) in rows), None)


def discussed(database: sqlite3.Connection, repo: RepoAddress) -> Discussed:
    owner = f"{kinds.ANNOUNCEMENT}:{repo.owner}"
    own, all_theirs = database.execute(
        "SELECT total(bytes * (repo = ?2)), total(bytes) FROM usage"
        " WHERE repo BETWEEN ?1 || ':' AND ?1 || ';'",
        (owner, "" if repo.contributor else repo.coordinate),
    ).fetchone()
    return Discussed(int(own), int(all_theirs))


def discussed_under_quota(settings: Settings, repo: RepoAddress) -> Discussed:
    """For a thread without a connection. It opens none unless there is a quota."""
    if not (settings.max_repo_bytes or settings.max_owner_bytes):
        return Discussed()
    with reading(DataDirectory(settings.data).database) as database:
        return discussed(database, repo)


def usage_by_repository(database: sqlite3.Connection) -> dict[str, tuple[int, int]]:
    """How many events and bytes, served or hidden, by coordinate."""
    rows = database.execute(
        "SELECT repo, sum(events), sum(bytes) FROM (SELECT repo, events, bytes FROM usage"
        " UNION ALL SELECT under, 1, length(json) FROM hidden WHERE under IS NOT NULL)"
        " GROUP BY repo"
    )
    return {repo: (events, size) for repo, events, size in rows}


def hosted_repositories(database: sqlite3.Connection) -> dict[RepoAddress, bool]:
    """Each with whether its announcement is held."""
    rows = database.execute(
        "SELECT owner, identifier, EXISTS (SELECT 1 FROM held WHERE identifier = own.identifier"
        f" AND kind = {kinds.ANNOUNCEMENT} AND lower(hex(pubkey)) = owner) FROM repositories AS own"
    )
    return {RepoAddress(owner, identifier): bool(is_held) for owner, identifier, is_held in rows}
