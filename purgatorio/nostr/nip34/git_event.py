"""The three sorts of event that may have to wait for git data."""

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.pull_request import PullRequest, repositories_named
from purgatorio.nostr.nip34.state import State

GitEvent = Announcement | State | PullRequest

ADMISSION_STAGES = {kinds.VANISH: 0, kinds.DELETION: 1, kinds.ANNOUNCEMENT: 2, kinds.STATE: 3}


def parse_git_event(event: Event) -> GitEvent | None:
    if event.kind == kinds.ANNOUNCEMENT:
        return Announcement.parse(event)
    if event.kind == kinds.STATE:
        return State.parse(event)
    return PullRequest.parse(event) if event.kind in kinds.PULL_REQUESTS else None


def identifier_of(event: Event) -> str | None:
    """The identifier that a git event belongs to; None for any other event."""
    if event.kind in kinds.PULL_REQUESTS:
        return next((repo.identifier for repo in repositories_named(event)), None)
    return event.value("d") if event.kind in kinds.GIT else None


def admission_stage(event: Event) -> int:
    """Submit events in this order: what overrules others, or what they depend on, goes first."""
    return ADMISSION_STAGES.get(event.kind, len(ADMISSION_STAGES))
