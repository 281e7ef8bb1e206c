"""The ways out of purgatory other than release: deletion, expiry and clearing."""

from collections.abc import Container, Iterator

from msgspec.structs import replace

from purgatorio.actors.clock import later
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rules import pull_refs
from purgatorio.actors.holding.rules.facts import LONGEST_STAY, Facts, postponed
from purgatorio.nostr.event import EventId, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement, Hosting
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import Change, DropPullRef, Hidden, Hold, Host, Remove, Stance
from purgatorio.store.feed import DropReason

DORMANT_SECONDS = 24 * 3600.0
REPRIEVE_SECONDS = 60.0


def remove(family: Family, event_id: EventId, reason: DropReason) -> Iterator[Change]:
    subject = family.events.get(event_id)
    yield Remove(event_id, reason)
    if isinstance(subject, Announcement):
        yield from stop_hosting(family, subject.event.pubkey)
        # A key without an announcement counts as willing, so its refusal has to be remembered.
        stance = family.stance(subject.event.pubkey)
        declines = subject.stands_alone and is_named(family, subject.event.pubkey)
        if declines != stance.declines and reason is not DropReason.SUPERSEDED:
            yield replace(stance, declines=declines)
    yield from pull_refs.settle(family, event_id)


def stop_hosting(family: Family, owner: Pubkey) -> Iterator[Change]:
    host = family.host(owner)
    if goes_with_its_original(family, host) and owner not in family.signers():
        yield replace(family.stance(owner), followed=host.original)
    yield Host(host.repo)


def goes_with_its_original(family: Family, host: Host) -> bool:
    """A mere copy does. A mirrored or archived one does only if the original has turned private."""
    if host.original is None:
        return False
    turned_private = family.stance(host.original).private_with is not None or any(
        (one.author, one.why) == (host.original, Hidden.PRIVATE)
        for one in family.withdrawn.values()
    )
    return host.hosting is Hosting.LISTED or turned_private


def retract(
    facts: Facts, event_id: EventId, reason: DropReason, predecessor: State | None
) -> Iterator[Change]:
    """The store has taken an event out of view. A state's predecessor stands again."""
    subject = facts.family.events.get(event_id)
    yield from remove(facts.family, event_id, reason)
    if predecessor:
        yield facts.hold(predecessor, Origin.CLIENT)
    if isinstance(subject, Announcement) and facts.policy.would_expose(subject):
        yield private_stance(facts.family, subject)


def is_named(family: Family, key: Pubkey) -> bool:
    return any(key in sibling.named for sibling in family.announcements.values())


def private_stance(family: Family, announcement: Announcement) -> Stance:
    event = announcement.event
    team = frozenset() if announcement.resigned else announcement.named
    stance = family.stance(event.pubkey)
    return replace(stance, declines=True, private_until=event.created_at, private_with=team)


def expire_event(facts: Facts, event_id: EventId, busy: Container[RepoAddress]) -> Iterator[Change]:
    """`busy` holds the repositories for which data is on its way."""
    family, now = facts.family, facts.now
    hold = family.holds.get(event_id)
    if hold is None or hold.expires > now:
        return
    if hold.dormant:
        yield from remove(family, event_id, DropReason.EXPIRED)
        return
    has_time = now < later(hold.arrived, LONGEST_STAY)
    if has_time and any(repo in busy for repo in _waits_on(family, hold)):
        yield postponed(hold, later(now, REPRIEVE_SECONDS))
        return
    is_announcement = isinstance(hold.subject, Announcement)
    is_new = is_announcement and not family.host(hold.event.pubkey).was_served
    if is_new and facts.occupancy.has_room_for_dormant():
        yield replace(hold, dormant=True, expires=later(now, DORMANT_SECONDS))
    else:
        yield from remove(family, event_id, DropReason.EXPIRED)
    missing = hold.missing
    shown = ", ".join(oid[:40] for oid in missing[:5]) + (" and more" if missing[5:] else "")
    reason = "no state with its git data came" if is_announcement else f"{shown} never came"
    yield facts.departure(hold, reason, expired=True)


def expire_placeholders(
    facts: Facts, event_id: EventId, pushing: Container[RepoAddress]
) -> Iterator[Change]:
    for ref in list(facts.family.pull_refs.get(event_id, {}).values()):
        if ref.expires is not None and ref.expires <= facts.now:
            if ref.repo in pushing and facts.now < ref.arrived + LONGEST_STAY:
                yield replace(ref, expires=later(facts.now, REPRIEVE_SECONDS))
            else:
                yield DropPullRef(ref.repo, event_id)


def clear(family: Family) -> Iterator[Change]:
    for event_id in list(family.holds):
        yield from remove(family, event_id, DropReason.CLEARED)
    yield from (DropPullRef(ref.repo, ref.id) for ref in family.placeholders())


def drop_unused(family: Family, has_released: bool) -> Iterator[Change]:
    """A repository without an announcement goes with the last held event, unless one was served."""
    for owner in [owner for owner, one in family.announcements.items() if one.is_implied]:
        host = family.hosts[owner]
        if not host.was_served and (has_released or not family.holds):
            yield replace(host, was_served=True) if has_released else Host(host.repo)


def _waits_on(family: Family, hold: Hold) -> list[RepoAddress]:
    """The repositories in which arriving data could release a held event."""
    repos = family.concerned(hold.subject)
    owners = {repo.owner for repo in repos if not repo.contributor}
    keys = {key for owner in owners for key in family.maintainers(owner)}
    return repos + [repo for repo in family.layouts() if keys & family.maintainers(repo.owner)]
