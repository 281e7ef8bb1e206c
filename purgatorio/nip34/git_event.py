"""The three sorts of event that may have to wait for git data."""

from msgspec.structs import replace

from purgatorio.nip34.announcement import Announcement
from purgatorio.nip34.pull_request import PullRequest
from purgatorio.nip34.state import State
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event

GitEvent = Announcement | State | PullRequest

_STAGES = {kinds.VANISH: 0, kinds.DELETION: 1, kinds.ANNOUNCEMENT: 2, kinds.STATE: 3}
_COMMON = {
    word: word
    for word in (
        *("clone", "relays", "maintainers", "name", "description", "web", "alt", "euc", "HEAD"),
        *("refs/heads/main", "refs/heads/master", "ref: refs/heads/main", "ref: refs/heads/master"),
    )
}


def parse_git_event(event: Event) -> GitEvent | None:
    if event.kind == kinds.ANNOUNCEMENT:
        return Announcement.parse(event)
    if event.kind == kinds.STATE:
        return State.parse(event)
    return PullRequest.parse(event) if event.kind in kinds.PULL_REQUESTS else None


def compacted(event: Event) -> Event:
    """An equal event that takes less memory, for one that is to stay there."""
    tags = tuple(tuple(map(_COMMON.get, tag, tag)) for tag in event.tags)
    return replace(event, tags=tags)


def identifier_of(parsed: GitEvent) -> str:
    return parsed.address.identifier if isinstance(parsed, Announcement) else parsed.identifier


def admission_stage(event: Event) -> int:
    """Submit events in this order: what overrules others, or what they depend on, goes first."""
    return _STAGES.get(event.kind, len(_STAGES))
