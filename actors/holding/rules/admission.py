"""Whether an announcement, state or pull request may join its family, and the verdict on it."""

from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.round import Outcome
from purgatorio.actors.holding.rules import pull_refs, room
from purgatorio.actors.holding.rules.facts import Facts, postponed
from purgatorio.actors.holding.rules.removal import is_named, private_stance, remove
from purgatorio.errors import Premature, Reason, Refused
from purgatorio.messages.reports import RepoStatus, Standing
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import MAX_URLS_PER_EVENT, Announcement, Hosting
from purgatorio.nostr.nip34.git_event import GitEvent
from purgatorio.nostr.nip34.policy import PRIVATE, Origin
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.reserves import Claim
from purgatorio.store.changes import Change, Host, Serve
from purgatorio.store.feed import DropReason
from purgatorio.urls import parse_url


class Verdict(NamedTuple):
    """What the sender is told. A refusal is raised instead, as `Refused`."""

    standing: Standing
    message: str
    reason: Reason | None = None


HELD = Verdict(Standing.HELD, "purgatory: won't be served until git data arrives")
HOMELESS = Verdict(Standing.HELD, "purgatory: nothing is fetched without sources or a repository")
HELD_ALREADY = Verdict(Standing.HELD, "duplicate: in purgatory", Reason.DUPLICATE)
SERVED = Verdict(Standing.SERVED, "")
SERVED_ALREADY = Verdict(Standing.SERVED, "duplicate: already have this event", Reason.DUPLICATE)
OUTRANKED = Verdict(Standing.SUPERSEDED, "duplicate: a newer version is known", Reason.OUTRANKED)
DROPPED = Verdict(Standing.REFUSED, "error: it was cleared or deleted as it arrived", Reason.ERROR)
WITHDRAWN = Verdict(
    Standing.REFUSED,
    "blocked: its repository was deleted here, or a maintainer has made it private",
    Reason.BLOCKED,
)

Admission = Generator[Change, None, Verdict]
"""It yields changes, which the round applies one by one, and returns the verdict."""


def admit(facts: Facts, subject: GitEvent, origin: Origin, claim: Claim) -> Admission:
    if isinstance(subject, Announcement):
        return _admit_announcement(facts, subject, origin, claim)
    if isinstance(subject, State):
        return _admit_state(facts, subject, origin, claim)
    return _admit_request(facts, subject, origin, claim)


def after_round(verdict: Verdict, subject: GitEvent, origin: Origin, outcome: Outcome) -> Verdict:
    """The round that admits an event may go on to release it, or to take it away again."""
    family, event_id = outcome.family, subject.event.id
    is_new = verdict in (HELD, SERVED)
    if event_id in family.withdrawn:
        return WITHDRAWN
    if event_id in family.holds:
        if is_new and origin is Origin.EMBEDDER and not family.concerned(subject):
            return HOMELESS
        return HELD if is_new else HELD_ALREADY
    if refusal := outcome.refusals.get(event_id):
        return Verdict(Standing.REFUSED, refusal, Refused(refusal).reason)
    if event_id in outcome.released:
        return SERVED if is_new else SERVED_ALREADY
    if reason := outcome.removed.get(event_id):
        return OUTRANKED if reason is DropReason.SUPERSEDED else DROPPED
    return verdict


def add_sources(family: Family, subject: GitEvent, urls: Iterable[str]) -> Iterator[Change]:
    """If no repository takes the event, the one that it names is hosted unannounced."""
    own = RepoAddress(subject.event.pubkey, family.identifier)
    named = subject.repositories[0] if isinstance(subject, PullRequest) else own
    for repo in [one for one in family.concerned(subject) if not one.contributor] or [named]:
        host = family.host(repo.owner)
        sources = dict.fromkeys([*filter(None, map(parse_url, urls)), *(host.sources or ())])
        hosting = host.hosting or Hosting.MIRRORED
        yield replace(host, hosting=hosting, sources=tuple(sources)[:MAX_URLS_PER_EVENT])


def keep_alive(facts: Facts, owner: Pubkey) -> Iterator[Change]:
    """Give a held or dormant announcement its whole time again."""
    family = facts.family
    if hold := family.holds.get(family.announcements[owner].event.id):
        awake = facts.hold(hold.subject, hold.origin)
        yield awake if hold.dormant else postponed(hold, facts.end_of_stay)


