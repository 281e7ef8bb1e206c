"""What stays in view when announcements come and go, and what goes along with a repository."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from purgatorio.actors.holding.family import Family, Teams
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.actors.holding.rules.removal import goes_with_its_original, remove, stop_hosting
from purgatorio.git.align import Layout
from purgatorio.nostr.event import EventId, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import Siblings, maintainers_by_owner
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import (
    Belongings,
    Change,
    Hidden,
    Host,
    InView,
    Remove,
    Serve,
    Stance,
    Withdraw,
)
from purgatorio.store.families import Absent
from purgatorio.store.feed import DropReason


class Before(Struct, frozen=True):
    """A family's repositories as they were when the round began."""

    layouts: Mapping[RepoAddress, Layout]
    states: Mapping[RepoAddress, State]
    teams: Teams
    audiences: Mapping[RepoAddress, frozenset[Pubkey]]
    version: int
    was_missing_objects: bool

    @classmethod
    def of(cls, family: Family) -> "Before":
        return cls(
            family.layouts(),
            family.current_states(),
            family.teams(),
            family.audiences(),
            family.version,
            family.is_missing_objects(),
        )

    def repos_of(self, author: Pubkey, identifier: str) -> list[RepoAddress]:
        """Its own first."""
        owners = sorted(self.teams.owners.get(author, ()), key=lambda owner: owner != author)
        repos = (RepoAddress(owner, identifier) for owner in owners)
        return [repo for repo in repos if repo in self.layouts]


def keep_refs_of_the_departed(
    family: Family, before: Before, removed: Mapping[EventId, DropReason]
) -> Iterator[Change]:
    """A departure moves no ref: the repository inherits the state that was current."""
    for repo, state in before.states.items():
        host = family.host(repo.owner)
        is_inherited = host.inherited is not None and host.inherited.event.id == state.event.id
        if host.hosting is None:
            continue
        if removed.get(state.event.id) is DropReason.BANNED:
            if is_inherited:
                yield replace(host, inherited=None)
        elif not is_inherited and state.event.pubkey not in family.maintainers(repo.owner):
            yield replace(host, inherited=state.stand_in())


def bring_back(facts: Facts, absent: list[Absent]) -> Iterator[Change]:
    """What was served is again, as soon as its objects are seen to be here."""
    family = facts.family
    subjects = (one.subject for one in absent)
    announced = {one.event.pubkey: one for one in subjects if isinstance(one, Announcement)}
    still_private = _sharing_a_private_maintainer(facts, announced | family.announcements)
    # A copy's announcement has its original as its home, and has to wait for that.
    for one in sorted(absent, key=_order_of_return):
        if isinstance(one.subject, Announcement):
            is_private = one.subject.event.pubkey in still_private
            yield from _bring_back_announcement(facts, one, one.subject, is_private)
        elif isinstance(one.subject, State):
            yield from _bring_back_state(facts, one, one.subject)
        else:
            yield from (ref for ref in one.kept.refs if ref.repo.identifier == family.identifier)
            yield facts.hold(one.subject, one.kept.held_from or Origin.CLIENT)
            if not (one.kept.held_from or family.concerned(one.subject)):
                yield Serve(one.subject)


def withdraw_repositories(facts: Facts) -> Iterator[Change]:
    """Those that a maintainer has made private, and the copies that have lost their original."""
    family = facts.family
    for owner in sorted(_sharing_a_private_maintainer(facts, family.announcements)):
        yield from _withdraw_repository(family, owner, owner, Hidden.PRIVATE)
    for owner, host in sorted(family.hosts.items()):
        if host.original and _has_lost_its_original(family, host, host.original):
            yield from _withdraw_repository(family, owner, host.original, Hidden.WITHDRAWN)


def former_copies(family: Family) -> list[Stance]:
    """The repositories that are hosted again, and were mere copies when they last went."""
    layouts = family.layouts()
    return [one for one in family.stances.values() if one.followed and one.repo in layouts]


