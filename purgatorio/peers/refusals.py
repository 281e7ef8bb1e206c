"""Genuine events that were turned away, so that they are not downloaded again and again."""

from collections import OrderedDict
from dataclasses import dataclass

from purgatorio.nostr.event import EventId
from purgatorio.urls import Url

MAX_REFUSALS = 50_000
REMEMBERED_SECONDS = 7 * 86400.0

_MAX_HOLDERS = 4


@dataclass(slots=True)
class _Refusal:
    at: float
    awaits: str | None
    holders: tuple[Url, ...]


class Refusals:
    """The oldest is forgotten first, which only costs a download."""

    def __init__(self) -> None:
        self._refusals: OrderedDict[EventId, _Refusal] = OrderedDict()
        self._early: dict[str, set[EventId]] = {}

    def add(self, event_id: EventId, peer: Url, now: float, awaits: str | None) -> None:
        """`awaits` is an identifier whose announcements, or a key whose deletions, may lift it."""
        if self.recalls(event_id, peer, now):
            return
        self._refusals[event_id] = _Refusal(now, awaits, (peer,))
        if awaits is not None:
            self._early.setdefault(awaits, set()).add(event_id)
        if len(self._refusals) > MAX_REFUSALS:
            self._forget(next(iter(self._refusals)))

    def recalls(self, event_id: EventId, peer: Url, now: float) -> bool:
        """Whether it was refused lately. Notes that `peer` has it."""
        refusal = self._refusals.get(event_id)
        if refusal is None:
            return False
        if now - refusal.at >= REMEMBERED_SECONDS:
            self._forget(event_id)
            return False
        if peer not in refusal.holders:
            refusal.holders = (*refusal.holders[1 - _MAX_HOLDERS :], peer)
        return True

    def reconsider(self, changed: str | None) -> dict[Url, list[EventId]]:
        """Forget what may only have been early, or with None all. Return where to get it again."""
        wanted: dict[Url, list[EventId]] = {}
        for event_id in list(self._refusals if changed is None else self._early.get(changed, ())):
            for peer in self._forget(event_id).holders:
                wanted.setdefault(peer, []).append(event_id)
        return wanted

    def _forget(self, event_id: EventId) -> _Refusal:
        refusal = self._refusals.pop(event_id)
        if refusal.awaits is not None:
            self._early[refusal.awaits].remove(event_id)
            if not self._early[refusal.awaits]:
                del self._early[refusal.awaits]
        return refusal
