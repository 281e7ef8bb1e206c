"""Reads events from files, however they were saved."""

import json
import logging
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from msgspec import Struct

from purgatorio.errors import PurgatorioError, Refused
from purgatorio.nostr.event import Event, EventId, is_hex32
from purgatorio.nostr.nip34.policy import Policy

STANDARD_INPUT = "standard input"

_FIRST_WINDOW = 4096
_EVENTLESS_FRAMES = ("EOSE", "OK", "NOTICE", "CLOSED", "CLOSE", "REQ", "COUNT", "AUTH")
# An array of events needs no more than this: its brackets and commas are only separators.
_SEPARATORS = re.compile(r"(?:[\s,\]\ufeff\x1a\x1e]+|\[(?!\s*\"))*")
# Inside a string the quotes would be escaped, so this can only start an event.
_EVENT_START = re.compile(r'\{\s*"(?:id|pubkey|created_at|kind|tags|content|sig)"\s*:')
_ITEM_START = re.compile(r'\{|\[\s*"EVENT"[^{]{0,300}\{')
_DECODER = json.JSONDecoder()

log = logging.getLogger("purgatorio.files")


class SourceItem(Struct, frozen=True):
    """One item of a source: an event, or why it is none."""

    source: str
    line: int | None
    event: Event | None
    id: EventId | None = None
    problem: str = ""
    is_checked: bool = False
    """Its event is known to be genuine."""

    @classmethod
    def of(cls, source: str, line: int | None, event: Event, is_checked: bool = False) -> Self:
        return cls(source, line, event, event.id if is_hex32(event.id) else None, "", is_checked)

    def checked(self, policy: Policy) -> "SourceItem":
        """A forgery comes back without its event, so that it cannot stand in for the real one."""
        if self.is_checked or self.event is None:
            return self
        try:
            policy.check_genuine(self.event)
        except Refused as refusal:
            return SourceItem(self.source, self.line, None, self.id, str(refusal))
        return SourceItem(self.source, self.line, self.event, self.id, is_checked=True)


def read_file(name: str) -> Iterator[SourceItem]:
    """`-` is standard input. Raises `PurgatorioError` if the source cannot be read at all."""
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise PurgatorioError(f"cannot read {name}: {error.strerror}") from None
    source = STANDARD_INPUT if name == "-" else name
    text = _decode(source, content)
    if _skip_separators(text, 0) == len(text):
        log.warning("%s is empty: it holds no events", source)
    return parse_events(source, text)


def parse_events(source: str, text: str) -> Iterator[SourceItem]:
    # JSON strings hold no raw line ends, so this changes no event.
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    line, counted, position = 1, 0, 0
    line_end, is_pretty = 0, False
    while (position := _skip_separators(text, position)) < len(text):
        line += text.count("\n", counted, position)
        start = counted = position
        if event := _event_filling_line(text, start):
            position = _end_of_line(text, start)
            yield SourceItem.of(source, line, event)
            continue
        try:
            value, position = _item_at(text, start)
        except Refused as refusal:
            if start >= line_end:
                line_end = _end_of_line(text, start)
                is_pretty = text[start:line_end].rstrip().endswith(("{", "["))
            position = _next_item(text, start, len(text) if is_pretty else line_end)
            yield SourceItem(source, line, None, None, str(refusal))
            continue
        frame = value[0] if isinstance(value, list) else None
        if frame not in _EVENTLESS_FRAMES and not str(frame).startswith("NEG-"):
            yield _entry(source, line, value[-1] if frame == "EVENT" else value)


def _end_of_line(text: str, start: int) -> int:
    end = text.find("\n", start)
    return len(text) if end == -1 else end


def _decode(source: str, content: bytes) -> str:
    encoding = json.detect_encoding(content)
    # A bad byte costs only the event that it is in. Only UTF-8 can keep it, to be named later.
    text = content.decode(encoding, "surrogateescape" if "utf-8" in encoding else "replace")
    if "\0" in text[:64]:
        raise PurgatorioError(f"cannot read {source}: it is not text")
    return text


def _skip_separators(text: str, position: int) -> int:
    found = _SEPARATORS.match(text, position)
    return found.end() if found else position


def _event_filling_line(text: str, start: int) -> Event | None:
    """Most files have an event a line, and those are read much faster."""
    if start > 0 and text[start - 1] != "\n":
        return None
    try:
        return Event.from_json(text[start : _end_of_line(text, start)])
    except Refused:
        return None


def _item_at(text: str, start: int) -> tuple[Any, int]:
    if text[start] not in "{[":
        raise Refused("invalid: not an event or a relay frame in JSON")
    # An error works out its line and column, so on the whole text many would take quadratic time.
    size = _FIRST_WINDOW
    while True:
        try:
            value, length = _DECODER.raw_decode(text[start : start + size])
            return value, start + length
        except json.JSONDecodeError as error:
            may_be_cut = error.pos > size // 2 or error.msg.startswith("Unterminated")
            if not (may_be_cut and start + size < len(text)):
                raise Refused(f"invalid: not JSON: {error.msg.removesuffix(' at')}") from None
            size *= 4
        except (ValueError, RecursionError):
            raise Refused("invalid: not JSON: too deeply nested, or a number too long") from None


def _next_item(text: str, broken: int, end: int) -> int:
    """Where to go on after the item that starts at `broken`: at the next event, or at `end`."""
    own = _ITEM_START.match(text, broken, end)
    found = _EVENT_START.search(text, own.end() if own else broken + 1, end)
    return found.start() if found else end


def _entry(source: str, line: int, value: object) -> SourceItem:
    claimed = value.get("id") if isinstance(value, dict) else None
    event_id = claimed if isinstance(claimed, str) and is_hex32(claimed) else None
    try:
        encoded = json.dumps(value, ensure_ascii=False).encode()
        return SourceItem(source, line, Event.from_json(encoded), event_id)
    except UnicodeError:
        return SourceItem(
            source, line, None, event_id, "invalid: the event's text is not valid Unicode"
        )
    except RecursionError:
        return SourceItem(source, line, None, event_id, "invalid: too deeply nested")
    except Refused as refusal:
        return SourceItem(source, line, None, event_id, str(refusal))
