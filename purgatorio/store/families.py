"""Reading one family, or a part of it, as the changes that would build it."""

import json
import logging
import sqlite3
from collections.abc import Collection, Iterable, Iterator

import msgspec
from msgspec import Struct

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement, Hosting
from purgatorio.nostr.nip34.git_event import GitEvent, parse_git_event
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import (
    Belongings,
    Change,
    HasRequests,
    Hidden,
    Hold,
    Host,
    Incomplete,
    InView,
    PullRef,
    Serve,
    Stance,
    Withdraw,
)
from purgatorio.store.events import IN_FAMILY
from purgatorio.store.reads import address, select
from purgatorio.urls import parse_url

log = logging.getLogger("purgatorio.store")

_PULL_REQUESTS = tuple(kinds.PULL_REQUESTS)
_OF_FAMILY = "WHERE identifier = :identifier"
_MAY_RETURN = (
    f"{_OF_FAMILY} AND hidden IN ('withdrawn', 'private') AND +kind IN {tuple(kinds.REPOSITORY)}"
    " AND +stage IN ('served', 'held')"
)
_WHAT_THERE_IS = f"""
    SELECT EXISTS (SELECT 1 FROM events {_OF_FAMILY})
        OR EXISTS (SELECT 1 FROM repositories {_OF_FAMILY})
        OR EXISTS (SELECT 1 FROM stances {_OF_FAMILY})
        OR EXISTS (SELECT 1 FROM in_view {_OF_FAMILY}),
    EXISTS (SELECT 1 FROM pull_refs {_OF_FAMILY})
        OR EXISTS (SELECT 1 FROM events {_OF_FAMILY}
            AND stage = 'served' AND kind IN {_PULL_REQUESTS})
"""


class Absent(Struct, frozen=True):
    """A git event that is out of view, and that its family may take back."""

    subject: GitEvent
    why: Hidden
    home: RepoAddress | None
    """The repository that it went with."""
    kept: Belongings


def load_families(
    database: sqlite3.Connection, identifiers: Collection[str]
) -> dict[str, list[Change | HasRequests]]:
    return {identifier: list(load_family(database, identifier)) for identifier in identifiers}


def load_family(database: sqlite3.Connection, identifier: str) -> Iterator[Change | HasRequests]:
    """All but the served pull requests and their refs, of which there may be any number."""

    def rows(statement: str) -> Iterator[sqlite3.Row]:
        return select(database, statement, identifier=identifier)

    is_known, has_requests = next(rows(_WHAT_THERE_IS))
    if has_requests:
        yield HasRequests()
    elif not is_known:
        return
    either = tuple(kinds.REPOSITORY)
    served = f"SELECT json FROM stored {_OF_FAMILY} AND stage = 'served' AND {IN_FAMILY}"
    yield from map(Serve, _subjects(rows(f"{served} AND kind IN {either}")))
    for row in rows(f"SELECT * FROM held {_OF_FAMILY} ORDER BY arrived, seq"):
        for subject in _subjects([row]):
            stay = (Origin(row["origin"]), row["arrived"], row["expires"], bool(row["dormant"]))
            yield Hold(subject, *stay, frozenset(json.loads(row["found"])))
    for row in rows(f"SELECT id, pubkey, home, hidden FROM events {_MAY_RETURN}"):
        if home := RepoAddress.from_coordinate(row["home"] or ""):
            yield Withdraw(row["id"].hex(), row["pubkey"].hex(), home, Hidden(row["hidden"]))
    for row in rows(f"SELECT * FROM in_view {_OF_FAMILY}"):
        yield InView(RepoAddress(row["owner"], identifier), True)
    yield from map(_stance, rows(f"SELECT * FROM stances {_OF_FAMILY}"))
    for row in rows(
        "SELECT *, (owner, identifier) IN incomplete AS is_incomplete"
        f" FROM repositories {_OF_FAMILY}"
    ):
        yield (host := _host(row))
        if row["is_incomplete"]:
            yield Incomplete(host.repo, True)
    yield from map(
        _pull_ref,
        rows(
            f"SELECT * FROM pull_refs INDEXED BY placeholders {_OF_FAMILY} AND expires IS NOT NULL"
            " UNION ALL SELECT pull_refs.* FROM held CROSS JOIN pull_refs"
            " ON pull_refs.id = lower(hex(held.id)) AND pull_refs.identifier = held.identifier"
            " WHERE held.identifier = :identifier"
        ),
    )


