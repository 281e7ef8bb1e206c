"""Format 2 kept an event in one of five tables, by what had become of it. Format 3 has one."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress

from purgatorio.errors import Refused
from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.git.salvage import readable_refs
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.nostr.nip34.pull_request import repositories_named
from purgatorio.nostr.nip34.state import State, is_branch_or_tag
from purgatorio.store.events import columns_of, tag_rows, weight_of
from purgatorio.store.reads import select

_UNCHANGED = (
    *("tags", "unmatched", "pull_refs", "dirty", "incomplete", "attempts", "throttles"),
    *("strangers", "feed", "told_refs", "bans", "purged", "server"),
)
_COLUMNS = ("id", "pubkey", "kind", "created_at", "coordinate", "expiration", "identifier")
_JSON = "CAST(json AS BLOB) AS body"
_OWNER = "lower(hex(pubkey))"

_DERIVE = f"""
UPDATE feed SET kind = (SELECT kind FROM events WHERE id = feed.id) WHERE type = 'released';
INSERT OR IGNORE INTO in_view SELECT {_OWNER}, identifier FROM served
    WHERE kind = 30617 AND identifier IS NOT NULL;
INSERT OR IGNORE INTO in_view SELECT owner, identifier FROM repositories WHERE was_served;

-- Families with several keys, or without a repository, are judged by the new rules at the start.
INSERT OR IGNORE INTO dirty SELECT min({_OWNER}), identifier, FALSE FROM events
    WHERE kind IN (30617, 30618) AND identifier IS NOT NULL AND stage IN ('served', 'held')
    GROUP BY identifier
    HAVING count(DISTINCT pubkey) > 1 OR identifier NOT IN (SELECT identifier FROM repositories)
    OR identifier IN (SELECT identifier FROM stances);

-- A state that a ban had taken with its repository must be found when that ban is lifted.
UPDATE events SET home = (
    SELECT min(coordinate) FROM events AS banned
    WHERE identifier = events.identifier AND kind = 30617 AND hidden IS NOT NULL
) WHERE kind = 30618 AND hidden = 'banned' AND NOT EXISTS (
    SELECT 1 FROM bans WHERE target IN (lower(hex(id)), coordinate, ':' || {_OWNER}));

INSERT INTO unjudged SELECT NULL, seq, FALSE, FALSE, NULL FROM events
    WHERE NOT (stage = 'served' AND hidden IS NULL AND (
        kind IN {tuple(kinds.NEED_NO_RELATION)}
        OR ifnull(home, '') IN (SELECT '30617:' || owner || ':' || identifier FROM in_view)))
    ORDER BY seq
