"""The families, with the indexes and totals that span them."""

from collections import Counter

from purgatorio.actors.purgatory.family import Family
from purgatorio.counting import adjust
from purgatorio.errors import Refused
from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.pull_request import PullRequest
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.settings import Settings
from purgatorio.store.changes import Hold, Pin
from purgatorio.text import size


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.families: dict[str, Family] = {}
        self.identifier_of: dict[EventId, str] = {}
        self.by_author: dict[Pubkey, dict[str, int]] = {}
        """How many known events an author has under each identifier."""
        self.pinned: dict[EventId, dict[str, int]] = {}
        self.placeholders: Counter[RepoAddress] = Counter()
        self.placeholder_count = 0
        self.held: dict[EventId, Hold] = {}
        """In order of arrival, without dormant announcements."""
        self.held_kinds: Counter[int] = Counter()
        self.held_bytes = 0
        self.also_named: Counter[str] = Counter()
        """Identifiers that held pull requests name after their first."""
        self.incomplete: set[RepoAddress] = set()
        """Repositories that lack objects, whether or not those are still hunted for."""
        self._holds = 0
        self._dormant_bytes = 0
        self._holds_by_author: Counter[Pubkey] = Counter()

    def family(self, identifier: str) -> Family:
        if identifier not in self.families:
            self.families[identifier] = Family(identifier)
        return self.families[identifier]

    def family_of(self, event_id: EventId) -> Family | None:
        return self.families.get(self.identifier_of.get(event_id, ""))

    def pull_request(self, event_id: EventId) -> PullRequest | None:
        family = self.family_of(event_id)
        return family.pull_requests.get(event_id) if family else None

    def check_room(self, event: Event) -> None:
        limits = self._settings
        if self._holds >= limits.max_held_events:
            full = f"{limits.max_held_events} events (max-held-events)"
        elif self.held_bytes + len(event.to_json()) > limits.max_held_bytes:
            full = f"{size(limits.max_held_bytes)} (max-held-bytes)"
        elif self._holds_by_author[event.pubkey] >= limits.max_held_per_author:
            full = f"{limits.max_held_per_author} events by one author (max-held-per-author)"
        else:
            return
        raise Refused(f"rate-limited: purgatory is full; it holds at most {full}")

    def has_room_for_dormant(self) -> bool:
        """They stay for a day, so a trickle of them could otherwise fill purgatory."""
        limits = self._settings
        return (
            2 * (self._holds - len(self.held)) < limits.max_held_events
            and 2 * self._dormant_bytes < limits.max_held_bytes
        )

    def learn(self, event_id: EventId, author: Pubkey, identifier: str) -> None:
        if event_id not in self.identifier_of:
            self.identifier_of[event_id] = identifier
            _tally(self.by_author, author, identifier, +1)

    def forget(self, event_id: EventId, author: Pubkey) -> None:
        _tally(self.by_author, author, self.identifier_of.pop(event_id), -1)

    def count_hold(self, hold: Hold, request: PullRequest | None, by: int) -> None:
        event, weight = hold.event, by * len(hold.event.to_json())
        self._holds += by
        self.held_bytes += weight
        adjust(self._holds_by_author, event.pubkey, by)
        for repo in request.repositories[1:] if request else ():
            adjust(self.also_named, repo.identifier, by)
        if hold.dormant:
            self._dormant_bytes += weight
        else:
            self.held_kinds[event.kind] += by
            if by > 0:
                self.held[event.id] = hold
            else:
                del self.held[event.id]

    def count_pin(self, pin: Pin, by: int) -> None:
        _tally(self.pinned, pin.id, pin.repo.identifier, by)
        if pin.expires is not None:
            adjust(self.placeholders, pin.repo, by)
            self.placeholder_count += by


def _tally(index: dict[str, dict[str, int]], key: str, identifier: str, by: int) -> None:
    adjust(index.setdefault(key, {}), identifier, by)
    if not index[key]:
        del index[key]
