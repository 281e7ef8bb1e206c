"""What announcements and states mean."""

from itertools import product

import pytest
from dulwich.refs import check_ref_format
from msgspec.structs import replace

from purgatorio import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import MAX_MAINTAINERS, maintainers_by_owner
from purgatorio.nostr.nip34.state import State, is_legal_ref
from tests.support.events import Author

PEOPLE = {name: Author() for name in "abcd"}
KEYS = {name: person.pubkey for name, person in PEOPLE.items()}
ONE, TWO = "1" * 40, "2" * 40


def maintainers(owner, **announcements):
    """Each announcement is a text of comma-separated tags, with letters for keys."""
    siblings = {}
    for author, text in announcements.items():
        tags = [[KEYS.get(word, word) for word in tag.split()] for tag in text.split(",")]
        siblings[KEYS[author]] = Announcement.parse(PEOPLE[author].announce("x", tags=tags))
    found = maintainers_by_owner(siblings)[KEYS[owner]]
    return "".join(name for name, key in KEYS.items() if key in found)


@pytest.mark.parametrize(
    ("announcements", "expected"),
    [
        ({"a": "maintainers b c"}, "abc"),
        ({"a": "maintainers b", "b": "maintainers c a", "c": "maintainers b d"}, "abcd"),
        ({"a": "maintainers nonsense b, maintainers c"}, "abc"),
        ({"a": "maintainers", "b": "maintainers a"}, "a"),
        ({"a": "M a, m b, maintainers b c"}, "a"),
        ({"a": "M a, m b", "b": "M a, m b, m c", "c": "m b, m c"}, "abc"),
        ({"a": "M a, m b", "b": "maintainers a"}, "ab"),
        ({"a": "M a, o b", "b": "M a, m b"}, "a"),
        ({"a": "M a, m b 10", "b": "M a"}, "ab"),
        ({"a": "M a, m b 10 20", "b": "M a"}, "a"),
        ({"a": "M a, m b 10 20 30", "b": "M a"}, "ab"),
        ({"a": "M a, m b 10 defer", "b": "M a"}, "a"),
        ({"a": "M a, m b soon", "b": "M a"}, "a"),
        ({"a": "M a, m b 10 20, m b 30", "b": "M a"}, "ab"),
        ({"a": "M a, m b", "b": "M a, m b 10 20"}, "a"),
        ({"a": "M b, m a", "b": "M b, m a"}, "ab"),
        ({"a": "M b, m a", "b": "M b"}, "b"),
        ({"a": "M b, m a"}, ""),
        ({"a": "M b", "b": "M a"}, ""),
        ({"a": "M a, M b", "b": "M b, m a"}, ""),
        ({"a": "m a, m b", "b": "m a, m b"}, "ab"),
    ],
)
def test_who_maintains_a_repository(announcements, expected):
    assert maintainers("a", **announcements) == expected


def test_a_state_declares_only_legal_branches_and_tags():
    tags = [
        ("d", "x"),
        ("HEAD", "refs/heads/main"),
        ("refs/heads/main", ONE, TWO),
        ("refs/heads/main/nested", TWO),
        ("refs/tags/v1", TWO),
        ("refs/tags/v1^{}", ONE),
        ("refs/heads/alias", "ref: refs/heads/main"),
        *(
            (name, ONE)
            for name in ("refs/heads/../x", "refs/heads/a\nb", "refs/notes/x", "refs/heads/")
        ),
        ("refs/heads/no-value",),
        (),
    ]
    state = State.parse(PEOPLE["a"].event(30618, *tags))
    assert state.refs == (("refs/heads/main", ONE), ("refs/tags/v1", TWO))
    assert (state.symbolic, state.head) == (("refs/heads/alias",), "refs/heads/main")


def test_head_follows_only_a_declared_branch():
    for head in ("refs/heads/absent", "refs/tags/v1"):
        assert State.parse(PEOPLE["a"].state("x", {"refs/tags/v1": ONE}, head)).head is None


@pytest.mark.parametrize("identifier", ["a:b:c", "100% 🔥", "x.git", "%2F"])
def test_addresses_survive_coordinates_and_urls(identifier):
    for repo in (RepoAddress(KEYS["a"], identifier, contributor) for contributor in (False, True)):
        assert RepoAddress.from_url_path(repo.url_path) == repo
        assert RepoAddress.from_coordinate(repo.coordinate).identifier == identifier


@pytest.mark.parametrize(
    "name", ["...git", "%2e%2e.git", "a%2Fb.git", "%00.git", "%ff.git", ".git", "x"]
)
def test_no_url_leaves_its_owners_directory(name):
    assert RepoAddress.from_url_path(f"/{PEOPLE['a'].npub}/{name}") is None


def test_only_short_host_names_and_leading_values_are_looked_at():
    endless = "https://" + "".join(map(chr, range(0x4E00, 0x4E00 + 101)))
    urls = [endless, "https://bücher.example/x", *["ssh://x"] * 30, "https://late.example"]
    announcement = Announcement.parse(PEOPLE["a"].announce("x", *urls))
    assert list(map(str, announcement.clone_urls)) == ["https://xn--bcher-kva.example/x"]


def test_a_long_chain_of_roles_ends_at_the_limit_for_every_owner():
    keys = [f"{number:064x}" for number in range(MAX_MAINTAINERS + 20)]
    template = PEOPLE["a"].announce("x")
    siblings = {}
    for at, key in enumerate(keys):
        tags = (("d", "x"), *(("m", other) for other in keys[max(0, at - 1) : at + 2]))
        siblings[key] = Announcement.parse(replace(template, pubkey=key, tags=tags))
    found = maintainers_by_owner(siblings)
    assert found[keys[0]] == set(keys[:MAX_MAINTAINERS])
    assert found[keys[-1]] == set(keys[-MAX_MAINTAINERS:])
    assert {len(team) for team in found.values()} == {MAX_MAINTAINERS}


def test_ref_names_are_judged_as_dulwich_judges_them():
    parts = ("", "a", "/", ".", ".lock", "@", "{", "\n", "é")
    names = ["".join(some) for some in product(parts, repeat=5)]
    names += [f"a/b{chr(code)}c" for code in range(256)]
    for name in names:
        assert is_legal_ref(name) == check_ref_format(name.encode()), name
