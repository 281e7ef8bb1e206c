"""To the `StoreActor`, which answers in the order asked."""

import sqlite3
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from msgspec import Struct

from purgatorio.messages.base import Call, R_co, Request
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.policy import Origin, ProfileTerms
from purgatorio.store.changes import Aftermath, Change
from purgatorio.store.screening import Finding

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Admit(Struct, Request[tuple[Finding, Aftermath]], frozen=True):
    """Judge an event against what is served, and store it unless it is a git event."""

    event: Event
    origin: Origin
    terms: ProfileTerms


class Write(Struct, Request[Aftermath], frozen=True):
    """Apply all of the changes or none."""

    changes: tuple[Change, ...]


class Read(Struct, Request[R_co], frozen=True):
    """Run one of the store's queries. It sees all that was asked to be written before."""

    query: Callable[[sqlite3.Connection], R_co]

    @staticmethod
    def of(query: Callable[[sqlite3.Connection, *Ts], T], *arguments: *Ts) -> "Read[T]":
        return Read(lambda database: query(database, *arguments))


class Maintain(Struct, Request[bool], frozen=True):
    """Work on the database's files, which cannot be part of a transaction."""

    work: Callable[[sqlite3.Connection], bool]


class Flush(Struct, frozen=True):
    """The store's note to itself: whatever came before this shares one commit."""


StoreRequest = Admit | Write | Read[Any]
StoreMessage = Call[StoreRequest] | Call[Maintain] | Flush
