"""What every conversation shares."""

from typing import Generic, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from purgatorio.errors import PurgatorioError

R_co = TypeVar("R_co", covariant=True)
M_contra = TypeVar("M_contra", contravariant=True)


class Recipient(Protocol[M_contra]):
    def tell(self, message: M_contra) -> None: ...


class Request(Generic[R_co]):
    """A message that can be asked, and is answered with an `R_co`."""

    __slots__ = ()


class Call(Struct, Generic[R_co], frozen=True):
    """A request from the `PurgatoryActor`. One of its flows waits for the `Done`."""

    token: int
    request: R_co


class Done(Struct, frozen=True):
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


class Wake(Struct, frozen=True):
    """Only time has changed."""
