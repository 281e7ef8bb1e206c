"""Reading one family, or a part of it, as the changes that would build it."""

import json
import logging
import sqlite3
from collections.abc import Collection, Iterable, Iterator

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Hosting
from purgatorio.nostr.nip34.git_event import GitEvent, parse_git_event
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.store.bans import hidden_objects, is_hidden, load_bans
from purgatorio.store.changes import Change, Hold, Host, Incomplete, PullRef, Serve
from purgatorio.store.reads import address, select
from purgatorio.urls import parse_url

log = logging.getLogger("purgatorio.store")

_PULL_REQUESTS = tuple(kinds.PULL_REQUESTS)
_OF_FAMILY = "WHERE identifier = :identifier"


def load_families(
    database: sqlite3.Connection, identifiers: Collection[str]
) -> dict[str, list[Change]]:
    return {identifier: list(load_family(database, identifier)) for identifier in identifiers}


def load_family(database: sqlite3.Connection, identifier: str) -> Iterator[Change]:
    """All but the served pull requests and their refs, of which there may be any number."""

    def rows(statement: str) -> Iterator[sqlite3.Row]:
        return select(database, statement, identifier=identifier)

    either = (kinds.ANNOUNCEMENT, kinds.STATE)
    yield from map(
        Serve, _subjects(rows(f"SELECT json FROM events {_OF_FAMILY} AND kind IN {either}"))
    )
    for row in rows(f"SELECT * FROM held {_OF_FAMILY} ORDER BY arrived, rowid"):
        for subject in _subjects([row]):
            stay = (Origin(row["origin"]), row["arrived"], row["expires"], bool(row["dormant"]))
            yield Hold(subject, *stay, frozenset(json.loads(row["found"])))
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
    known = f"SELECT json FROM {{}} WHERE id = :id AND kind IN {_PULL_REQUESTS}"
    anywhere = f"{known.format('events')} UNION ALL {known.format('held')}"
    here = f"SELECT * FROM pull_refs {_OF_FAMILY} AND id = :id"
    requests = (row for one in ids for row in select(database, anywhere, id=bytes.fromhex(one)))
    refs = (row for one in ids for row in select(database, here, id=one, identifier=identifier))
    return _requests(requests), list(map(_pull_ref, refs))


def served_pull_requests(
    database: sqlite3.Connection, identifier: str
) -> tuple[list[PullRequest], list[PullRef]]:
    """With all of the family's pull refs."""
    served = f"SELECT json FROM events {_OF_FAMILY} AND kind IN {_PULL_REQUESTS}"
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
    """With those of the events that a ban hides, which are to come back whole."""
    rows = select(database, f"SELECT oid FROM pull_refs {_OF_FAMILY}", identifier=identifier)
    return frozenset(row["oid"] for row in rows) | hidden_objects(database, identifier)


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
    bans = load_bans(database)
    if is_hidden(database, state.event.id) and state.event not in bans:
        return None  # Its whole repository is banned.
    rows = select(
        database,
        f"SELECT json FROM history INDEXED BY history_by_author {_OF_FAMILY}"
        " AND author = :author AND id != :id ORDER BY at DESC, rowid DESC",
        identifier=state.identifier,
        author=state.event.pubkey,
        id=state.event.id,
    )
    older = (one for one in _subjects(rows) if state.event.outranks(one.event))
    free = (one for one in older if not (one.event in bans or is_hidden(database, one.event.id)))
    standing = (one for one in free if _stands(one.event, wall))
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
    flags, urls = (bool(row["was_served"]), bool(row["keeps_refs"])), row["sources"]
    sources = None if urls is None else tuple(filter(None, map(parse_url, urls.split())))
    repo = RepoAddress(row["owner"], row["identifier"])
    return Host(repo, Hosting(row["hosting"]), *flags, row["since"], sources)


def _pull_ref(row: sqlite3.Row) -> PullRef:
    return PullRef(address(row), row["id"], row["oid"], row["arrived"], row["expires"])
