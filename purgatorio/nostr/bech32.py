"""NIP-19 names: bech32 without the 90-character cap."""

from collections.abc import Iterable
from functools import lru_cache, reduce
from operator import xor

from msgspec import Struct

MAX_LENGTH = 5000

_ALPHABET = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
_GENERATOR = (0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)
_TERMS = [
    reduce(xor, (term for bit, term in enumerate(_GENERATOR) if top >> bit & 1), 0)
    for top in range(32)
]
"""What the checksum's top five bits add to it as they are shifted out."""
_IDENTIFIER, _RELAY, _AUTHOR, _KIND = range(4)


class Naddr(Struct, frozen=True):
    kind: int
    author: str
    identifier: str
    relays: tuple[str, ...]


@lru_cache(maxsize=4096)
def encode_npub(pubkey: str) -> str:
    return encode("npub", bytes.fromhex(pubkey))


@lru_cache(maxsize=4096)
def decode_npub(text: str) -> str:
    """Return the key in hex, or raise `ValueError`."""
    key = decode("npub", text)
    if len(key) != 32:
        raise ValueError("an npub holds 32 bytes")
    return key.hex()


def decode_pointer(prefix: str, text: str) -> str:
    """The id in a note or an nevent, or the key in an nprofile, in hex."""
    found = decode(prefix, text) if prefix == "note" else _records(prefix, text).get(0, [b""])[0]
    if len(found) != 32:
        raise ValueError(f"the {prefix} must name 32 bytes")
    return found.hex()


def encode_naddr(kind: int, author: str, identifier: str) -> str:
    values = {
        _IDENTIFIER: identifier.encode(),
        _AUTHOR: bytes.fromhex(author),
        _KIND: kind.to_bytes(4),
    }
    return encode("naddr", b"".join(bytes([t, len(value)]) + value for t, value in values.items()))


def _records(prefix: str, text: str) -> dict[int, list[bytes]]:
    data = decode(prefix, text)
    records: dict[int, list[bytes]] = {}
    while data:
        if len(data) < 2 or len(data) < 2 + data[1]:
            raise ValueError(f"the {prefix} is cut short")
        records.setdefault(data[0], []).append(data[2 : 2 + data[1]])
        data = data[2 + data[1] :]
    return records


def decode_naddr(text: str) -> Naddr:
    records = _records("naddr", text)
    author, kind = (records.get(record, [b""])[0] for record in (_AUTHOR, _KIND))
    if len(author) != 32 or len(kind) != 4 or _IDENTIFIER not in records:
        raise ValueError("an naddr needs an identifier, an author and a kind")
    relays = tuple(relay.decode() for relay in records.get(_RELAY, ()))
    return Naddr(int.from_bytes(kind), author.hex(), records[_IDENTIFIER][0].decode(), relays)


def encode(prefix: str, data: bytes) -> str:
    padding = -len(data) * 8 % 5
    groups = _groups(int.from_bytes(data) << padding, (len(data) * 8 + padding) // 5)
    groups += _groups(_checksum(prefix, groups + [0] * 6) ^ 1, 6)
    return prefix + "1" + "".join(_ALPHABET[group] for group in groups)


def decode(prefix: str, text: str) -> bytes:
    if len(text) > MAX_LENGTH or not text.isascii() or text not in (text.lower(), text.upper()):
        raise ValueError(f"not an {prefix}")
    found, _, body = text.lower().rpartition("1")
    groups = [_ALPHABET.find(letter) for letter in body]
    if found != prefix or len(groups) < 6 or -1 in groups:
        raise ValueError(f"not an {prefix}")
    if _checksum(prefix, groups) != 1:
        raise ValueError(f"the {prefix} has a wrong checksum; look for a typing mistake")
    number = 0
    for group in groups[:-6]:
        number = number << 5 | group
    length, padding = divmod((len(groups) - 6) * 5, 8)
    if padding > 4 or number % (1 << padding):
        raise ValueError(f"the {prefix} has wrong padding")
    return (number >> padding).to_bytes(length)


def _groups(number: int, count: int) -> list[int]:
    return [number >> 5 * place & 31 for place in reversed(range(count))]


def _checksum(prefix: str, groups: Iterable[int]) -> int:
    letters = prefix.encode()
    check = 1
    for value in (*(c >> 5 for c in letters), 0, *(c & 31 for c in letters), *groups):
        check = (check & 0x1FFFFFF) << 5 ^ value ^ _TERMS[check >> 25]
    return check
