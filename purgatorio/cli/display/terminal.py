"""Printing what strangers had a hand in."""

import json
from collections.abc import Iterable

import msgspec

from purgatorio.text import printable


def show(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line, len(line)))


def show_json(value: object) -> None:
    # The standard encoder escapes all that is not ASCII, and so every terminal control.
    print(json.dumps(msgspec.to_builtins(value)), flush=True)