def load_pull_requests(
    database: sqlite3.Connection, identifier: str, ids: Collection[EventId]
) -> tuple[list[PullRequest], list[PullRef]]:
    """The pull requests with these ids, in any family, and their refs in this one."""
    anywhere = (
        f"SELECT json FROM stored WHERE id = :id AND kind IN {_PULL_REQUESTS} AND {IN_FAMILY}"
    )
    here = f"SELECT * FROM pull_refs {_OF_FAMILY} AND id = :id"
    requests = (row for one in ids for row in select(database, anywhere, id=bytes.fromhex(one)))
    refs = (row for one in ids for row in select(database, here, id=one, identifier=identifier))
    return _requests(requests), list(map(_pull_ref, refs))


def served_pull_requests(
    database: sqlite3.Connection, identifier: str
) -> tuple[list[PullRequest], list[PullRef]]:
    """With all of the family's pull refs."""
    served = f"SELECT json FROM served {_OF_FAMILY} AND kind IN {_PULL_REQUESTS}"
    return _requests(select(database, served, identifier=identifier)), pull_refs(
        database, identifier
    )


def pull_refs(
    database: sqlite3.Connection, identifier: str, owners: Collection[Pubkey] | None = None
) -> list[PullRef]:
    chosen = "" if owners is None else "AND owner IN (SELECT value FROM json_each(:owners))"
    statement = f"SELECT * FROM pull_refs {_OF_FAMILY} {chosen}"
    rows = select(database, statement, identifier=identifier, owners=json.dumps(owners))
    return list(map(_pull_ref, rows))


def pulled_objects(database: sqlite3.Connection, identifier: str) -> frozenset[Oid]:
    """With those of hidden events, which are to come back whole."""
    rows = select(database, f"SELECT oid FROM pull_refs {_OF_FAMILY}", identifier=identifier)
    return frozenset(row["oid"] for row in rows) | hidden_objects(database, identifier)


def requests_addressed_to(database: sqlite3.Connection, repo: RepoAddress) -> list[EventId]:
    """In view or not."""
    rows = database.execute(
        "SELECT lower(hex(id)) FROM tags CROSS JOIN events USING (seq)"
        f" WHERE name = 'a' AND value = ? AND kind IN {_PULL_REQUESTS}",
        [repo.coordinate],
    )
    return [event_id for (event_id,) in rows]


def authors_under(database: sqlite3.Connection, identifier: str) -> set[Pubkey]:
    """Of announcements and states, in view or not."""
    authors = f"SELECT pubkey FROM events {_OF_FAMILY} AND +kind IN {tuple(kinds.REPOSITORY)}"
    return {row["pubkey"].hex() for row in select(database, authors, identifier=identifier)}


def hidden_objects(database: sqlite3.Connection, identifier: str) -> frozenset[Oid]:
    hidden = (
        f"SELECT json FROM stored {_OF_FAMILY} AND hidden IS NOT NULL"
        " AND +stage IN ('served', 'held')"
    )
    subjects = _subjects(select(database, hidden, identifier=identifier))
    return frozenset().union(*(one.oids for one in subjects if not isinstance(one, Announcement)))


def absent_events(
    database: sqlite3.Connection, identifier: str, ids: Collection[EventId], wall: float
) -> list[Absent]:
    """Those that are returning, and those of `ids` that may. Announcements come first."""
    returning = f"SELECT * FROM stored {_OF_FAMILY} AND hidden = 'returning'"
    withdrawn = "SELECT * FROM stored WHERE id = :id AND hidden IN ('withdrawn', 'private')"
    rows = list(select(database, returning, identifier=identifier))
    rows += (row for one in ids for row in select(database, withdrawn, id=bytes.fromhex(one)))
    rows.sort(key=lambda row: (row["kind"] != kinds.ANNOUNCEMENT, row["created_at"]))
    return [
        Absent(
            subject,
            Hidden(row["hidden"]),
            RepoAddress.from_coordinate(row["home"] or ""),
            msgspec.json.decode(row["belongings"], type=Belongings),
        )
        for row in rows
        for subject in _subjects([row])
        if row["hidden"] == Hidden.RETURNING or _stands(subject.event, wall)
    ]


