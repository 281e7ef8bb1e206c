"""Matching pushed `refs/nostr/<id>` refs with their pull requests, whichever came first."""

from dataclasses import replace
from functools import partial

from purgatorio.actors.purgatory.edit import Edit
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.nip34.pull_request import PullRequest
from purgatorio.nostr.event import EventId
from purgatorio.store.changes import Pin

MAX_PLACEHOLDERS_PER_REPO = 1000


def place(edit: Edit, repo: RepoAddress, event_id: EventId, oid: Oid) -> None:
    """Record a ref as a placeholder, which its pull request claims at once if it is known."""
    context = edit.context
    edit.pin(Pin(repo, event_id, oid, context.now, context.after(context.settings.hold_seconds)))
    review(edit, event_id)
    if edit.ledger.placeholders[repo] > MAX_PLACEHOLDERS_PER_REPO:
        # The oldest goes, so that a flood cannot shut honest contributors out.
        own = (pins[repo] for pins in edit.family.pins.values() if repo in pins)
        oldest = min((pin for pin in own if pin.expires is not None), key=lambda pin: pin.arrived)
        edit.unpin(repo, oldest.id)


def review(edit: Edit, event_id: EventId) -> None:
    request = edit.ledger.pull_request(event_id)
    for pin in list(edit.family.pins.get(event_id, {}).values()):
        if is_settled(pin, request):
            continue
        if request and matches(pin, request):
            edit.pin(replace(pin, expires=None))
        else:
            edit.unpin(pin.repo, event_id)


def review_everywhere(edit: Edit, event_id: EventId) -> None:
    """A ref can be pushed to any repository, whatever identifier its event names."""
    review(edit, event_id)
    for identifier in edit.ledger.pinned.get(event_id, ()):
        if identifier != edit.family.identifier:
            edit.elsewhere.append((identifier, partial(review, event_id=event_id)))


def drop_mismatches(edit: Edit, request: PullRequest) -> None:
    """Even a refused pull request shows which placeholders were never its own."""
    for pin in list(edit.family.pins.get(request.id, {}).values()):
        if not matches(pin, request):
            edit.unpin(pin.repo, request.id)


def is_settled(pin: Pin, request: PullRequest | None) -> bool:
    """A placeholder has no known event, and any other pin has one."""
    return (pin.expires is None) == (request is not None)


def matches(pin: Pin, request: PullRequest) -> bool:
    signed_for = (request.author, request.identifier) == (pin.repo.owner, pin.repo.identifier)
    return pin.oid == request.tip and (signed_for or not pin.repo.contributor)
