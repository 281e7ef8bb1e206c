"""What is known under one identifier, and what follows from it."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from purgatorio.git.align import Layout
from purgatorio.messages.reports import RepoStatus
from purgatorio.nostr.event import EventId, Pubkey, newest_first
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import Siblings, limit_followers, maintainers_by_owner
from purgatorio.nostr.nip34.git_event import GitEvent
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import (
    Change,
    DropPullRef,
    HasRequests,
    Hold,
    Host,
    Incomplete,
    InView,
    PullRef,
    Remove,
    Serve,
    Stance,
    Withdraw,
)


class Teams:
    """Who maintains which of a family's repositories."""

    def __init__(
        self, announcements: Siblings, hosts: Iterable[Host], declining: set[Pubkey]
    ) -> None:
        named = maintainers_by_owner(announcements, declining)
        counted = sorted((host.since, host.repo.owner) for host in hosts if host.since)
        self.shrunk = limit_followers(named, (owner for _, owner in counted if owner in named))
        self.maintainers = named | self.shrunk
        self.owners: defaultdict[Pubkey, list[Pubkey]] = defaultdict(list)
        """Of the announcements that each key maintains."""
        for owner in sorted(named):
            for key in self.maintainers[owner]:
                self.owners[key].append(owner)


class Family:
    """Sibling repositories and their events: a copy of their rows in the database.

    Served pull requests and their refs are left there, unless a round recalls some.
    """

    def __init__(self, identifier: str, changes: Iterable[Change | HasRequests] = ()) -> None:
        self.identifier = identifier
        self.events: dict[EventId, GitEvent] = {}
        self.holds: dict[EventId, Hold] = {}
        """Whichever of the events are not served."""
        self.announcements: dict[Pubkey, Announcement] = {}
        self.hosts: dict[Pubkey, Host] = {}
        self.in_view: set[Pubkey] = set()
        self.stances: dict[Pubkey, Stance] = {}
        self.withdrawn: dict[EventId, Withdraw] = {}
        """The announcements and states that may come back. Some may have been erased since."""
        self.served_states: dict[Pubkey, State] = {}
        self.held_states: dict[EventId, State] = {}
        self.requests: dict[EventId, PullRequest] = {}
        """Those that are held or recalled. A recalled one may be another family's."""
        self.pull_refs: dict[EventId, dict[RepoAddress, PullRef]] = {}
        self.has_had_requests = False
        """Until a pull request or a pull ref has come, the store need not be asked for any."""
        self.incomplete: set[RepoAddress] = set()
        self.lacking: dict[RepoAddress, frozenset[Oid]] = {}
        """What incomplete repositories lack, for as long as it is hunted. This is not stored."""
        self.unmade: set[RepoAddress] = set()
        """Those that are left for their first pack to make. They stay marked as dirty."""
        self.version = 0
        """Grows when an announcement comes, goes or changes its status."""
        self._passing: set[EventId] = set()
        self._teams: Teams | None = None
        self._cache: _Derived | None = None
        for change in changes:
            self.apply(change)

    def apply(self, change: Change | HasRequests) -> None:
        match change:
            case Hold(subject):
                before = self.holds.get(subject.event.id)
                if before is None or before.dormant != change.dormant:
                    self._learn(subject, held=True)
                self.holds[subject.event.id] = change
            case Serve(subject):
                self._learn(subject, held=False)
            case Remove(event_id):
                self._forget(event_id)
            case Withdraw(event_id):
                self._forget(event_id)
                self.withdrawn[event_id] = change
            case InView(repo, is_in_view):
                (self.in_view.add if is_in_view else self.in_view.discard)(repo.owner)
            case Stance(repo):
                self.stances[repo.owner] = change
                self._announcements_changed()
            case Host(repo, hosting):
                if hosting != self.host(repo.owner).hosting:
                    self._announcements_changed()
                self.hosts[repo.owner], self._cache = change, None
                known = self.announcements.get(repo.owner)
                if hosting is None:
                    del self.hosts[repo.owner]
                    if known and known.is_implied:
                        del self.announcements[repo.owner]
                elif known is None and change.sources is not None:
                    self.announcements[repo.owner] = Announcement.implied(repo)
            case PullRef(repo, event_id):
                self.pull_refs.setdefault(event_id, {})[repo] = change
                self._passing.add(event_id)
                self.has_had_requests = True
            case HasRequests():
                self.has_had_requests = True
            case DropPullRef(repo, event_id):
                del self.pull_refs[event_id][repo]
                self._passing.add(event_id)
            case Incomplete(repo, incomplete):
                (self.incomplete.add if incomplete else self.incomplete.discard)(repo)

    def recall(self, requests: Iterable[PullRequest], refs: Iterable[PullRef]) -> None:
        for request in requests:
            self.requests[request.event.id] = request
            self._passing.add(request.event.id)
        for ref in refs:
            self.apply(ref)

    def shed(self) -> None:
        """Let go of the pull requests that are not held, and of their refs."""
        for event_id in self._passing - self.holds.keys():
            if self.requests.pop(event_id, None):
                self.events.pop(event_id, None)
            refs = self.pull_refs.pop(event_id, {})
            if placeholders := {repo: ref for repo, ref in refs.items() if ref.is_placeholder}:
                self.pull_refs[event_id] = placeholders
        self._passing.clear()

    def _learn(self, subject: GitEvent, held: bool) -> None:
        event = subject.event
        self._forget(event.id)
        match subject:
            case Announcement():
                self.announcements[event.pubkey] = subject
                self._announcements_changed()
            case State() if held:
                self.held_states[event.id] = subject
            case State():
                if older := self.served_states.get(event.pubkey):
                    del self.events[older.event.id]
                self.served_states[event.pubkey], self._cache = subject, None
            case PullRequest():
                self.requests[event.id] = subject
                self._passing.add(event.id)
                self.has_had_requests = True
        self.events[event.id] = subject

    def _forget(self, event_id: EventId) -> None:
        self.holds.pop(event_id, None)
        self.withdrawn.pop(event_id, None)
        self.requests.pop(event_id, None)
        match self.events.pop(event_id, None):
            case Announcement(event):
                del self.announcements[event.pubkey]
                self._announcements_changed()
            case State(event) if not self.held_states.pop(event_id, None):
                del self.served_states[event.pubkey]
                self._cache = None

    def _announcements_changed(self) -> None:
        self.version += 1
        self._teams = self._cache = None

    def host(self, owner: Pubkey) -> Host:
        return self.hosts.get(owner) or Host(RepoAddress(owner, self.identifier))

    def stance(self, key: Pubkey) -> Stance:
        return self.stances.get(key) or Stance(RepoAddress(key, self.identifier))

    def declining(self) -> set[Pubkey]:
        return {key for key, stance in self.stances.items() if stance.declines}

    def signers(self) -> set[Pubkey]:
        """The keys with a state that is served, or with anything that is withdrawn."""
        return {*self.served_states, *(one.author for one in self.withdrawn.values())}

    def status(self, owner: Pubkey) -> RepoStatus:
        hold = self.holds.get(self.announcements[owner].event.id)
        if hold is None:
            return RepoStatus.SERVED
        return RepoStatus.DORMANT if hold.dormant else RepoStatus.HELD

    def hosted(self, status: RepoStatus) -> list[RepoAddress]:
        return self._derived().hosted[status]

    def audiences(self) -> dict[RepoAddress, frozenset[Pubkey]]:
        """The served repositories, each with the keys whose pull requests it takes."""
        return self._derived().audiences

    def teams(self) -> Teams:
        if self._teams is None:
            self._teams = Teams(self.announcements, self.hosts.values(), self.declining())
        return self._teams

    def maintainers(self, owner: Pubkey) -> frozenset[Pubkey]:
        return self.teams().maintainers.get(owner, frozenset())

    def maintained_by(self, author: Pubkey) -> list[Pubkey]:
        """The owners of the announcements, hosted or not."""
        return self.teams().owners.get(author, [])

    def repos_of(self, author: Pubkey) -> list[RepoAddress]:
        """The hosted repositories that `author` maintains."""
        cache, owners = self._derived(), self.maintained_by(author)
        if owners and author not in cache.repos_of:
            repos = (self.hosts[owner].repo for owner in owners if owner in self.hosts)
            cache.repos_of[author] = [repo for repo in repos if repo in cache.layouts]
        return cache.repos_of.get(author, [])

    def current_state(self, owner: Pubkey) -> State | None:
        """The newest of its maintainers', unless it has inherited a newer one."""
        authors = self.served_states.keys() & self.maintainers(owner)
        states = [self.served_states[author] for author in authors]
        if inherited := self.host(owner).inherited:
            signed = self.served_states.get(inherited.event.pubkey, inherited)
            states.append(signed if signed.event.id == inherited.event.id else inherited)
        return min(states, key=lambda state: newest_first(state.event), default=None)

    def held_states_for(self, owner: Pubkey) -> list[State]:
        """The held states of a repository's maintainers, the newest first."""
        maintainers = self.maintainers(owner)
        states = [s for s in self.held_states.values() if s.event.pubkey in maintainers]
        return sorted(states, key=lambda state: newest_first(state.event))

    def targets(self, request: PullRequest) -> list[RepoAddress]:
        """The served repositories that a pull request is addressed to."""
        keys = {repo.owner for repo in request.repositories if repo.identifier == self.identifier}
        addressed = sorted({repo for key in keys for repo in self.repos_of(key)})
        return [repo for repo in addressed if self.status(repo.owner) is RepoStatus.SERVED]

    def concerned(self, subject: GitEvent) -> list[RepoAddress]:
        """The repositories in which its objects release an event."""
        if isinstance(subject, PullRequest):
            targets, refs = self.targets(subject), self.pull_refs.get(subject.event.id, ())
            pushed = (repo for repo in refs if targets or repo.contributor)
            return list(dict.fromkeys([*targets, *pushed, *subject.homes_elsewhere]))
        if isinstance(subject, State):
            return self.repos_of(subject.event.pubkey)
        return [subject.address]

    def is_missing_objects(self) -> bool:
        holds = (self.holds.get(one) for one in chain(self.held_states, self.requests))
        return bool(self.lacking) or any(hold and hold.is_missing_objects for hold in holds)

    def placeholders(self) -> list[PullRef]:
        refs = (ref for refs in self.pull_refs.values() for ref in refs.values())
        return [ref for ref in refs if ref.is_placeholder]

    def layouts(self) -> dict[RepoAddress, Layout]:
        """The hosted repositories, and what each should show apart from its pull refs."""
        return self._derived().layouts

    def current_states(self) -> dict[RepoAddress, State]:
        return self._derived().states

    def _derived(self) -> "_Derived":
        if self._cache is None:
            self._cache = cache = _Derived()
            for owner in sorted(self.hosts.keys() & self.announcements.keys()):
                host, status = self.hosts[owner], self.status(owner)
                if status is RepoStatus.DORMANT:
                    continue
                if state := self.current_state(owner):
                    cache.states[host.repo] = state
                served = host.was_served or status is RepoStatus.SERVED
                cache.layouts[host.repo] = Layout(state, served=served)
                cache.hosted[status].append(host.repo)
                if status is RepoStatus.SERVED:
                    cache.audiences[host.repo] = self.maintainers(owner)
        return self._cache


class _Derived:
    """Kept until a repository changes, so that other rounds need not go over every sibling."""

    __slots__ = ("audiences", "hosted", "layouts", "repos_of", "states")

    def __init__(self) -> None:
        self.layouts: dict[RepoAddress, Layout] = {}
        self.states: dict[RepoAddress, State] = {}
        self.hosted: defaultdict[RepoStatus, list[RepoAddress]] = defaultdict(list)
        self.audiences: dict[RepoAddress, frozenset[Pubkey]] = {}
        self.repos_of: dict[Pubkey, list[RepoAddress]] = {}
