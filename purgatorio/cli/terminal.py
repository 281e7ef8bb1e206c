"""Printing for people and for programs."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import click
import msgspec

from purgatorio.text import printable

_WIDEST = 48
"""A longer cell pushes the rest of its own row aside, and no other row."""


def show(lines: Iterable[str]) -> None:
    """Lines may quote strangers, so control characters are spelled out."""
    for line in lines:
        print(printable(line, len(line)))


def show_json(value: object) -> None:
    # The standard encoder escapes all that is not ASCII, and so every terminal control.
    print(json.dumps(msgspec.to_builtins(value)), flush=True)


def minute(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"


def table(
    headers: tuple[str, ...], rows: Iterable[tuple[object, ...]], total: int = 0
) -> Iterator[str]:
    """Lines for `click.echo`. If `rows` are only the first of `total`, it says how many follow."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST) for column in zip(headers, *cells, strict=True)]

    def aligned(row: Iterable[str]) -> str:
        return "  ".join(map(str.ljust, row, widths)).rstrip()

    if cells:
        yield click.style(aligned(headers), dim=True)
        yield from map(aligned, cells)
    if total > len(cells):
        yield click.style(f"and {total - len(cells)} more", dim=True)