"""


def fill(new: sqlite3.Connection, old: sqlite3.Connection, data: DataDirectory) -> None:
    """Nothing is judged here. The first start does that, and it only hides."""
    for table in (*_UNCHANGED, "sqlite_sequence"):
        new.execute(f"DELETE FROM {table}")
        _copy(new, table, old.execute(f"SELECT * FROM {table}"))
    public = "target LIKE 'public %'"
    _copy(new, "tombstones", old.execute(f"SELECT * FROM tombstones WHERE NOT {public}"))
    reasons = "SELECT id, expired, kind, author, identifier, origin, reason, at FROM departed"
    _copy(new, "departed", old.execute(reasons))
    ignoring = "SELECT DISTINCT 'ignore_deletions', TRUE FROM ignoring_deletions"
    _copy(new, "remembered", old.execute(ignoring))
    _move_events(new, old)
    _move_leftovers(new, old)
    _move_repositories(new, old, data)
    for target, until in old.execute(f"SELECT target, until FROM tombstones WHERE {public}"):
        _note_private(new, target.removeprefix("public "), until)
    _find_lost_homes(new, data)
    if data.is_private:  # Only members could announce.
        new.execute(f"INSERT INTO members SELECT DISTINCT {_OWNER} FROM events WHERE kind = 30617")
    for statement in _DERIVE.split(";"):
        new.execute(statement)


def _copy(new: sqlite3.Connection, table: str, rows: sqlite3.Cursor) -> None:
    new.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)


def _move_events(new: sqlite3.Connection, old: sqlite3.Connection) -> None:
    """An expiration of 0 marked a git event that was deleted or banned, and still in its family."""
    served = f"SELECT *, {_JSON} FROM events LEFT JOIN homes USING (seq) ORDER BY seq"
    for row in select(old, served):
        _add(new, row, "served", seq=row["seq"], home=row["repo"])
    for row in select(old, f"SELECT *, {_JSON} FROM held ORDER BY rowid"):
        if seq := _add(new, row, "held"):
            weight = weight_of(event) if (event := _parsed(row["body"])) else len(row["body"])
            stay = (row["origin"], row["arrived"], row["expires"], row["dormant"], weight)
            values = (seq, *stay, row["also_named"], row["found"])
            new.execute("INSERT INTO stays VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
    hidden = (
        f"SELECT *, {_JSON}, NULL AS expiration,"
        " instr(CAST(belongings AS TEXT), '\"held_from\":null') AS was_served FROM hidden"
    )
    for row in select(old, hidden):
        seq = _add(new, row, "served" if row["was_served"] else "held", hidden="banned")
        if seq and row["was_served"] and (event := _parsed(row["body"])):
            new.executemany("INSERT INTO tags VALUES (?, ?, ?, ?)", tag_rows(event, seq))
        new.execute(
            "UPDATE events SET hidden = 'banned', home = :under, belongings = :belongings"
            " WHERE id = :id AND hidden IS NOT NULL",
            dict(row),
        )


def _move_leftovers(new: sqlite3.Connection, old: sqlite3.Connection) -> None:
    for table, stage in (
        ("replaced", "replaced"),
        ("history", "replaced"),
        ("departed", "expired"),
    ):
        for row in select(old, f"SELECT *, {_JSON} FROM {table} WHERE json IS NOT NULL"):
            event = _parsed(row["body"])
            if event:
                _add(new, columns_of(event) | {"body": row["body"]}, stage, since=row["at"])
            if table == "history":
                names = (row["owner"], row["identifier"], bytes.fromhex(row["id"]), row["author"])
                values = (*names, row["at"], None if event else row["body"])
                new.execute("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?)", values)


def _add(
    new: sqlite3.Connection, row: sqlite3.Row | dict[str, object], stage: str, **more: object
) -> int | None:
    """Return the event's number, unless it is there already. A damaged row stays as it is."""
    body = row["body"]
    assert isinstance(body, bytes)
    values = {name: row[name] for name in _COLUMNS} | {"bytes": len(body), "stage": stage} | more
    if values["expiration"] == 0 or "hidden" in more:
        values["expiration"] = event.expiration if (event := _parsed(body)) else None
    if row["expiration"] == 0 and row["identifier"]:
        values |= {"hidden": "deleted", "unsettled": True}
    names = f"({', '.join(values)}) VALUES (:{', :'.join(values)})"
    added = new.execute(f"INSERT OR IGNORE INTO events {names}", values)
    if not added.rowcount:
        return None
    new.execute("INSERT INTO bodies VALUES (?, ?)", (added.lastrowid, body))
    return added.lastrowid


def _move_repositories(
    new: sqlite3.Connection, old: sqlite3.Connection, data: DataDirectory
) -> None:
    hosts = "SELECT *, (owner, identifier) IN incomplete AS is_incomplete FROM repositories"
    for row in select(old, hosts):
        repo = RepoAddress(row["owner"], row["identifier"])
        repository = data.repository(repo)
        shown = _shown_state(new, repo, repository)
        # Format 1 let keys sign that may not, so an upgrade from there marks all as incomplete.
        inherited = None if row["is_incomplete"] else shown
        if row["keeps_refs"] and not inherited:
            inherited = _refs_as_state(repo, repository)
        original = shown.pubkey if shown and _is_orphaned_copy(new, repo, shown, data) else None
        new.execute(
            "INSERT INTO repositories VALUES (:owner, :identifier,"
            " :hosting, :was_served, :since, :sources, :original, :inherited)",
            dict(row, original=original, inherited=inherited.to_json() if inherited else None),
        )
        size = (repo.owner, repo.identifier, *repository.measure())
        new.execute("INSERT INTO sizes VALUES (?, ?, ?, ?, 0, 0)", size)


