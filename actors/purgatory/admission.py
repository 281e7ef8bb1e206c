"""The rules for announcements, states and pull requests that depend on their family.

Each function raises `Refused`, or returns whether the event is new here.
"""

from dataclasses import replace

from purgatorio.actors.purgatory.edit import Edit
from purgatorio.actors.purgatory.family import Family, Listing
from purgatorio.actors.purgatory.pins import review_everywhere
from purgatorio.errors import Premature, Refused
from purgatorio.nip34.announcement import Announcement, Hosting
from purgatorio.nip34.policy import Origin
from purgatorio.nip34.pull_request import PullRequest
from purgatorio.nip34.state import State
from purgatorio.nostr.event import Event, Pubkey

MAX_SIBLINGS = 1000


def admit_announcement(edit: Edit, new: Announcement, origin: Origin, delay: float) -> bool:
    family, policy, event = edit.family, edit.context.policy, new.event
    hosting = policy.hosting(new, origin)
    old = family.listings.get(event.pubkey)
    if old and not event.outranks(old.announcement.event):
        return old.id == event.id and _announce_again(edit, old, hosting, origin, delay)
    if old and old.hosting in (Hosting.MIRRORED, Hosting.ARCHIVED):
        hosting = old.hosting
    replaces_served = old is not None and family.is_served(old)
    # Counted apart, so that a stranger's invitations leave room for repositories.
    alike = sum(bool(one.hosting) == bool(hosting) for one in family.listings.values())
    if alike >= MAX_SIBLINGS and not (old and bool(old.hosting) == bool(hosting)):
        raise Refused(f"blocked: {MAX_SIBLINGS} repositories here share that identifier already")
    if hosting and not old:
        edit.ledger.check_room(event)
    if old:
        edit.remove(old.id, event.pubkey)

    listing = Listing(new, hosting, was_served=old is not None and old.was_served)
    if hosting and not replaces_served:
        edit.hold(event, listing, origin, delay)
        for state in family.held_states_for(event.pubkey) if old else ():
            edit.postpone(state.event.id, edit.context.settings.hold_seconds)
    elif replaces_served or _is_invited(edit, event.pubkey):
        edit.serve_at_once(listing)
        if family.is_pending():
            edit.hunt_within(delay)  # It may bring new sources.
    else:
        raise Premature(policy.why_not_hosted(new))
    return True


def admit_state(edit: Edit, state: State, origin: Origin, delay: float) -> bool:
    family, event = edit.family, state.event
    maintained = family.maintained_by(event.pubkey)
    if not maintained and origin is not Origin.EMBEDDER:
        if not family.listings:
            raise Premature("invalid: no announcement exists for this repository")
        raise Premature("invalid: author not authorized for this repository")
    served = family.served_states.get(event.pubkey)
    if event.id in family.holds or (served and not event.outranks(served.event)):
        return False
    # Else a mirror's announcements could take all the room, and wait for their states for ever.
    if not (origin is Origin.FILE and any(_awaits_state(family, one) for one in maintained)):
        edit.ledger.check_room(event)
    edit.hold(event, state, origin, delay)
    for listing in maintained:
        keep_alive(edit, listing, delay)
    return True


def admit_pull_request(
    edit: Edit, event: Event, request: PullRequest, origin: Origin, delay: float
) -> bool:
    if event.id in edit.family.pull_requests:
        return False
    edit.ledger.check_room(event)
    edit.hold(event, request, origin, delay)
    review_everywhere(edit, event.id)
    return True


def keep_alive(edit: Edit, listing: Listing, delay: float) -> None:
    """Give a held or dormant announcement its whole time again."""
    hold = edit.family.holds.get(listing.id)
    if hold and hold.dormant:
        edit.hold(hold.event, listing, hold.origin, delay)
    elif hold:
        edit.postpone(listing.id, edit.context.settings.hold_seconds)


def _announce_again(
    edit: Edit, listing: Listing, hosting: Hosting | None, origin: Origin, delay: float
) -> bool:
    """The same event changes nothing, unless it was dormant or now has a better reason to stay."""
    if hosting != listing.hosting and (listing.hosting is None or hosting is Hosting.MIRRORED):
        listing = replace(listing, hosting=hosting)
        edit.save_listing(listing)
    if not edit.family.is_dormant(listing):
        return False
    edit.hold(listing.announcement.event, listing, origin, delay)
    return True


def _awaits_state(family: Family, listing: Listing) -> bool:
    return not (family.is_served(listing) or family.held_states_for(listing.repo.owner))


def _is_invited(edit: Edit, author: Pubkey) -> bool:
    siblings = edit.family.listings.values()
    named = any(author in sibling.announcement.named for sibling in siblings)
    return named and not edit.context.settings.read_only
