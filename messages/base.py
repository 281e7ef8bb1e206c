"""What every conversation shares."""

from dataclasses import dataclass
from typing import Generic, NewType, TypeVar

R_co = TypeVar("R_co", covariant=True)

Ticket = NewType("Ticket", int)
"""Stands for someone who waits for an answer."""


class Request(Generic[R_co]):
    """A message that can be asked, and is answered with an `R_co`."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Answer:
    """For the asker. If `value` is an exception, it is raised there."""

    ticket: Ticket
    value: object


@dataclass(frozen=True, slots=True)
class Wake:
    """Only time has changed."""
