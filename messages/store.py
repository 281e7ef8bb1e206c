"""To the `StoreActor`, which answers in the order asked."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

from purgatorio.messages.base import Call, R_co, Request
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.policy import Origin, ProfileTerms
from purgatorio.store.changes import Aftermath, Change
from purgatorio.store.screening import Finding

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


@dataclass(frozen=True, slots=True)
class Admit(Request[tuple[Finding, Aftermath]]):
    """Judge an event against what is served, and store it unless it is a git event."""

    event: Event
    origin: Origin
    terms: ProfileTerms


@dataclass(frozen=True, slots=True)
class Write(Request[Aftermath]):
    """Apply all of the changes or none."""

    changes: tuple[Change, ...]


@dataclass(frozen=True, slots=True)
class Read(Request[R_co]):
    """Run one of the store's queries. It sees all that was asked to be written before."""

    query: Callable[[sqlite3.Connection], R_co]

    @staticmethod
    def of(query: Callable[[sqlite3.Connection, *Ts], T], *arguments: *Ts) -> "Read[T]":
        return Read(lambda database: query(database, *arguments))


@dataclass(frozen=True, slots=True)
class Maintain(Request[bool]):
    """Work on the database's files, which cannot be part of a transaction."""

    work: Callable[[sqlite3.Connection], bool]


@dataclass(frozen=True, slots=True)
class Flush:
    """The store's note to itself: whatever came before this shares one commit."""


StoreRequest = Admit | Write | Read[Any]
StoreMessage = Call[StoreRequest] | Call[Maintain] | Flush