def _shown_state(
    new: sqlite3.Connection, repo: RepoAddress, repository: Repository
) -> Event | None:
    """Another key's state that it shows, which stays even if that key has no say any more."""
    rows = new.execute(
        f"SELECT json FROM served WHERE identifier = ? AND kind = 30618 AND {_OWNER} != ?"
        " ORDER BY created_at DESC",
        (repo.identifier, repo.owner),
    ).fetchall()
    shown = _branches_and_tags(repository) if rows else ()
    states = (State.parse(event) for event in map(_parsed, (json for (json,) in rows)) if event)
    return next((one.stand_in().event for one in states if shown and one.refs == shown), None)


def _is_orphaned_copy(
    new: sqlite3.Connection, repo: RepoAddress, shown: Event, data: DataDirectory
) -> bool:
    """It shows a withdrawn repository's state, and its owner has signed none."""
    own = f"{kinds.STATE}:{repo.owner}:{repo.identifier}"
    has_signed = new.execute("SELECT 1 FROM served WHERE coordinate = ?", [own]).fetchone()
    return not has_signed and data.withdrawn(RepoAddress(shown.pubkey, repo.identifier)).exists()


def _refs_as_state(repo: RepoAddress, repository: Repository) -> Event | None:
    """It has no date, so any maintainer's state outranks it."""
    if not (refs := _branches_and_tags(repository)):
        return None
    return Event("f" * 64, repo.owner, 0, kinds.STATE, (("d", repo.identifier), *refs), "", "")


def _branches_and_tags(repository: Repository) -> tuple[tuple[str, str], ...]:
    return tuple(
        sorted(ref for ref in readable_refs(repository).items() if is_branch_or_tag(ref[0]))
    )


def _note_private(new: sqlite3.Connection, coordinate: str, until: int) -> None:
    """Whom the private announcement named was not kept, so it counts as naming all its siblings."""
    _, owner, identifier = coordinate.split(":", 2)
    announcing = f"SELECT {_OWNER} FROM events WHERE identifier = ? AND kind = 30617 AND {{}}"
    siblings = new.execute(announcing.format("stage IN ('served', 'held')"), [identifier])
    keys = {key for (key,) in siblings}
    is_private = owner not in keys
    stance = (owner, identifier, is_private, until, " ".join(keys) if is_private else None)
    new.execute("INSERT INTO stances VALUES (?, ?, ?, ?, ?, NULL)", stance)


def _find_lost_homes(new: sqlite3.Connection, data: DataDirectory) -> None:
    """Format 1 kept no note of the discussion of a repository that was withdrawn by then."""
    withdrawn = {repo for repo in data.everywhere() if data.withdrawn(repo).exists()}
    homeless = (
        "SELECT seq, json FROM served"
        f" WHERE home IS NULL AND kind NOT IN {tuple(kinds.NEED_NO_RELATION)}"
    )

    def homes() -> Iterator[tuple[str, int]]:
        for seq, json in new.execute(homeless):
            named = repositories_named(event) if (event := _parsed(json)) else ()
            if home := next((repo for repo in named if repo in withdrawn), None):
                yield home.coordinate, seq

    new.executemany("UPDATE events SET home = ? WHERE seq = ?", list(homes()))


def _parsed(text: bytes) -> Event | None:
    with suppress(Refused, ValueError):
        event = Event.from_json(text)
        bytes.fromhex(event.id + event.pubkey)
        identifier_of(event)
        return event
    return None