def belongings_of(database: sqlite3.Connection, event: Event) -> Belongings:
    """As they are while the event is still in its family."""
    stay = select(database, "SELECT origin FROM held WHERE id = :id", id=bytes.fromhex(event.id))
    held_from = next((Origin(row["origin"]) for row in stay), None)
    if event.kind in kinds.PULL_REQUESTS:
        return Belongings(held_from, refs=tuple(refs_of_request(database, event.id)))
    identifier = event.value("d") or ""
    if event.kind == kinds.ANNOUNCEMENT:
        return Belongings(held_from, host_of(database, RepoAddress(event.pubkey, identifier)))
    heirs = (
        f"SELECT owner FROM repositories {_OF_FAMILY}"
        " AND json_extract(CAST(inherited AS TEXT), '$.id') = :id"
    )
    rows = select(database, heirs, identifier=identifier, id=event.id)
    return Belongings(held_from, heirs=tuple(row["owner"] for row in rows))


def host_of(database: sqlite3.Connection, repo: RepoAddress) -> Host | None:
    own = f"SELECT * FROM repositories {_OF_FAMILY} AND owner = :owner"
    rows = select(database, own, identifier=repo.identifier, owner=repo.owner)
    return next(map(_host, rows), None)


def refs_of_request(database: sqlite3.Connection, event_id: EventId) -> list[PullRef]:
    rows = select(database, "SELECT * FROM pull_refs WHERE id = :id", id=event_id)
    return list(map(_pull_ref, rows))


def identifiers_with_ref(database: sqlite3.Connection, event_id: EventId) -> list[str]:
    rows = select(database, "SELECT DISTINCT identifier FROM pull_refs WHERE id = :id", id=event_id)
    return [row["identifier"] for row in rows]


def state_before(database: sqlite3.Connection, state: State, wall: float) -> State | None:
    """What stands again when this one is deleted. A former state that was deleted has no row."""
    if not _stands(state.event, wall):
        return None  # Its author meant the repository to go at that time.
    rows = select(
        database,
        "SELECT json FROM stored WHERE coordinate = :coordinate AND stage = 'replaced'"
        " AND hidden IS NULL AND EXISTS (SELECT 1 FROM history WHERE id = stored.id)"
        " ORDER BY created_at DESC, id",
        coordinate=state.event.coordinate,
    )
    older = (one for one in _subjects(rows) if state.event.outranks(one.event))
    standing = (one for one in older if _stands(one.event, wall))
    return next((one for one in standing if isinstance(one, State)), None)


def _stands(event: Event, wall: float) -> bool:
    return event.expiration is None or event.expiration > wall


def _subjects(rows: Iterable[sqlite3.Row]) -> Iterator[GitEvent]:
    for row in rows:
        try:
            if subject := parse_git_event(Event.from_json(row["json"])):
                yield subject
        except (Refused, ValueError) as error:
            log.error("skipped a damaged event; `purgatorio verify` lists it: %s", error)


def _requests(rows: Iterable[sqlite3.Row]) -> list[PullRequest]:
    return [subject for subject in _subjects(rows) if isinstance(subject, PullRequest)]


def _host(row: sqlite3.Row) -> Host:
    urls, inherited = row["sources"], row["inherited"]
    return Host(
        RepoAddress(row["owner"], row["identifier"]),
        Hosting(row["hosting"]),
        bool(row["was_served"]),
        row["since"],
        None if urls is None else tuple(filter(None, map(parse_url, urls.split()))),
        row["original"],
        State.parse(Event.from_json(inherited)) if inherited else None,
    )


def _stance(row: sqlite3.Row) -> Stance:
    repo, keys = RepoAddress(row["owner"], row["identifier"]), row["private_with"]
    private_with = None if keys is None else frozenset(keys.split())
    return Stance(repo, bool(row["declines"]), row["private_until"], private_with, row["followed"])


def _pull_ref(row: sqlite3.Row) -> PullRef:
    return PullRef(address(row), row["id"], row["oid"], row["arrived"], row["expires"])
