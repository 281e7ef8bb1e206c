"""What every conversation shares."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from purgatorio.errors import PurgatorioError

R_co = TypeVar("R_co", covariant=True)
M_contra = TypeVar("M_contra", contravariant=True)


class Recipient(Protocol[M_contra]):
    def tell(self, message: M_contra) -> None: ...


class Request(Generic[R_co]):
    """A message that can be asked, and is answered with an `R_co`."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Call(Generic[R_co]):
    """A request from the `PurgatoryActor`. One of its flows waits for the `Done`."""

    token: int
    request: R_co


@dataclass(frozen=True, slots=True)
class Done:
    """If `result` is a `Failure`, it is raised in the flow."""

    token: int
    result: object


class JobId(NamedTuple):
    """Every message about a fetch has this, so a trace can say what each one concerns."""

    number: int
    """Never used twice, so that a late result cannot be taken for a new one."""
    identifier: str
    domain: str


class Failure(PurgatorioError):
    """The disk or the database did not do what was asked."""


@dataclass(frozen=True, slots=True)
class Wake:
    """Only time has changed."""
