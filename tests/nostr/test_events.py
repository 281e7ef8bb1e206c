"""Ids, signatures and names, against an independent library."""

import json

import nostr_sdk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from purgatorio import Event, Refused
from purgatorio.nostr import bech32
from purgatorio.testing import Signer

KEYS = nostr_sdk.Keys.generate()
AWKWARD = '/ \\ " \n\r\t\b\f \x00\x01\x1f \x7f \u2028 é 🔥'


@given(st.text() | st.just(AWKWARD), st.text())
def test_we_and_nostr_sdk_accept_each_others_events(content, value):
    tags = [nostr_sdk.Tag.parse(["x", value])]
    theirs = nostr_sdk.EventBuilder(nostr_sdk.Kind(1), content).tags(tags).sign_with_keys(KEYS)
    Event.from_json(theirs.as_json()).verify()
    ours = Signer().sign(1, [("x", value)], content)
    assert nostr_sdk.Event.from_json(ours.to_json().decode()).verify()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"content": "other"}, "the id does not match"),
        ({"sig": "0" * 128}, "the signature does not verify"),
        ({"sig": "ab"}, "hex digits"),
        ({"id": "A" * 64}, "hex digits"),
        ({"pubkey": "a" * 64 + "\n"}, "hex digits"),
    ],
)
def test_a_forgery_is_named(change, cause):
    with pytest.raises(Refused, match=cause):
        replace(Signer().sign(1), **change).verify()


@pytest.mark.parametrize(
    "change",
    [
        {"created_at": 1.5},
        {"created_at": -1},
        {"created_at": 2**63},
        {"kind": 65536},
        {"kind": True},
        {"tags": [["a", 1]]},
        {"tags": None},
        {"content": "\ud800"},
    ],
)
def test_a_malformed_event_is_invalid(change):
    fields = json.loads(Signer().sign(1).to_json()) | change
    with pytest.raises(Refused, match=r"^invalid: "):
        Event.from_json(json.dumps(fields))


def test_the_npub_from_nip_19():
    npub = "npub10elfcs4fr0l0r8af98jlmgdh9c8tcxjvz9qkw038js35mp4dma8qzvjptg"
    key = "7e7e9c42a91bfef19fa929e5fda1b72e0ebc1a4c1141673e2794234d86addf4e"
    assert (bech32.decode_npub(npub), bech32.encode_npub(key)) == (key, npub)
    for wrong in (npub[:-1] + "q", npub[:-1], npub.replace("l", "L"), "nsec" + npub[4:], "npub1"):
        with pytest.raises(ValueError, match="npub"):
            bech32.decode_npub(wrong)


def test_a_long_naddr_from_nostr_sdk():
    relays = ("wss://relay.example/one", "ws://127.0.0.2:7334/two")
    coordinate = nostr_sdk.Coordinate(nostr_sdk.Kind(30617), KEYS.public_key(), "a:b é")
    naddr = nostr_sdk.Nip19Coordinate(coordinate, [nostr_sdk.RelayUrl.parse(r) for r in relays])
    expected = bech32.Naddr(30617, KEYS.public_key().to_hex(), "a:b é", relays)
    assert bech32.decode_naddr(naddr.to_bech32()) == expected
