import pytest

from purgatorio.urls import WEBSOCKET, parse_authority, parse_url, why_unfetchable


@pytest.mark.parametrize("user", ["alice@", "alice%40work@", "other.example@", "@", ""])
def test_a_users_name_is_dropped_from_a_clone_url(user):
    text = f"https://{user}git.example/r.git"
    assert (str(parse_url(text)), why_unfetchable(text)) == ("https://git.example/r.git", None)


def test_relays_and_domains_have_no_users():
    assert parse_url("wss://alice@relay.example", WEBSOCKET) is None
    with pytest.raises(ValueError, match="HOST"):
        parse_authority("alice@git.example")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ssh://git@git.example/r.git", "ssh is not"),
        (" SSH://git.example:2222/r.git", "ssh is not"),
        ("git+ssh://git.example/r.git", "ssh is not"),
        ("git@git.example:alice/r.git", "ssh is not"),
        ("git.example:r.git", "ssh is not"),
        ("git://git.example/r.git", "git:// protocol"),
        ("nostr://npub1x/r", "names events"),
        ("https://alice:hunter2@git.example/r.git", "password"),
        ("https://:hunter2@git.example/r.git", "password"),
        ("https://git.example:8443/r.git?by=a@b", "query"),
        ("https://git.example:port/r.git", "well-formed"),
        ("https://git.example/" + "r" * 3000, "longer than"),
        ("file:///srv/r.git", "a path"),
        ("/srv/r.git", "a path"),
        ("C:\\r.git", "a path"),
        ("ext::helper", "only http"),
        ("ftp://git.example/r.git", "only http"),
        ("git.example/r.git", "only http"),
        ("", "only http"),
    ],
)
def test_a_skipped_url_is_explained_without_being_quoted(text, cause):
    advice = why_unfetchable(text)
    assert cause in advice
    assert "hunter2" not in advice
