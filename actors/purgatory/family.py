"""All that is known under one identifier, and what follows from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType

from purgatorio.git.align import Layout, Plan
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.nip34.announcement import Announcement, Hosting
from purgatorio.nip34.authority import maintainers_by_owner
from purgatorio.nip34.pull_request import NOSTR_REFS, PullRequest
from purgatorio.nip34.state import State
from purgatorio.nostr.event import EventId, Pubkey, newest_first
from purgatorio.store.changes import Hold, Pin


@dataclass(frozen=True, slots=True)
class Listing:
    """An announcement, and what this server does about it."""

    announcement: Announcement
    hosting: Hosting | None
    was_served: bool = False

    @property
    def id(self) -> EventId:
        return self.announcement.event.id

    @property
    def repo(self) -> RepoAddress:
        return self.announcement.address


@dataclass(slots=True)
class Family:
    """Sibling repositories and their events. It changes only while an `Edit` has it open."""

    identifier: str
    listings: dict[Pubkey, Listing] = field(default_factory=dict)
    served_states: dict[Pubkey, State] = field(default_factory=dict)
    held_states: dict[EventId, State] = field(default_factory=dict)
    pull_requests: dict[EventId, PullRequest] = field(default_factory=dict)
    holds: dict[EventId, Hold] = field(default_factory=dict)
    """Whichever of the above are not served."""
    missing: dict[EventId, tuple[Oid, ...]] = field(default_factory=dict)
    """For each held state and pull request, as of the last survey."""
    pins: dict[EventId, dict[RepoAddress, Pin]] = field(default_factory=dict)
    lacking: dict[RepoAddress, frozenset[Oid]] = field(default_factory=dict)
    """Objects of served events that a repository has lost, or never got."""
    version: int = 0
    _authority: "_Authority | None" = None

    def close(self) -> None:
        """Between edits, the empty tables are one shared, read-only object: most are empty."""
        for name in _TABLES:
            if not getattr(self, name):
                setattr(self, name, _NOTHING)
        if len(self.listings) == 1:
            self.forget_authority()  # Quick to work out again, and large to keep.

    def open(self) -> None:
        for name in _TABLES:
            if getattr(self, name) is _NOTHING:
                setattr(self, name, {})

    def is_empty(self) -> bool:
        return not (
            self.listings or self.served_states or self.holds or self.pull_requests or self.pins
        )

    def is_pending(self) -> bool:
        return bool(self.missing or self.lacking)

    def is_dormant(self, listing: Listing) -> bool:
        return listing.id in self.holds and self.holds[listing.id].dormant

    def is_served(self, listing: Listing) -> bool:
        return listing.id not in self.holds

    def is_hosted(self, owner: Pubkey) -> bool:
        listing = self.listings.get(owner)
        return listing is not None and listing.hosting is not None and not self.is_dormant(listing)

    def hosted(self) -> list[RepoAddress]:
        return [listing.repo for owner, listing in self.listings.items() if self.is_hosted(owner)]

    def forget_authority(self) -> None:
        self._authority = None

    def maintainers(self, owner: Pubkey) -> frozenset[Pubkey]:
        return self._who().maintainers.get(owner, frozenset())

    def maintained_by(self, author: Pubkey) -> list[Listing]:
        return [self.listings[owner] for owner in self._who().owners.get(author, ())]

    def repos_of(self, author: Pubkey) -> list[RepoAddress]:
        """The hosted repositories that `author` maintains."""
        return [one.repo for one in self.maintained_by(author) if self.is_hosted(one.repo.owner)]

    def current_state(self, owner: Pubkey) -> State | None:
        states = (self.served_states.get(key) for key in self.maintainers(owner))
        return min(filter(None, states), key=lambda s: newest_first(s.event), default=None)

    def held_states_for(self, owner: Pubkey) -> list[State]:
        """The held states of a repository's maintainers, the newest first."""
        maintainers = self.maintainers(owner)
        states = [s for s in self.held_states.values() if s.event.pubkey in maintainers]
        return sorted(states, key=lambda state: newest_first(state.event))

    def held_pull_requests(self) -> Iterator[PullRequest]:
        return (self.pull_requests[id] for id in self.missing if id in self.pull_requests)

    def targets(self, request: PullRequest) -> list[RepoAddress]:
        """The served repositories that a pull request is addressed to."""
        keys = (repo.owner for repo in request.repositories if repo.identifier == self.identifier)
        repos = dict.fromkeys(repo for key in keys for repo in self.repos_of(key))
        return [repo for repo in repos if self.is_served(self.listings[repo.owner])]

    def holders(self, request: PullRequest) -> list[RepoAddress]:
        """The repositories in which its commit releases a pull request."""
        targets = self.targets(request)
        pushed = self.pins.get(request.id, ())
        return targets + [repo for repo in pushed if targets or repo.contributor]

    def concerned(self, event_id: EventId) -> list[RepoAddress]:
        """The hosted repositories that a held event is about."""
        if event_id in self.pull_requests:
            return self.holders(self.pull_requests[event_id])
        author = self.holds[event_id].event.pubkey
        return (
            self.repos_of(author) if event_id in self.held_states else [self.listings[author].repo]
        )

    def layouts(self) -> dict[RepoAddress, Layout]:
        """What should be on disk."""
        pull_refs: dict[RepoAddress, dict[str, Oid]] = {repo: {} for repo in self.hosted()}
        for pins in self.pins.values():
            for repo, pin in pins.items():
                if repo.contributor or repo in pull_refs:
                    pull_refs.setdefault(repo, {})[NOSTR_REFS + pin.id] = pin.oid
        targets: dict[tuple[RepoAddress, ...], list[RepoAddress]] = {}
        for request in self.pull_requests.values():
            if request.id not in self.holds:
                if request.repositories not in targets:
                    targets[request.repositories] = self.targets(request)
                for repo in targets[request.repositories]:
                    pull_refs[repo][NOSTR_REFS + request.id] = request.tip
        return {repo: self._layout(repo, refs) for repo, refs in pull_refs.items()}

    def plan(self, repo: RepoAddress, layouts: dict[RepoAddress, Layout]) -> Plan:
        if repo.contributor or repo not in layouts:
            return Plan(repo, layouts.get(repo))
        maintainers = self.maintainers(repo.owner)
        siblings = [other for other in layouts if other != repo]
        partners = {
            one: None for one in siblings if one.owner in maintainers and not one.contributor
        }
        others = (other for other in siblings if other not in partners)
        return Plan(repo, layouts[repo], tuple(partners), tuple(others))

    def _layout(self, repo: RepoAddress, pull_refs: dict[str, Oid]) -> Layout:
        refs = tuple(sorted(pull_refs.items()))
        if repo.contributor:
            return Layout(None, refs, served=False)
        listing = self.listings[repo.owner]
        served = listing.was_served or self.is_served(listing)
        return Layout(self.current_state(repo.owner), refs, served)

    def _who(self) -> "_Authority":
        if not self.listings:
            return _NOBODY
        if self._authority is None:
            siblings = {owner: listing.announcement for owner, listing in self.listings.items()}
            self._authority = _Authority(maintainers_by_owner(siblings), {})
            for owner in sorted(siblings):
                for key in self._authority.maintainers[owner]:
                    self._authority.owners.setdefault(key, []).append(owner)
        return self._authority


@dataclass(frozen=True, slots=True)
class _Authority:
    maintainers: dict[Pubkey, frozenset[Pubkey]]
    """By owner."""
    owners: dict[Pubkey, list[Pubkey]]
    """By maintainer."""


_NOBODY = _Authority({}, {})
_NOTHING: Mapping[object, object] = MappingProxyType({})
_TABLES = [one.name for one in fields(Family) if one.default_factory is dict]
