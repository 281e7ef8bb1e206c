"""Reading the bans, and finding what they name."""

import sqlite3

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.bans import Ban, Bans
from purgatorio.store.reads import select


def list_bans(database: sqlite3.Connection) -> list[Ban]:
    return [Ban(**row) for row in select(database, "SELECT * FROM bans ORDER BY at, target")]


def load_bans(database: sqlite3.Connection) -> Bans:
    return Bans(target for (target,) in database.execute("SELECT target FROM bans"))


def members_so_far(database: sqlite3.Connection) -> frozenset[Pubkey]:
    return frozenset(key for (key,) in database.execute("SELECT pubkey FROM members"))


def spared_identifiers(database: sqlite3.Connection) -> set[str]:
    """Under these, something waits for a ban or for privacy to end, so nothing may expire."""
    rows = database.execute(
        "SELECT DISTINCT identifier FROM events INDEXED BY hidden_git_events"
        " WHERE identifier IS NOT NULL AND hidden IS NOT NULL AND hidden != 'withdrawn'"
        " AND stage IN ('served', 'held')"
    )
    return {identifier for (identifier,) in rows}


def names_anything(database: sqlite3.Connection, target: str) -> bool:
    condition, values = condition_for(target)
    return any(database.execute(f"SELECT 1 FROM events WHERE {condition} LIMIT 1", values))


def condition_for(target: str) -> tuple[str, tuple[object, ...]]:
    """The events that a ban names, and those that belong to a repository that it names."""
    owned = "home BETWEEN ? || ':' AND ? || ';'"
    match target.split(":", 2):
        case [event_id]:
            return "id = ?", (bytes.fromhex(event_id),)
        case ["", key]:
            owner = f"{kinds.ANNOUNCEMENT}:{key}"
            return f"pubkey = ? OR {owned}", (bytes.fromhex(key), owner, owner)
        case [kind, key]:
            values = (bytes.fromhex(key), int(kind), target, target)
            return f"(pubkey = ? AND +kind = ?) OR {owned}", values
        case [kind, "", identifier]:
            homes = "home IN (SELECT DISTINCT home FROM events WHERE substr(home, 72) = ?)"
            return f"(identifier = ? AND kind = ?) OR {homes}", (identifier, int(kind), identifier)
        case _:
            return "coordinate = ? OR home = ?", (target, target)