def withdraw_states(
    family: Family, before: Before, removed: Mapping[EventId, DropReason]
) -> Iterator[Change]:
    """A state is in view for as long as some repository here may show it."""
    inherited = {state.event.id for state in family.current_states().values()}
    was_banned = DropReason.BANNED in removed.values()
    for state in [*family.served_states.values(), *family.held_states.values()]:
        event, hold = state.event, family.holds.get(state.event.id)
        if event.id in inherited or family.repos_of(event.pubkey):
            continue
        had = before.repos_of(event.pubkey, family.identifier)
        gone = [repo for repo in had if repo not in family.layouts()]
        if hold and not any(was_banned or before.layouts[repo].served for repo in gone):
            continue  # It is refused for want of authority, and does not come back.
        showing = [repo for repo, one in before.states.items() if one.event.id == event.id]
        heirs = [repo.owner for repo in showing if repo not in had and repo not in family.layouts()]
        home = [*had, *showing, RepoAddress(event.pubkey, family.identifier)][0]
        kept = Belongings(hold.origin if hold else None, heirs=tuple(heirs))
        yield Withdraw(event.id, event.pubkey, home, kept=kept)


def update_hosts(family: Family, before: Before) -> Iterator[Change]:
    """An inheritance ends with a maintainer's state, and a mere copy is noted while it is one."""
    for repo, state in list(family.current_states().items()):
        host = new = family.hosts[repo.owner]
        if (
            host.inherited
            and state.event.sig
            and state.event.pubkey in family.maintainers(repo.owner)
        ):
            new = replace(new, inherited=None)
        new = replace(new, original=_original_of(family, host, state, before))
        if new != host:
            yield new


def update_view(family: Family) -> Iterator[InView]:
    """A maintainer who has announced elsewhere is in view with the team's repository here."""
    layouts = family.layouts()
    hosted = {repo.owner for repo in layouts}
    wanted = {repo.owner for repo, layout in layouts.items() if layout.served}
    for key in family.announcements.keys() - family.hosts.keys():
        if not hosted.isdisjoint(family.maintainers(key)):
            wanted.add(key)
    for key in sorted(wanted ^ family.in_view):
        yield InView(RepoAddress(key, family.identifier), key in wanted)


def _order_of_return(absent: Absent) -> tuple[bool, bool]:
    is_copy = absent.home is not None and absent.home.owner != absent.subject.event.pubkey
    return not isinstance(absent.subject, Announcement), is_copy


def _bring_back_announcement(
    facts: Facts, absent: Absent, announcement: Announcement, is_private: bool
) -> Iterator[Change]:
    family, event, kept = facts.family, announcement.event, absent.kept
    other = family.announcements.get(event.pubkey)
    stance = family.stance(event.pubkey)
    is_copy = absent.home is not None and absent.home != announcement.address
    lacks_original = is_copy and absent.home not in family.layouts()
    if (other and other.event.outranks(event)) or stance.private_until > event.created_at:
        yield Remove(event.id, DropReason.SUPERSEDED)
        if other and kept.host and (host := family.host(event.pubkey)).hosting:
            # A copy's refs were its original's, so a new announcement must not show them again.
            inherited = None if lacks_original else kept.host.inherited
            yield replace(host, since=kept.host.since, inherited=inherited)
        return
    if is_private or lacks_original:
        why = Hidden.PRIVATE if is_private else Hidden.WITHDRAWN
        if why is not absent.why:
            yield Withdraw(event.id, event.pubkey, absent.home or announcement.address, why)
        return
    if other:
        yield from remove(family, other.event.id, DropReason.SUPERSEDED)
    yield facts.hold(announcement, kept.held_from or Origin.CLIENT)
    if kept.host:
        yield kept.host
    if not kept.held_from:
        yield Serve(announcement)


def _bring_back_state(facts: Facts, absent: Absent, state: State) -> Iterator[Change]:
    """It does not return for a stranger who has named its author since."""
    family, event, home = facts.family, state.event, absent.home
    served = family.served_states.get(event.pubkey)
    if served and served.event.outranks(event):
        yield Remove(event.id, DropReason.SUPERSEDED)
        return
    team = family.maintainers(event.pubkey) | {event.pubkey}
    takers = [r for r in family.repos_of(event.pubkey) if home in (None, r) or r.owner in team]
    heirs = [family.hosts[owner] for owner in absent.kept.heirs if owner in family.hosts]
    if not (takers or heirs):
        if absent.why is Hidden.RETURNING:
            own = RepoAddress(event.pubkey, family.identifier)
            yield Withdraw(event.id, event.pubkey, home or own)
        return
    yield facts.hold(state, absent.kept.held_from or Origin.CLIENT)
    yield from (replace(host, inherited=host.inherited or state.stand_in()) for host in heirs)
    if not takers:
        yield Serve(state)


