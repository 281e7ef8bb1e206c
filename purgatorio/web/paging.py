"""Long lists, a page at a time."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from purgatorio.errors import PurgatorioError

T = TypeVar("T")


class NotFound(PurgatorioError):
    """Tells the visitor why, and what they asked for."""

    def __init__(self, why: str, subject: str = "") -> None:
        super().__init__(why)
        self.why, self.subject = why, subject


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: Sequence[T]
    place: str
    """Such as `Page 2 of 7`."""
    previous: str | None
    next: str | None


def page_number(asked: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", asked):
        raise NotFound("Pages are numbered from 1.")
    return int(asked)


def page_of(items: Sequence[T], size: int, asked: str, link: Callable[..., str]) -> Page[T]:
    """`link` takes the number of a page as `page`."""
    number, last = page_number(asked), max(1, math.ceil(len(items) / size))
    if number > last:
        raise NotFound(f"This list ends at page {last}.")
    return Page(
        items[(number - 1) * size : number * size],
        f"Page {number} of {last}",
        link(page=number - 1) if number > 1 else None,
        link(page=number + 1) if number < last else None,
    )
