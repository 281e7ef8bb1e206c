"""The one release path: given which objects are here, what may be served?"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.actors.holding.rules.pull_refs import give_refs
from purgatorio.actors.holding.rules.removal import remove
from purgatorio.messages.reports import RepoStatus
from purgatorio.messages.repositories import Survey, Surveyed
from purgatorio.nostr.event import newest_first
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement, Hosting
from purgatorio.nostr.nip34.git_event import GitEvent
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import Change, Hold, Remove, Serve
from purgatorio.store.feed import DropReason
from purgatorio.text import printable

_CROWD = (
    "blocked: too many repositories here follow a maintainer who has not named them back;"
    " ask to be named first, or leave that maintainer out to make a fork"
)


def drop_unwelcome(facts: Facts, holds: Iterable[Hold]) -> Iterator[Change]:
    """What admitted an event may have changed while it was held."""
    for hold in holds:
        if reason := _objection(facts, hold):
            yield from _refuse(facts, hold, reason)


def drop_unwelcome_places(facts: Facts, subjects: Iterable[GitEvent]) -> Iterator[Change]:
    """A state must not be released for objects in a repository that is about to be refused."""
    family = facts.family
    authors = {subject.event.pubkey for subject in subjects if isinstance(subject, State)}
    owners = sorted({repo.owner for author in authors for repo in family.repos_of(author)})
    ids = [family.announcements[owner].event.id for owner in owners]
    yield from drop_unwelcome(facts, [family.holds[one] for one in ids if one in family.holds])


def survey_for(facts: Facts, subjects: Iterable[GitEvent]) -> Survey:
    """What must be known to judge these, and the held announcements."""
    family = facts.family
    wanted: defaultdict[RepoAddress, list[frozenset[Oid]]] = defaultdict(list)
    unvouched: set[Oid] = set()
    for subject in subjects:
        if isinstance(subject, Announcement):
            repo = subject.address
            if repo not in family.unmade and awaits_first_pack(facts, repo):
                wanted.setdefault(repo, [])  # To learn whether it is on disk.
        if isinstance(subject, State | PullRequest) and subject.oids:
            for repo in family.concerned(subject):
                wanted[repo].append(subject.oids)
        if isinstance(subject, PullRequest) and not family.pull_refs.get(subject.event.id):
            unvouched.add(subject.tip)
    states = _states_of_held(family)
    for repo, state in states.items():
        wanted[repo].append(state.oids)
    for state in {state.event.id: state for state in states.values()}.values():
        for sibling in family.concerned(state):
            wanted[sibling].append(state.oids)
    return Survey(family.identifier, dict(wanted), frozenset(unvouched))


def release_states(facts: Facts, subjects: list[GitEvent], here: Surveyed) -> Iterator[Change]:
    family = facts.family
    states = (subject for subject in subjects if isinstance(subject, State))
    for state in sorted(states, key=lambda state: newest_first(state.event), reverse=True):
        hold, found = family.holds.get(state.event.id), _found(family, state, here)
        if hold is None:
            continue
        branches = state.branches if found & here.not_commits else {}
        if odd := [name for name, oid in branches.items() if oid in here.not_commits]:
            reason = f"invalid: the branch {printable(odd[0])} does not name a commit"
            yield from _refuse(facts, hold, reason)
        elif found == state.oids and family.repos_of(state.event.pubkey):
            yield Serve(state)
            yield from [
                Remove(one.event.id, DropReason.SUPERSEDED) for one in _outranked_by(state, family)
            ]
        elif found != hold.found:
            yield replace(hold, found=found)


def hold_emptied_repositories(
    facts: Facts, lost: Mapping[RepoAddress, DropReason | None]
) -> Iterator[Change]:
    """`lost` has the repositories that had a state, and says why if that has been removed.

    One whose maintainers have deleted its last state waits for another, as a new one does.
    """
    family = facts.family
    for repo, reason in sorted(lost.items()):
        layout = family.layouts().get(repo)
        if layout is None or layout.state or reason in (None, DropReason.BANNED):
            continue
        announcement = family.announcements[repo.owner]
        if family.status(repo.owner) is RepoStatus.SERVED and not announcement.is_implied:
            yield facts.hold(announcement, Origin.CLIENT)
            yield replace(family.hosts[repo.owner], was_served=True)


def release_announcements(facts: Facts, here: Surveyed) -> Iterator[Change]:
    states = _states_of_held(facts.family)
    for announcement in _welcome_announcements(facts, states):
        state = states[announcement.address]
        places = (announcement.address, *facts.family.concerned(state))
        if state.refs and _found_in(places, state.oids, here) == state.oids:
            yield Serve(announcement)


def release_requests(facts: Facts, subjects: list[GitEvent], here: Surveyed) -> Iterator[Change]:
    for subject in subjects:
        if isinstance(subject, PullRequest) and _found(facts.family, subject, here):
            yield Serve(subject)
            yield from give_refs(facts, subject)


def release_stateless(facts: Facts) -> Iterator[Change]:
    """Mirrored announcements need not wait for a state that nobody has signed."""
    family = facts.family
    for announcement in _welcome_announcements(facts, family.hosted(RepoStatus.HELD)):
        repo = announcement.address
        waits = family.held_states_for(repo.owner) or repo in family.lacking
        is_mirrored = family.hosts[repo.owner].hosting is Hosting.MIRRORED
        if is_mirrored and not waits:
            yield Serve(announcement)


def awaits_first_pack(facts: Facts, repo: RepoAddress) -> bool:
    """Whether a repository has nothing to show yet, and no client will look for it to push."""
    family = facts.family
    layout = family.layouts().get(repo)
    if layout is None or layout.served or layout.state:
        return False
    announcement = family.announcements[repo.owner]
    events = (announcement.event, *(state.event for state in family.held_states_for(repo.owner)))
    origins = {family.holds[event.id].origin for event in events}
    if announcement.lists(*facts.policy.settings.domains):
        return False
    # A file's states come with its announcements, but a peer is asked for them afterwards.
    has_state = len(events) > 1
    return origins <= ({Origin.FILE, Origin.PEER} if has_state else {Origin.PEER})


def _states_of_held(family: Family) -> dict[RepoAddress, State]:
    states = family.current_states().items()
    return {repo: one for repo, one in states if family.status(repo.owner) is RepoStatus.HELD}


def _welcome_announcements(facts: Facts, repos: Iterable[RepoAddress]) -> Iterator[Announcement]:
    """Those of these held ones that may be served. A round does not judge them all again."""
    family = facts.family
    held = (family.announcements[repo.owner] for repo in repos)
    return (one for one in held if not _objection(facts, family.holds[one.event.id]))


def _objection(facts: Facts, hold: Hold) -> str | None:
    subject = hold.subject
    if hold.origin is Origin.EMBEDDER:
        return None
    if isinstance(subject, State) and not facts.family.maintained_by(subject.event.pubkey):
        return "invalid: its author no longer maintains a repository here"
    if isinstance(subject, Announcement) and subject.event.pubkey in facts.family.teams().shrunk:
        return _CROWD
    return facts.policy.objection(subject, hold.origin)


def _refuse(facts: Facts, hold: Hold, reason: str) -> Iterator[Change]:
    yield from remove(facts.family, hold.event.id, DropReason.UNAUTHORISED)
    yield facts.departure(hold, reason, expired=False)


def _outranked_by(state: State, family: Family) -> Iterator[State]:
    own = (one for one in family.held_states.values() if one.event.pubkey == state.event.pubkey)
    return (one for one in own if state.event.outranks(one.event))


def _found(family: Family, subject: State | PullRequest, here: Surveyed) -> frozenset[Oid]:
    places = family.concerned(subject)
    if isinstance(subject, PullRequest) and not family.pull_refs.get(subject.event.id):
        places = [repo for repo in places if subject.tip not in here.barred.get(repo, ())]
    return _found_in(places, subject.oids, here)


def _found_in(
    places: Iterable[RepoAddress], oids: frozenset[Oid], here: Surveyed
) -> frozenset[Oid]:
    return frozenset().union(*(oids & here.present.get(repo, frozenset()) for repo in places))
