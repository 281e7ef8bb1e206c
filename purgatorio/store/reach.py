"""How far bans reach: what they name, and all that belongs to banned repositories alone."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import maintainers_by_owner
from purgatorio.nostr.nip34.bans import Bans
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.store.bans import Belongings

Events = dict[EventId, Event]


@dataclass(frozen=True, slots=True)
class _Family:
    fallen: list[str]
    """The names of its banned repositories, a coordinate first."""
    lost_states: list[Event]
    standing: set[EventId]
    """The announcements and states of the repositories that stay in view."""


def reach_of(database: sqlite3.Connection, bans: Bans) -> dict[EventId, tuple[Event, str | None]]:
    """Each event, with the banned repository that it belongs to, if any.

    The answer is the same whether those events are served, held or hidden by now.
    """
    stored = _Stored(database)
    named = {one.id: one for target in bans.targets for one in stored.named_by(target)}
    named |= {one.id: one for one in stored.hidden if one in bans}
    listed = defaultdict(list)
    for repo in filter(None, map(RepoAddress.from_coordinate, bans.targets | stored.discussed())):
        if repo in bans:
            listed[repo.identifier].append(repo)
    family = cache(lambda name: _family(stored, bans, name, listed.get(name, [])))

    identifiers = set(listed)
    identifiers |= {identifier_of(e) or "" for e in named.values() if e.kind in kinds.REPOSITORY}
    homes = stored.add_homes([name for one in identifiers for name in family(one).fallen])
    below: Events = {}
    under: dict[EventId, str] = {}
    for identifier in identifiers:
        stored.add_held_requests(identifier)
        fallen, states = family(identifier).fallen, family(identifier).lost_states
        if not fallen:
            continue
        named |= {state.id: state for state in states}
        roots = [*fallen, *(name for state in states for name in state.names)]
        below |= (found := _walk(roots, stored.naming, lambda event: event.names))
        under |= {key: homes[key] if homes.get(key) in fallen else fallen[0] for key in found}

    # Those that also lead up to a repository in view stay.
    starts = (name for event in below.values() for name in event.references)
    above = below | _walk(starts, stored.called, lambda event: event.references)
    naming = _by_names(above.values(), lambda event: event.references)
    anchors = (
        name
        for name in naming
        for one in (stored.called(name) if name not in above else ())
        if one.kind in kinds.REPOSITORY and one.id in family(identifier_of(one)).standing
    )
    staying = _walk(anchors, lambda name: naming.get(name, ()), lambda event: event.names)
    going = {key: event for key, event in below.items() if key not in staying}
    return {
        key: (one, under[key] if key in going else None) for key, one in (named | going).items()
    }


def _family(stored: "_Stored", bans: Bans, identifier: str, listed: list[RepoAddress]) -> _Family:
    """`listed` repositories are banned, and need not be announced any more."""
    events = stored.announcements_and_states(identifier)
    announced = [Announcement.parse(e) for e in events if e.kind == kinds.ANNOUNCEMENT]
    states = [event for event in events if event.kind == kinds.STATE]
    free = {one.event.pubkey: one for one in announced if one.event not in bans}
    banned = {one.event.pubkey: one for one in announced if one.event.pubkey not in free}
    fallen = [one.address.coordinate for one in banned.values()]
    fallen += (one.event.id for one in banned.values())
    own = (RepoAddress(state.pubkey, identifier) for state in states)
    repos = [*listed, *(repo for repo in own if repo in bans)]

    hosts = {owner: served for owner, served in stored.hosts(identifier).items() if owner in free}
    before, after = maintainers_by_owner(free | banned), maintainers_by_owner(free)
    losing = {*banned, *(repo.owner for repo in repos)}.union(*map(before.__getitem__, banned))
    keeping = set(hosts).union(*(after[owner] for owner, served in hosts.items() if served))
    return _Family(
        [*fallen, *(repo.coordinate for repo in repos)],
        [state for state in states if state.pubkey in losing and state.pubkey not in keeping],
        {free[owner].event.id for owner, served in hosts.items() if served}
        | {state.id for state in states if state.pubkey in keeping},
    )


def _walk(
    starts: Iterable[str],
    step: Callable[[str], Iterable[Event]],
    onward: Callable[[Event], Iterable[str]],
) -> Events:
    """Through discussion only: repositories, deletions and profiles stand by themselves."""
    found: Events = {}
    queue = list(seen := set(starts))
    for name in queue:
        for event in step(name):
            if event.id not in found and event.kind not in kinds.NEED_NO_RELATION:
                found[event.id] = event
                queue += (fresh := set(onward(event)) - seen)
                seen |= fresh
    return found


def _by_names(
    events: Iterable[Event], names: Callable[[Event], Iterable[str]]
) -> defaultdict[str, list[Event]]:
    index = defaultdict(list)
    for event in events:
        for name in names(event):
            index[name].append(event)
    return index


class _Stored:
    """Served, held and hidden events as one. Only the first have their tags in a table."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute
        self.hidden = list(self._events("hidden"))
        self._called = _by_names(self.hidden, lambda event: event.names)
        self._naming = _by_names(self.hidden, lambda event: event.references)
        remembered = "SELECT lower(hex(id)), under FROM hidden WHERE under IS NOT NULL"
        self._homes: dict[EventId, str] = dict(self._execute(remembered))
        for event_id, repository in self._homes.items():
            self._naming[repository] += self._called[event_id]

    def discussed(self) -> set[str]:
        """The coordinates of the repositories that have discussion, announced or not."""
        return {*self._homes.values(), *(one for (one,) in self._execute("SELECT repo FROM usage"))}

    def add_homes(self, repositories: list[str]) -> dict[EventId, str]:
        """A reply belongs to its repository even when its issue is deleted. Return whose each is.

        An event that refers to nothing is only named, perhaps by other repositories too.
        """
        rows = self._execute(
            "SELECT repo, lower(hex(id)) FROM homes CROSS JOIN events USING (seq)"
            " WHERE repo IN (SELECT value FROM json_each(?)) AND expiration IS NOT 0",
            (json.dumps(repositories),),
        )
        for repository, event_id in rows.fetchall():
            self._homes[event_id] = repository
            own = self._events("events WHERE id = ?", bytes.fromhex(event_id))
            self._naming[repository] += (event for event in own if any(event.references))
        return self._homes

    def named_by(self, target: str) -> Iterator[Event]:
        """The served and held events that a ban names."""
        condition, values = condition_for(target)
        for table in ("events", "held"):
            yield from self._events(f"{table} WHERE {condition} AND expiration IS NOT 0", *values)

    def called(self, name: str) -> list[Event]:
        if name in self._called:
            return self._called[name]
        column, value = ("id", bytes.fromhex(name)) if is_hex32(name) else ("coordinate", name)
        self._called[name] = list(self._events(f"events WHERE {column} = ?", value))
        return self._called[name]

    def naming(self, name: str) -> Iterator[Event]:
        yield from self._naming.get(name, ())
        yield from self._events(
            "tags CROSS JOIN events USING (seq)"
            " WHERE name IN ('a', 'A', 'e', 'E', 'q') AND value = ? AND expiration IS NOT 0",
            name,
        )

    def add_held_requests(self, identifier: str) -> None:
        for event in self._events("held WHERE identifier = ? AND expiration IS NOT 0", identifier):
            for name in event.references:
                self._naming[name].append(event)

    def announcements_and_states(self, identifier: str) -> list[Event]:
        own = f"WHERE identifier = ? AND kind IN {tuple(kinds.REPOSITORY)}"
        live = (f"{table} {own} AND expiration IS NOT 0" for table in ("events", "held"))
        return [e for rows in (f"hidden {own}", *live) for e in self._events(rows, identifier)]

    def hosts(self, identifier: str) -> dict[Pubkey, bool]:
        """The owners of repositories, each with whether it is served, or would be."""
        found = {}
        own = f"WHERE identifier = ?1 AND kind = {kinds.ANNOUNCEMENT}"
        for (text,) in self._execute(f"SELECT belongings FROM hidden {own}", (identifier,)):
            if (kept := Belongings.from_json(text)).host:
                found[kept.host.repo.owner] = kept.held_from is None
        hosted = (
            f"SELECT owner, owner IN (SELECT lower(hex(pubkey)) FROM events {own})"
            " FROM repositories WHERE identifier = ?1"
        )
        return found | dict(self._execute(hosted, (identifier,)))

    def _events(self, rows: str, *values: object) -> Iterator[Event]:
        for (text,) in self._execute(f"SELECT json FROM {rows}", values).fetchall():
            with suppress(Refused):  # A damaged row is for `verify`, and must not stop a ban.
                yield Event.from_json(text)


def condition_for(target: str) -> tuple[str, tuple[object, ...]]:
    """What a ban names, in any table that begins like `events`."""
    match target.split(":", 2):
        case [event_id]:
            return "id = ?", (bytes.fromhex(event_id),)
        case ["", key]:
            return "pubkey = ?", (bytes.fromhex(key),)
        case [kind, key]:
            return "pubkey = ? AND +kind = ?", (bytes.fromhex(key), int(kind))
        case [kind, "", identifier]:
            return "kind = ? AND substr(coordinate, 72) = ?", (int(kind), identifier)
        case parts:
            return "pubkey = ? AND coordinate = ?", (bytes.fromhex(parts[1]), target)