def _withdraw_repository(
    family: Family, owner: Pubkey, home: Pubkey, why: Hidden
) -> Iterator[Change]:
    announcement = family.announcements[owner]
    hold = family.holds.get(announcement.event.id)
    kept = Belongings(hold.origin if hold else None, family.hosts.get(owner))
    yield from stop_hosting(family, owner)
    yield Withdraw(announcement.event.id, owner, RepoAddress(home, family.identifier), why, kept)


def _sharing_a_private_maintainer(facts: Facts, siblings: Siblings) -> set[Pubkey]:
    """Naming a key gives no such power: the team and that key must have named each other."""
    family = facts.family
    private = {
        key: stance.private_with
        for key, stance in family.stances.items()
        if stance.private_with and key not in siblings
    }
    if facts.policy.settings.private or not private:
        return set()
    teams = maintainers_by_owner(siblings, family.declining())
    found = set()
    for owner in siblings:
        team = {owner, *(key for key in teams[owner] if owner in teams.get(key, ()))}
        named = set[Pubkey]().union(*(siblings[key].named for key in team))
        if any(not private[key].isdisjoint(team) for key in named & private.keys()):
            found.add(owner)
    return found


def _with_repositories(family: Family, keys: Iterable[Pubkey]) -> list[Host]:
    """Those that are no mere copies themselves."""
    hosts = (family.hosts[key] for key in keys if key in family.hosts)
    return [host for host in hosts if host.repo in family.layouts() and not host.original]


def _runs_its_own_project(family: Family, owner: Pubkey) -> bool:
    announcement = family.announcements.get(owner)
    return announcement is not None and announcement.stands_alone and not announcement.resigned


def _original_of(family: Family, host: Host, state: State, before: Before) -> Pubkey | None:
    """The key whose repository this one merely follows, without being named back."""
    owner, author = host.repo.owner, state.event.pubkey
    is_new = host.repo not in before.states
    if _runs_its_own_project(family, owner):
        return None
    # A dropped maintainer's last state may still be served, but it has no say in their copy.
    if owner in family.served_states and owner in family.maintainers(owner):
        return None
    keys = {*family.maintainers(owner), host.original or owner}
    signer = family.announcements.get(author)
    if signer and not signer.resigned and author in family.announcements[owner].named:
        keys.add(author)
    followed = _with_repositories(family, keys - {owner})
    if is_new and not (followed or host.original):
        # The signer may have no repository. Anybody can name that key, so naming it is not
        # enough: an original has shown this very state before the copy had any.
        named_by = _with_repositories(family, family.maintained_by(author))
        older = (one for one in named_by if one.since < host.since)
        followed = [one for one in older if before.states.get(one.repo) == state]
    if any(owner in family.maintainers(one.repo.owner) for one in followed):
        return None
    first = min(followed, key=lambda one: (one.since, one.repo), default=None)
    if host.original or first is None:
        return host.original
    if is_new or host.since >= first.since:
        return first.repo.owner
    # A repository that was there first does not become a copy just because its team has changed.
    # It does if its owner has signed no state, and has chosen the other as the lead or followed it.
    has_signed = owner in family.signers()
    has_followed = state.event.outranks(before.states[host.repo].event)
    has_chosen = first.repo.owner in family.announcements[owner].leads
    return first.repo.owner if not has_signed and (has_chosen or has_followed) else None


def _has_lost_its_original(family: Family, host: Host, original: Pubkey) -> bool:
    owner = host.repo.owner
    followed = {original, *family.maintainers(owner)} - {owner}
    if _with_repositories(family, followed) or _runs_its_own_project(family, owner):
        return False
    return goes_with_its_original(family, host)
