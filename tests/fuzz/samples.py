"""Well-formed inputs for a fuzzer to start from, and words for it to put in."""

import hashlib
import json

from dulwich.protocol import pkt_line

from purgatorio.nostr import bech32
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.negentropy import Initiator, Items, respond

DOMAIN = "here.example"
AUTHOR = Signer(bytes([1]) * 32)
OID = "a1" * 20
COORDINATE = f"30617:{AUTHOR.pubkey}:repo"


def item(number):
    return number // 3, hashlib.sha256(bytes([number])).digest()


ITEMS = Items(map(item, range(200)))

_CLONE = ("clone", f"https://{DOMAIN}/prs/{AUTHOR.npub}/repo.git", "http://[::1]:80/x")
_TAGS = {
    30617: [("d", "repo"), _CLONE, ("relays", f"wss://{DOMAIN}"), ("M", AUTHOR.pubkey, "1")],
    30618: [("d", "repo"), ("HEAD", "ref: refs/heads/a"), ("refs/heads/a", OID)],
    1618: [("a", COORDINATE), ("c", OID), _CLONE],
    1621: [("a", COORDINATE), ("t", "bug"), ("t", "é"), ("expiration", "9999999999")],
    5: [("e", "b2" * 32), ("a", f"30023:{AUTHOR.pubkey}:x")],
    62: [("relay", "wss://elsewhere.example")],
}
EVENTS = [
    AUTHOR.sign(kind, tags, "Some\n“text”", number)
    for number, (kind, tags) in enumerate(_TAGS.items(), 100)
]


def _json(*values):
    return [json.dumps(value).encode() for value in values]


def _packets(*lines):
    return b"".join(map(pkt_line, lines))


_events = [json.loads(event.to_json()) for event in EVENTS]
_filters = [
    {"kinds": [1621, 5], "authors": [AUTHOR.pubkey], "since": 1, "until": 200, "limit": 2},
    {"#a": [COORDINATE], "#t": ["bug", "é"]},
    {"ids": [EVENTS[0].id]},
]
_opening = Initiator(Items([ITEMS[number] for number in range(0, 200, 2)])).opening()
_naddr = b"\0\4repo\1\7wss://a\2\x20" + bytes(32) + b"\3\4\0\0\x77\x99"
_oid = OID.encode()

CREDENTIAL = AUTHOR.sign(27235, [("u", f"https://{DOMAIN}/x.git"), ("method", "GET")], "", 1)

SAMPLES = {
    "events": _json(*_events),
    "client_frames": [
        *_json(["EVENT", _events[3]], ["AUTH", _events[0]], ["COUNT", "c", _filters[0]], ["REQ"]),
        b"\n".join(_json(["REQ", "s", *_filters], ["CLOSE", "s"])),
        b"\n".join(
            _json(["NEG-OPEN", "n", {}, "6100000200"], ["NEG-MSG", "n", "61"], ["NEG-CLOSE", "n"])
        ),
    ],
    "peer_frames": _json(
        ["EVENT", "1", _events[0]],
        ["CLOSED", "1", "rate-limited: slow down"],
        ["NEG-MSG", "1", "61"],
        ["AUTH", "challenge"],
        ["NOTICE", "too many filters"],
    ),
    "event_files": [
        b"\n".join(_json(_events[1], ["EVENT", "s", _events[4]], ["EOSE", "s"])),
        json.dumps(_events[4:], indent=1).encode(),
        json.dumps(_events[5]).encode("utf-16"),
    ],
    "filters": _json(*_filters),
    "push_commands": [
        _packets(b"%s %s refs/heads/a\0report-status side-band-64k\n" % (_oid, _oid), None),
        _packets(b"shallow %s\n" % _oid, b"%s %s refs/nostr/%s" % (_oid, _oid, b"b2" * 32), None),
    ],
    "fetch_replies": [
        _packets(b"# service=git-upload-pack\n", None, _oid + b" refs/heads/a\0thin-pack\n", None),
        _packets(b"packfile\n", b"\2progress", b"\1PACK", None),
        _packets(b"ACK %s\n" % _oid, b"ACK %s\n" % _oid, b"\1PACK", b"\3broken"),
        _packets(b"NAK\n") + b"PACK",
        _packets(b"ERR not our ref " + _oid),
    ],
    "negentropy": [_opening, respond(ITEMS, _opening)[:400], Initiator(Items([])).opening()],
    "bech32": [AUTHOR.npub.encode(), bech32.encode("naddr", _naddr).encode(), _naddr],
    "urls": [
        b"https://Host.example:8443/a/b.git/",
        b"ws://[2001:db8::1]:80/",
        "http://bücher.example./%41".encode(),
        f"/prs/{AUTHOR.npub}/a%20b.git".encode(),
        COORDINATE.encode(),
    ],
    "pasted_names": [
        f"nostr://{AUTHOR.npub}/relay.example/a%20b".encode(),
        b"nostr://user@alice@host.example/ssh/a",
        f"https://host.example/{AUTHOR.npub}/a.git/issues/{'a' * 64}?x".encode(),
        f"nostr:{bech32.encode('naddr', _naddr)}".encode(),
    ],
    "credentials": [CREDENTIAL.to_json(), b"Nostr e30="],
    "diffs": [
        b'diff --git a/a "b/\\303"\nrename to b\n--- a/a\n+++ b/b\n@@ -1,2 +1 @@ f\n-a\n+b\n c\n',
        b"Subject\n---\ndiff --git a/a b/a\nnew file mode 100644\nBinary files differ\n-- \n2.39",
    ],
}

WORDS = [
    *(rb"\ud800", rb"\u0000", rb"\"", b"null", b"true", b"[]", b"{}", b'""', b"-1", b"1.5"),
    *(b"1e999", b"9" * 19, b"9" * 400, b"[" * 1200, b"\xff", b"\0", b"\r\n", b" ", b",", b":"),
    *(b"0000", b"0001", b"0002", b"0003", b"0004", b"ffff", b"-001", b"..", b"/", b"@", b"%2f"),
    *(b"xn--", b".lock", b"^{}", "ß".encode(), "\u3002".encode(), "\uff0f".encode()),
]
