"""Role tags, plain maintainers and their mixtures."""

import random

import pytest
from msgspec.structs import replace

from purgatorio.nostr.nip34.announcement import MAX_NAMED_KEYS, Announcement
from purgatorio.nostr.nip34.authority import MAX_MAINTAINERS, maintainers_by_owner
from tests.support.events import Author

PEOPLE = {name: Author() for name in "abcd"}
SPELLINGS = {
    word: text
    for name, one in PEOPLE.items()
    for word, text in [
        (name, one.pubkey),
        (name.upper(), one.pubkey.upper()),
        (f"npub-{name}", one.npub),
        (f"nostr:{name}", f"nostr:{one.npub}"),
    ]
}
TEMPLATE = PEOPLE["a"].announce("x")
MANY = [f"{number:064x}" for number in range(1000)]


def announced(key, tags):
    return Announcement.parse(replace(TEMPLATE, pubkey=key, tags=(("d", "x"), *tags)))


def teams(tags_by_key):
    return maintainers_by_owner({key: announced(key, tags) for key, tags in tags_by_key.items()})


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        # Role tags count wherever they are in a chain.
        ("a: maintainers b; b: m b 100 200", "a"),
        ("a: maintainers b; b: m a, m b 100 200, m c", "a"),
        ("a: maintainers b; b: o b", "a"),
        ("a: maintainers b; b: M a, o b, maintainers a c", "a"),
        ("a: maintainers b; b: M b", "a"),
        ("a: maintainers b; b: M b, m a, m d", "ab"),
        ("a: maintainers b; b: M b, m a, m d; d: maintainers c", "ab"),
        ("a: maintainers b; b: M b, m a, m d; d: maintainers b c", "abcd"),
        ("a: maintainers b; b: maintainers c; c: o c, m d", "ab"),
        ("a: maintainers b c; b: m c", "abc"),
        ("a: m b; b: m c; c: m a", "a"),
        ("a: o c, maintainers b", "a"),
        ("a: m, maintainers b", "a"),
        # The root.
        ("a: m a 1 2, m b; b: m a", ""),
        ("a: M b, m a 1 2; b: M b, m a", "b"),
        ("a: M b; b: maintainers a", ""),
        ("a: M b; b: M b, M c, m a", ""),
        ("a: M b; b: M c; c: M c, m a, m b", "abc"),
        ("a: M b, m c; b: M c, m b 1 2; c: M c, m a", ""),
        ("a: M b, m c; b: M c, m b soon; c: M c, m a", "ac"),
        ("a: M b, m c; b: M c, m b 1 defer; c: M c, m a", "ac"),
        # Times.
        ("a: m b +10; b: m a", "ab"),
        ("a: m b -10; b: m a", "a"),
        (f"a: m b {2**64 - 1}, m c {2**64}, m d {'9' * 5000}; b: m a; c: m a; d: m a", "ab"),
        ("a: m b 10 defer 30; b: m a", "a"),
        ("a: m b; b: m a, m b, M b 10 defer", "a"),
        ("a: m b; b: m a, m b 10, M b 10 defer", "a"),
        ("a: m b; b: m a, m b 11, M b 10 defer", "ab"),
        # Keys.
        ("a: M A, m B; b: M A", "ab"),
        ("a: M a, M A", "a"),
        ("a: maintainers B npub-c nostr:d", "abcd"),
        ("a: m b; b: m a, m B 10 20", "ab"),
        ("a: m b; b: m a, m b 10 20, m B 30", "a"),
    ],
    ids=lambda value: value[:70],
)
def test_who_maintains_the_first_authors_repository(story, expected):
    tags = {
        SPELLINGS[line[0]]: [
            tuple(SPELLINGS.get(word, word) for word in tag.split()) for tag in line[2:].split(",")
        ]
        for line in story.split("; ")
    }
    assert teams(tags)[SPELLINGS["a"]] == {SPELLINGS[name] for name in expected}


def test_the_limit_on_named_keys_hides_neither_the_lead_nor_the_author():
    author, lead, *others = MANY[:200]
    found = announced(author, [*(("m", key) for key in others), ("m", author), ("M", lead)])
    assert found.named == {lead, *others[: MAX_NAMED_KEYS - 1]}
    assert (found.leads, found.resigned) == ({lead}, False)


@pytest.mark.parametrize("tag", ["maintainers", "m"])
def test_siblings_with_one_team_share_one_set(tag):
    keys = MANY[:200]
    found = teams(
        {key: [(tag, keys[at - 1]), (tag, keys[at - 199])] for at, key in enumerate(keys)}
    )
    assert found[keys[0]] == set(keys)
    assert len(set(map(id, found.values()))) == 1


def test_a_ring_beyond_the_limit_keeps_each_owners_nearest():
    found = teams({key: [("maintainers", MANY[at - 999])] for at, key in enumerate(MANY[:1000])})
    for at in (0, 500, 999):
        assert found[MANY[at]] == set((MANY * 2)[at : at + MAX_MAINTAINERS])


def test_a_long_chain_of_leads_has_one_root_and_a_ring_has_none():
    chain = {key: [("M", MANY[min(at + 1, 999)])] for at, key in enumerate(MANY)}
    assert set(teams(chain).values()) == {frozenset({MANY[-1]})}
    assert set(teams(chain | {MANY[-1]: [("M", MANY[0])]}).values()) == {frozenset()}


def test_the_order_of_siblings_changes_nothing():
    chance, keys = random.Random(1), MANY[:6]
    for _ in range(300):
        tags = {}
        for key in keys:
            names = chance.choice([["maintainers"], ["m"], ["M", "m", "m", "o"]])
            tags[key] = [(chance.choice(names), other) for other in chance.sample(keys, 2)]
        assert teams(tags) == teams(dict(reversed(tags.items())))
