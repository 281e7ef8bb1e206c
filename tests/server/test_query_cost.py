"""What a query costs, counted in the steps of SQLite's virtual machine."""

import random
import sqlite3

import pytest

from purgatorio.nostr.event import Event
from purgatorio.nostr.filter import Filter
from purgatorio.store import queries
from tests.server.test_queries import (
    AUTHORS,
    KINDS,
    NOW,
    VALUES,
    naively_matches,
    newest_first,
    stored,
)

YEAR = 365 * 86400
AUTHOR = "a" * 64
DATINGS = {
    "in a burst at the end": lambda n, size: YEAR - n % 60 if n < 600 else n * YEAR // size,
    "in a burst at the start": lambda n, size: n % 60 if n < 600 else n * YEAR // size,
    "all in one second": lambda n, size: YEAR,
    "at random": lambda n, size: random.Random(n).randrange(YEAR),
}


def issue(number, created_at, *tags):
    return Event(f"{number:064x}", AUTHOR, created_at, 1621, tags, "", "")


def hundreds_of_steps(database, ask):
    steps = []
    database.set_progress_handler(lambda: steps.append(1), 100)
    return ask(), len(steps)


@pytest.mark.parametrize("dating", DATINGS)
def test_one_selective_condition_sets_the_cost_however_events_are_dated(dating):
    """`#a` matches 600 issues. `#p` matches five of those, and all the others."""

    def costs(size):
        events = (
            issue(n, DATINGS[dating](n, size), ("a", str(n < 600)), ("p", str(5 <= n < 600)))
            for n in range(size)
        )
        with stored(events) as database:
            for people in (["False"], ["False", "nobody"]):
                wanted = [Filter.parse({"kinds": [1621], "#p": people, "#a": ["True"]})]
                for ask in (
                    lambda wanted=wanted: len(queries.find(database, wanted, NOW, 5000)),
                    lambda wanted=wanted: queries.count(database, wanted, NOW),
                ):
                    found, cost = hundreds_of_steps(database, ask)
                    assert found == 5
                    yield cost

    for small, large in zip(list(costs(2000)), list(costs(8000)), strict=True):
        assert large <= 1.2 * small


@pytest.mark.parametrize(
    "long_lists", [["ids"], ["authors"], ["#e"], ["#e", "#E"], ["ids", "#e"]], ids="+".join
)
def test_long_lists_cost_their_length_and_need_few_variables(long_lists):
    keys = frozenset(f"{n:064x}" for n in range(20_000))
    events = [
        Event(key, key, n, 1621, (("e", key), ("E", key)), "", "")
        for n, key in enumerate(f"{n:064x}" for n in range(19_700, 20_300))
    ]
    wanted = Filter(
        ids=keys if "ids" in long_lists else None,
        authors=keys if "authors" in long_lists else None,
        kinds=frozenset([1621]),
        tags=tuple((name[1], keys) for name in long_lists if name.startswith("#")),
    )
    with stored(events) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 100)
        found, cost = hundreds_of_steps(
            database, lambda: queries.find(database, [wanted], NOW, 500)
        )
        assert [match[1] for match in found] == [event.id for event in events[299::-1]]
        assert queries.count(database, [wanted], NOW) == 300
    assert cost * 100 < 100 * len(keys) * len(long_lists)


@pytest.mark.parametrize("seconds", [1, 7, 90])
def test_races_that_stop_short_lose_nothing(seconds):
    """There are more events than two races read, and many share the second where one stops."""
    chance = random.Random(seconds)
    events = [
        Event(
            f"{number:064x}",
            chance.choice(AUTHORS),
            chance.randrange(seconds),
            chance.choice(KINDS),
            tuple((name, chance.choice(VALUES)) for name in chance.sample("aAt", 2)),
            "",
            "",
        )
        for number in range(4000)
    ]
    choices = {"authors": AUTHORS, "kinds": KINDS, "#a": VALUES, "#A": VALUES, "#t": VALUES}
    every_id = {"ids": {event.id for event in events}}
    with stored(events) as database:
        for _ in range(30):
            names = chance.sample(sorted(choices), chance.randint(2, 4))
            wanted = {name: chance.sample(choices[name], chance.randint(1, 3)) for name in names}
            bounds = {"since": seconds // 4, "until": seconds * 3 // 4, "limit": 50}
            wanted |= chance.sample(sorted(bounds.items()), chance.randint(0, 2))
            matches = [e.id for e in newest_first(events) if naively_matches(wanted | every_id, e)]
            for cap in (1, 30, 200, 900):
                found = queries.find(database, [Filter.parse(wanted)], NOW, cap)
                assert [match[1] for match in found] == matches[:cap][: wanted.get("limit")]
            assert queries.count(database, [Filter.parse(wanted)], NOW) == len(matches)
