"""How full purgatory is."""

from collections import Counter

from msgspec.structs import replace

from purgatorio.actors.holding.family import Family
from purgatorio.counting import adjust
from purgatorio.errors import Refused
from purgatorio.nostr.event import Event, Pubkey
from purgatorio.reserves import GUEST, OPERATOR, Claim, reserve_of
from purgatorio.settings import Settings
from purgatorio.store.changes import Change, DropPullRef, Hold, PullRef, Remove, Serve, Withdraw
from purgatorio.store.events import weight_of
from purgatorio.store.overview import HeldGroup, Saved
from purgatorio.text import size


class Occupancy:
    def __init__(self, limits: Settings) -> None:
        self.awake_by_kind: Counter[int] = Counter()
        self.bytes = self.placeholders = 0
        self._limits = limits
        self._events = self._dormant_events = self._dormant_bytes = 0
        self._by_author: dict[Pubkey, int] = {}

    def check_room(self, event: Event, claim: Claim) -> None:
        """What an author has taken is what they have here now."""
        limits, weight = self._limits, weight_of(event)
        theirs = self._by_author.get(event.pubkey, 0)

        def is_full(used: int, most: int, size: int) -> bool:
            own = claim if claim is OPERATOR else replace(claim, taken=theirs * size)
            return used + size + int(own.must_leave(reserve_of(most))) > most

        if is_full(self._events, limits.max_held_events, 1):
            full = f"{limits.max_held_events} events (max-held-events)"
        elif is_full(self.bytes, limits.max_held_bytes, weight):
            full = f"{size(limits.max_held_bytes)} (max-held-bytes)"
        elif theirs >= limits.max_held_per_author:
            full = f"{limits.max_held_per_author} events by one author (max-held-per-author)"
        else:
            return
        raise Refused(f"rate-limited: purgatory is full; it holds at most {full}")

    def is_low(self, event: Event) -> bool:
        """Whether it matters who has sent the event."""
        try:
            self.check_room(event, GUEST)
        except Refused:
            return True
        return False

    def has_room_for_dormant(self) -> bool:
        """They stay for a day, so a trickle of them could otherwise fill purgatory."""
        return (
            2 * self._dormant_events < self._limits.max_held_events
            and 2 * self._dormant_bytes < self._limits.max_held_bytes
        )

    def count(self, change: Change, family: Family) -> None:
        """Call it before the change is applied to the family."""
        match change:
            case Hold(subject) | Serve(subject):
                self._count_hold(family.holds.get(subject.event.id), -1)
                self._count_hold(change if isinstance(change, Hold) else None, +1)
            case Remove(event_id) | Withdraw(event_id):
                self._count_hold(family.holds.get(event_id), -1)
            case PullRef(repo, event_id) | DropPullRef(repo, event_id):
                before = family.pull_refs.get(event_id, {}).get(repo)
                self.placeholders -= before is not None and before.is_placeholder
                self.placeholders += isinstance(change, PullRef) and change.is_placeholder

    def restore(self, saved: Saved) -> None:
        self.placeholders = saved.placeholders
        for group in saved.held:
            self._add(group)

    def _add(self, group: HeldGroup) -> None:
        self._events += group.events
        self.bytes += group.bytes
        adjust(self._by_author, group.author, group.events)
        if group.dormant:
            self._dormant_events += group.events
            self._dormant_bytes += group.bytes
        else:
            self.awake_by_kind[group.kind] += group.events

    def _count_hold(self, hold: Hold | None, by: int) -> None:
        if hold:
            event = hold.event
            self._add(HeldGroup(event.pubkey, event.kind, hold.dormant, by, by * weight_of(event)))
