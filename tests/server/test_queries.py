"""SQL queries and live matching, against a matcher too simple to be wrong."""

from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from purgatorio.errors import Refused
from purgatorio.nostr.event import Event
from purgatorio.nostr.filter import Filter, FilterIndex
from purgatorio.store import queries
from purgatorio.store.database import open_for_writing
from tests.support.store import plant

NOW = 100
IDS = [f"{number * 37 % 256:02x}" * 32 for number in range(40)]
AUTHORS = ["a" * 64, "b" * 64, "c" * 64]
KINDS = [1, 7, 1621]
VALUES = ["x", "X", "", "1", "é'\"\n", "x\0y"]

tags = st.one_of(
    st.tuples(st.sampled_from(["a", "A", "t", "tt"]), st.sampled_from(VALUES), st.just("x")),
    st.sampled_from([("a", "x"), ("a",), (), ("expiration", "100"), ("expiration", "101")]),
)
bodies = st.tuples(
    st.sampled_from(AUTHORS), st.integers(0, 4), st.sampled_from(KINDS), st.lists(tags, max_size=4)
)
event_lists = st.lists(bodies, min_size=15, max_size=len(IDS)).map(
    lambda found: [
        Event(event_id, author, at, kind, tuple(tags), "one\ntwo", "0" * 128)
        for event_id, (author, at, kind, tags) in zip(IDS, found, strict=False)
    ]
)


def some(name, values):
    return st.tuples(st.just(name), st.lists(st.sampled_from(values), max_size=len(values)))


conditions = st.one_of(
    some("ids", IDS),
    some("authors", AUTHORS),
    some("kinds", KINDS),
    *(some(name, VALUES) for name in ("#a", "#A", "#t")),
    st.tuples(st.sampled_from(["since", "until", "limit", "unknown"]), st.integers(0, 5)),
)
filters = st.lists(conditions, max_size=3).map(dict)
requests = st.lists(st.lists(filters, min_size=1, max_size=3), min_size=4, max_size=8)


def naively_matches(wanted, event):
    for key, value in wanted.items():
        if key.startswith("#") and not any(t[:2] == (key[1], v) for t in event.tags for v in value):
            return False
    return (
        event.id in wanted.get("ids", IDS)
        and event.pubkey in wanted.get("authors", AUTHORS)
        and event.kind in wanted.get("kinds", KINDS)
        and wanted.get("since", 0) <= event.created_at <= wanted.get("until", NOW)
    )


def newest_first(events):
    return sorted(events, key=lambda event: (-event.created_at, event.id))


def stored(events):
    database = open_for_writing(Path(":memory:"))
    for event in events:
        plant(database, event)
    return closing(database)


@given(event_lists, requests, st.integers(1, 20))
def test_queries_agree_with_the_naive_matcher(events, requests, cap):
    alive = newest_first(event for event in events if event.expiration != NOW)
    with stored(events) as database:
        for request in requests:
            parsed = [Filter.parse(wanted) for wanted in request]
            matches = [[e for e in alive if naively_matches(wanted, e)] for wanted in request]
            limited = [m[:cap][: w.get("limit")] for w, m in zip(request, matches, strict=True)]

            found = queries.load(database, queries.find(database, parsed, NOW, cap))
            assert list(map(Event.from_json, found)) == newest_first(set().union(*limited))
            assert queries.count(database, parsed, NOW) == len(set().union(*matches))
            assert queries.items(database, parsed[0], NOW, cap) == sorted(
                (event.created_at, bytes.fromhex(event.id)) for event in limited[0]
            )


@given(event_lists, requests)
def test_live_matching_agrees_with_the_naive_matcher(events, requests):
    index = FilterIndex()
    for owner, request in enumerate(requests):
        index.add(owner, [Filter()])
        index.add(owner, map(Filter.parse, request))
    index.remove(0)
    for event in events:
        assert sorted(index.matching(event)) == [
            owner
            for owner, request in enumerate(requests)
            if owner and any(naively_matches(wanted, event) for wanted in request)
        ]


def test_live_matching_tries_only_filters_that_share_a_value():
    tried = []

    class Watched(Filter):
        def matches(self, event, _):
            tried.append(self)
            return Filter.matches(self, event)

    index = FilterIndex()
    for number in range(1000):
        index.add(number, [Watched.parse({"kinds": [1], "#a": [str(number)]})])
    assert index.matching(Event(IDS[0], AUTHORS[0], 0, 1, (("a", "7"),), "", "")) == [7]
    assert len(tried) == 1


@pytest.fixture(scope="module")
def crowded():
    """Everything is of one kind and has one tag in common, but one author is rare."""
    events = (
        Event(f"{n:064x}", AUTHORS[n % 30 == 0], n, 1, (("a", str(n % 2)), ("k", "1")), "", "")
        for n in range(18_000)
    )
    with stored(events) as database:
        yield database


@pytest.mark.parametrize(
    "wanted",
    [
        {},
        {"#a": ["0"]},
        {"#a": ["0", "1"]},
        {"kinds": [1, 7]},
        {"authors": AUTHORS},
        {"#a": ["1"], "kinds": [1], "until": 9000},
        {"#k": ["1"], "authors": [AUTHORS[1]]},
        {"#k": ["1"], "ids": [f"{n:064x}" for n in range(200)]},
    ],
)
def test_a_query_does_not_visit_every_match(crowded, wanted):
    thousands_of_steps = []
    crowded.set_progress_handler(lambda: thousands_of_steps.append(1), 1000)
    assert len(queries.find(crowded, [Filter.parse(wanted)], NOW, 200)) == 200
    assert len(thousands_of_steps) < 60


def test_an_event_that_takes_over_a_deleted_row_is_not_sent_in_its_place():
    first, second = (Event(event_id, AUTHORS[0], 0, 1, (), "", "") for event_id in IDS[:2])
    with stored([first]) as database:
        matches = queries.find(database, [Filter()], NOW, 10)
        database.execute("DELETE FROM events")
        plant(database, second)
        assert queries.load(database, matches) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "object"),
        ('{"ids": ["abc"]}', "64 lowercase hex"),
        ('{"authors": "%s"}' % ("a" * 64), "list"),
        ('{"kinds": [true]}', "integers"),
        ('{"kinds": [65536]}', "65535"),
        ('{"since": 1.5}', "since"),
        ('{"limit": -1}', "limit"),
        ('{"#a": [1]}', "strings"),
        ('{"#title": ["x"]}', "one-letter"),
        ('{"#a": ["%s"]}' % ("x" * 1025), "1024"),
        (f'{{"kinds": {[1] * 100_001}}}', "100000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_filter_is_refused_with_its_cause(text, cause):
    with pytest.raises(Refused, match=f"^invalid: .*{cause}"):
        Filter.parse(msgspec.json.decode(text))
