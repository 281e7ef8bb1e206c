"""Changing a family: each step keeps memory, the indexes, the disk and subscribers in line."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from purgatorio.actors.clock import later
from purgatorio.actors.purgatory.context import Context
from purgatorio.actors.purgatory.family import Family, Listing
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.git.repack import Repacked
from purgatorio.messages.notices import Released
from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.policy import Origin
from purgatorio.nip34.pull_request import PullRequest
from purgatorio.nip34.state import State
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.store.changes import Change, Departure, Hold, Host, Pin, Remove, Serve, Unpin

LONGEST_STAY = 24 * 3600.0

Parsed = Listing | State | PullRequest


@dataclass(slots=True)
class Edit:
    """One round's changes to one family."""

    context: Context
    ledger: Ledger
    family: Family
    changes: list[Change] = field(default_factory=list)
    """Written before any repository is touched."""
    to_serve: dict[EventId, Event] = field(default_factory=dict)
    """Written once the repositories are aligned."""
    released: dict[EventId, Released] = field(default_factory=dict)
    arrivals: dict[EventId, float] = field(default_factory=dict)
    """Newly held events, each with its sync delay."""
    expired: list[Event] = field(default_factory=list)
    erased: set[EventId] = field(default_factory=set)
    replaced: list[EventId] = field(default_factory=list)
    """Served states whose rows go when their successors are written."""
    dirty: set[RepoAddress] = field(default_factory=set)
    """Repositories to align even if their layout is unchanged."""
    removed: set[RepoAddress] = field(default_factory=set)
    """Repositories that this round took off the disk."""
    elsewhere: list[tuple[str, Callable[["Edit"], None]]] = field(default_factory=list)
    """What other families must do in consequence."""
    swap: tuple[Repacked, bool] | None = None
    hunt_in: float | None = None
    survey: bool = False
    recovering: bool = False
    announcements_changed: bool = False
    newly_lacking: bool = False

    def __post_init__(self) -> None:
        self.family.open()

    def is_void(self) -> bool:
        return not (self.survey or self.changes or self.to_serve or self.dirty)

    def remember(self, event: Event, parsed: Parsed, hold: Hold | None) -> None:
        """Put an event in memory alone, as at start-up."""
        family = self.family
        self.ledger.learn(event.id, event.pubkey, family.identifier)
        match parsed:
            case Listing():
                family.listings[event.pubkey] = parsed
                family.forget_authority()
            case State() if hold:
                family.held_states[event.id] = parsed
                family.missing[event.id] = tuple(parsed.oids)
            case State():
                family.served_states[event.pubkey] = parsed
            case PullRequest():
                family.pull_requests[event.id] = parsed
                if hold:
                    family.missing[event.id] = (parsed.tip,)
        if hold:
            self._count(hold)

    def hold(self, event: Event, parsed: Parsed, origin: Origin, delay: float) -> None:
        now = self.context.now
        hold = Hold(event, origin, now, self.context.after(self.context.settings.hold_seconds))
        self._uncount(event.id)
        self.to_serve.pop(event.id, None)
        self.released.pop(event.id, None)
        self.remember(event, parsed, hold)
        self.changes.append(hold)
        self.arrivals[event.id] = delay
        self.survey = True
        if isinstance(parsed, Listing):
            self.save_listing(parsed)

    def serve_at_once(self, listing: Listing) -> None:
        event = listing.announcement.event
        self.remember(event, listing, None)
        self.changes.append(Serve(event))
        self.released[event.id] = Released(event)
        self.save_listing(listing)

    def save_listing(self, listing: Listing) -> None:
        self.family.listings[listing.repo.owner] = listing
        self.changes.append(Host(listing.repo, listing.hosting, listing.was_served))
        self.announcements_changed = self.survey = True

    def postpone(self, event_id: EventId, seconds: float) -> None:
        """Let a held event live this long from now, within the longest stay."""
        hold, expires = self.family.holds[event_id], self.context.after(seconds)
        if not hold.dormant:
            expires = min(expires, max(hold.expires, later(hold.arrived, LONGEST_STAY)))
        hold = self.family.holds[event_id] = replace(hold, expires=expires)
        self.changes.append(hold)

    def put_to_sleep(self, event_id: EventId, seconds: float) -> None:
        hold = self.family.holds[event_id]
        self._uncount(event_id)
        self._count(replace(hold, dormant=True))
        self.postpone(event_id, seconds)
        self.announcements_changed = True

    def release(self, event_id: EventId) -> None:
        family = self.family
        hold = family.holds[event_id]
        event = hold.event
        self._uncount(event_id)
        family.missing.pop(event_id, None)
        if state := family.held_states.pop(event_id, None):
            if older := family.served_states.get(event.pubkey):
                self.ledger.forget(older.event.id, event.pubkey)
                self.replaced.append(older.event.id)
            family.served_states[event.pubkey] = state
        self.announcements_changed |= event.kind == kinds.ANNOUNCEMENT
        self.to_serve[event_id] = event
        waited = None if event_id in self.arrivals else self.context.now - hold.arrived
        self.released[event_id] = Released(event, waited)

    def remove(self, event_id: EventId, author: Pubkey) -> None:
        family = self.family
        self._uncount(event_id)
        self.ledger.forget(event_id, author)
        for index in (family.held_states, family.pull_requests, family.missing):
            index.pop(event_id, None)
        self.to_serve.pop(event_id, None)
        self.released.pop(event_id, None)
        self.changes.append(Remove(event_id))
        state, listing = family.served_states.get(author), family.listings.get(author)
        if state and state.event.id == event_id:
            del family.served_states[author]
        if listing and listing.id == event_id:
            del family.listings[author]
            family.forget_authority()
            self.changes.append(Host(listing.repo, None, False))
            self.announcements_changed = self.survey = True

    def note_departure(self, hold: Hold, reason: str, expired: bool) -> None:
        event, identifier = hold.event, self.family.identifier
        about = (event.kind, event.pubkey, identifier, hold.origin, reason, self.context.wall)
        self.changes.append(Departure(event.id, expired, *about, event if expired else None))

    def pin(self, pin: Pin, save: bool = True) -> None:
        pins = self.family.pins.setdefault(pin.id, {})
        if pin.repo in pins:
            self.ledger.count_pin(pins[pin.repo], -1)
        pins[pin.repo] = pin
        self.ledger.count_pin(pin, +1)
        if save:
            self.changes.append(pin)

    def unpin(self, repo: RepoAddress, event_id: EventId) -> None:
        pins = self.family.pins.get(event_id, {})
        if repo in pins:
            self.ledger.count_pin(pins.pop(repo), -1)
            self.changes.append(Unpin(repo, event_id))
            if not pins:
                del self.family.pins[event_id]

    def hunt_within(self, delay: float) -> None:
        self.hunt_in = delay if self.hunt_in is None else min(self.hunt_in, delay)

    def _count(self, hold: Hold) -> None:
        self.family.holds[hold.event.id] = hold
        self.ledger.count_hold(hold, self.family.pull_requests.get(hold.event.id), +1)

    def _uncount(self, event_id: EventId) -> None:
        if hold := self.family.holds.pop(event_id, None):
            self.ledger.count_hold(hold, self.family.pull_requests.get(event_id), -1)