def _admit_announcement(facts: Facts, new: Announcement, origin: Origin, claim: Claim) -> Admission:
    family, event, owner = facts.family, new.event, new.event.pubkey
    old, host = family.announcements.get(owner), family.host(owner)
    if old and old.is_implied:  # It stood in for one that had not come yet.
        old = None
    hosting = facts.policy.hosting(new, origin)
    stance = family.stance(owner)
    if facts.policy.would_expose(new):
        yield from _turn_private(family, new, old)
        raise Refused(PRIVATE)
    if event.created_at <= stance.private_until and not new.is_private:
        raise Refused.because("blocked: its author has made the repository private", Reason.DELETED)
    if stance.private_with is not None:
        yield replace(stance, private_with=None)
    if old and old.event.id == event.id:
        return (yield from _announce_again(facts, old, hosting, origin))
    if old and not event.outranks(old.event):
        return OUTRANKED
    if host.hosting in (Hosting.MIRRORED, Hosting.ARCHIVED):
        hosting = host.hosting
    if old and host.hosting and not hosting and facts.policy.is_misdirected(old, new):
        raise Refused(facts.policy.why_not_hosted(new))
    replaces_served = old is not None and family.status(owner) is RepoStatus.SERVED
    if hosting and not old:
        facts.occupancy.check_room(event, claim)
    # A new version takes no more room among the siblings, unless it is now to be hosted.
    is_newly_hosted = hosting is not None and not host.hosting
    if (not old or is_newly_hosted) and (hosting or _is_invited(facts, owner)):
        yield from room.for_sibling(facts, owner, hosted=bool(hosting))
    if old:
        yield from remove(family, old.event.id, DropReason.SUPERSEDED)

    if hosting and not replaces_served:
        yield facts.hold(new, origin)
        if old:  # The states that waited with it get as long as the new version.
            for state in family.held_states_for(owner):
                yield postponed(family.holds[state.event.id], facts.end_of_stay)
    elif replaces_served or _is_invited(facts, owner):
        yield Serve(new)
    else:
        raise Premature(facts.policy.why_not_hosted(new))
    yield _hosted(facts, host, hosting)
    return HELD if event.id in family.holds else SERVED


def _turn_private(family: Family, new: Announcement, old: Announcement | None) -> Iterator[Change]:
    """It is not stored. What it says of its team is, if it concerns anything here."""
    event, stance = new.event, family.stance(new.event.pubkey)
    if event.created_at < stance.private_until or (old and not event.outranks(old.event)):
        return
    is_known = any(one.author == event.pubkey for one in family.withdrawn.values())
    if old or is_known or stance.private_with is not None or is_named(family, event.pubkey):
        if old:
            yield from remove(family, old.event.id, DropReason.UNAUTHORISED)
        yield private_stance(family, new)


def _hosted(facts: Facts, host: Host, hosting: Hosting | None) -> Host:
    if hosting is Hosting.MIRRORED or not hosting:
        return replace(host, hosting=hosting, since=0.0)
    # `since` orders the siblings by seniority, so no two may have the same.
    latest = max([facts.now, *(one.since for one in facts.family.hosts.values())])
    return replace(host, hosting=hosting, since=host.since if host.hosting else latest + 0.001)


def _announce_again(
    facts: Facts, announcement: Announcement, hosting: Hosting | None, origin: Origin
) -> Admission:
    """The same event changes nothing, unless it was dormant or now has a better reason to stay."""
    host = facts.family.host(announcement.event.pubkey)
    if hosting != host.hosting and (host.hosting is None or hosting is Hosting.MIRRORED):
        yield _hosted(facts, host, hosting)
    status = facts.family.status(host.repo.owner)
    if status is RepoStatus.DORMANT:
        yield facts.hold(announcement, origin)
        return HELD
    return SERVED_ALREADY if status is RepoStatus.SERVED else HELD_ALREADY


def _admit_state(facts: Facts, state: State, origin: Origin, claim: Claim) -> Admission:
    family, event = facts.family, state.event
    owners = family.maintained_by(event.pubkey)
    if not owners and origin is not Origin.EMBEDDER:
        if not family.announcements:
            raise Premature("invalid: no announcement exists for this repository")
        raise Premature("invalid: author not authorized for this repository")
    served = family.served_states.get(event.pubkey)
    if event.id in family.holds:
        return HELD_ALREADY
    if served and not event.outranks(served.event):
        return SERVED_ALREADY if served.event.id == event.id else OUTRANKED
    # A mirror's announcements may take all the room, and only their states can release them.
    # So a state from a file needs no room if an announcement waits for it.
    if not (origin is Origin.FILE and any(_awaits_state(family, owner) for owner in owners)):
        yield from room.to_hold(facts, state, claim)
    yield facts.hold(state, origin)
    for owner in owners:
        yield from keep_alive(facts, owner)
    return HELD


def _admit_request(facts: Facts, request: PullRequest, origin: Origin, claim: Claim) -> Admission:
    family, event_id = facts.family, request.event.id
    if event_id in family.requests:
        return HELD_ALREADY if event_id in family.holds else SERVED_ALREADY
    yield from room.to_hold(facts, request, claim)
    yield facts.hold(request, origin)
    yield from pull_refs.settle(family, event_id)
    return HELD


def _awaits_state(family: Family, owner: Pubkey) -> bool:
    return family.status(owner) is not RepoStatus.SERVED and not family.held_states_for(owner)


def _is_invited(facts: Facts, author: Pubkey) -> bool:
    return is_named(facts.family, author) and not facts.policy.settings.read_only
