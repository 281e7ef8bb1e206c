"""The ways out of purgatory other than release: deletion, expiry and clearing."""

from collections.abc import Container
from dataclasses import replace

from purgatorio.actors.clock import later
from purgatorio.actors.purgatory.edit import LONGEST_STAY, Edit
from purgatorio.actors.purgatory.family import Family
from purgatorio.actors.purgatory.pins import review_everywhere
from purgatorio.messages.requests import SOON
from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.policy import Origin
from purgatorio.nostr import kinds
from purgatorio.nostr.erasure import Erasure
from purgatorio.nostr.event import EventId, Pubkey

DORMANT_SECONDS = 24 * 3600.0
REPRIEVE_SECONDS = 60.0


def erase(edit: Edit, erasure: Erasure) -> None:
    family, author = edit.family, erasure.author
    listing, served = family.listings.get(author), family.served_states.get(author)
    events = [state.event for state in (*family.held_states.values(), served) if state]
    events += [listing.announcement.event] if listing else []
    known = [(e.id, e.created_at, e.coordinate) for e in events if e.pubkey == author]
    known += [
        (r.id, r.created_at, None) for r in family.pull_requests.values() if r.author == author
    ]
    for event_id, created_at, coordinate in known:
        if erasure.covers(event_id, created_at, coordinate):
            retract(edit, event_id, author)


def retract(edit: Edit, event_id: EventId, author: Pubkey) -> None:
    """Remove an event that its author no longer stands by, held or served."""
    family = edit.family
    if edit.ledger.identifier_of.get(event_id) != family.identifier:
        return
    relied_on_it = [
        listing
        for listing in family.maintained_by(author)
        if (state := family.current_state(listing.repo.owner)) and state.event.id == event_id
    ]
    _remove(edit, event_id, author)
    edit.erased.add(event_id)
    for listing in relied_on_it:
        edit.survey = True
        is_stateless = family.current_state(listing.repo.owner) is None
        if is_stateless and listing.hosting and family.is_served(listing):
            again = replace(listing, was_served=True)
            edit.hold(listing.announcement.event, again, Origin.CLIENT, SOON)


def expire_event(edit: Edit, event_id: EventId, busy: Container[RepoAddress]) -> None:
    """`busy` holds the repositories for which data is on its way."""
    family, now = edit.family, edit.context.now
    hold = family.holds.get(event_id)
    if hold is None or hold.expires > now:
        return
    event = hold.event
    if hold.dormant:
        edit.remove(event_id, event.pubkey)
        return
    has_time = now < later(hold.arrived, LONGEST_STAY)
    if has_time and any(repo in busy for repo in _waits_on(family, event_id)):
        edit.postpone(event_id, REPRIEVE_SECONDS)
        return
    is_announcement = event.kind == kinds.ANNOUNCEMENT
    missing = family.missing.get(event_id, ())
    is_new = is_announcement and not family.listings[event.pubkey].was_served
    if is_new and edit.ledger.has_room_for_dormant():
        edit.put_to_sleep(event_id, DORMANT_SECONDS)
    else:
        _remove(edit, event_id, event.pubkey)
    shown = ", ".join(oid[:40] for oid in missing[:5]) + (" and more" if missing[5:] else "")
    reason = "no state with its git data came" if is_announcement else f"{shown} never came"
    edit.note_departure(hold, reason, expired=True)
    edit.expired.append(event)


def expire_placeholder(
    edit: Edit, repo: RepoAddress, event_id: EventId, pushing: Container[RepoAddress]
) -> None:
    now = edit.context.now
    pin = edit.family.pins.get(event_id, {}).get(repo)
    if pin is None or pin.expires is None or pin.expires > now:
        return
    if repo in pushing and now < pin.arrived + LONGEST_STAY:
        edit.pin(replace(pin, expires=edit.context.after(REPRIEVE_SECONDS)))
    else:
        edit.unpin(repo, event_id)


def clear(edit: Edit) -> None:
    family = edit.family
    for event_id, hold in list(family.holds.items()):
        _remove(edit, event_id, hold.event.pubkey)
    for pin in [pin for pins in family.pins.values() for pin in pins.values()]:
        if pin.expires is not None:
            edit.unpin(pin.repo, pin.id)
    family.lacking.clear()
    edit.survey = True


def _remove(edit: Edit, event_id: EventId, author: Pubkey) -> None:
    edit.remove(event_id, author)
    review_everywhere(edit, event_id)


def _waits_on(family: Family, event_id: EventId) -> list[RepoAddress]:
    """The repositories in which arriving data could release a held event."""
    repos = family.concerned(event_id)
    owners = {repo.owner for repo in repos if not repo.contributor}
    maintainers = {key for owner in owners for key in family.maintainers(owner)}
    return repos + [repo for key in maintainers for repo in family.repos_of(key)]
