"""Git's framing."""

import re

from dulwich.protocol import pkt_line

from purgatorio.text import printable

FLUSH = b"0000"
MAX_LENGTH = 65520
DATA, PROGRESS, FATAL = b"\1", b"\2", b"\3"

_BAND_BYTES = MAX_LENGTH - 5


def line(text: str) -> bytes:
    return pkt_line(f"{text}\n".encode(errors="surrogateescape"))


def banded(band: bytes, payload: bytes) -> bytes:
    starts = range(0, len(payload), _BAND_BYTES)
    return b"".join(pkt_line(band + payload[start : start + _BAND_BYTES]) for start in starts)


def worded(reason: str) -> str:
    # Those two words make ngit believe that the repository is missing.
    return re.sub("(?i)not found", "missing", printable(reason, 4000))


def failure(reason: str, side_band: bool = False) -> bytes:
    """An error that clients treat as fatal. Some take a ref's `ng` alone for success."""
    text = worded(reason)
    return banded(FATAL, f"{text}\n".encode()) + FLUSH if side_band else line(f"ERR {text}")
