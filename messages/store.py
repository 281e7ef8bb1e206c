"""To the `StoreActor`, which answers in the order asked."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

from purgatorio.messages.base import Call, R_co, Request
from purgatorio.messages.requests import Compact
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.policy import Origin, ProfileTerms
from purgatorio.store.changes import Change
from purgatorio.store.served import Finding

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


@dataclass(frozen=True, slots=True)
class Admit(Request[tuple[Finding, frozenset[str]]]):
    """Judge an event against what is served, and store it unless it is a git event.

    The answer also names the identifiers under which it has deleted something.
    """

    event: Event
    origin: Origin
    terms: ProfileTerms


@dataclass(frozen=True, slots=True)
class Write(Request[frozenset[str]]):
    """Apply all of the changes or none. Answers with the identifiers that need a review now."""

    changes: tuple[Change, ...]


@dataclass(frozen=True, slots=True)
class Read(Request[R_co]):
    """Run one of the store's queries. It sees all that was asked to be written before."""

    query: Callable[[sqlite3.Connection], R_co]

    @staticmethod
    def of(query: Callable[[sqlite3.Connection, *Ts], T], *arguments: *Ts) -> "Read[T]":
        return Read(lambda database: query(database, *arguments))


@dataclass(frozen=True, slots=True)
class Flush:
    """The store's note to itself: whatever came before this shares one commit."""


StoreRequest = Admit | Write | Read[Any]
StoreMessage = Call[StoreRequest] | Call[Compact] | Flush
