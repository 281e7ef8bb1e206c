"""Matching `refs/nostr/<id>` refs with their pull requests, whichever came first."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.nostr.event import EventId
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.store.changes import Change, DropPullRef, PullRef

MAX_PLACEHOLDERS_PER_REPO = 1000


def place(facts: Facts, repo: RepoAddress, event_id: EventId, oid: Oid) -> Iterator[Change]:
    """Record a ref as a placeholder, which its pull request claims at once if it is known."""
    yield PullRef(repo, event_id, oid, facts.now, facts.end_of_stay)
    yield from settle(facts.family, event_id)
    own = [ref for ref in facts.family.placeholders() if ref.repo == repo]
    if len(own) > MAX_PLACEHOLDERS_PER_REPO:
        # The oldest goes, so that a flood cannot shut honest contributors out.
        yield DropPullRef(repo, min(own, key=lambda ref: ref.arrived).id)


def settle(family: Family, event_id: EventId) -> Iterator[Change]:
    """A placeholder has no known pull request, and any other ref has one that it matches."""
    request = family.requests.get(event_id)
    for ref in list(family.pull_refs.get(event_id, {}).values()):
        if ref.is_placeholder == (request is not None):
            claimed = request and _matches(ref, request)
            yield replace(ref, expires=None) if claimed else DropPullRef(ref.repo, event_id)


def drop_mismatches(family: Family, request: PullRequest) -> Iterator[Change]:
    """Even a refused pull request shows which placeholders were never its own."""
    refs = list(family.pull_refs.get(request.event.id, {}).values())
    return (DropPullRef(ref.repo, ref.id) for ref in refs if not _matches(ref, request))


def give_refs(facts: Facts, request: PullRequest) -> Iterator[PullRef]:
    """Each target gets one. It stays for as long as the pull request, whoever maintains what."""
    for repo in facts.family.targets(request):
        yield PullRef(repo, request.event.id, request.tip, facts.now, expires=None)


def reach_new_targets(
    facts: Facts, served: Iterable[PullRequest], refs: Iterable[PullRef]
) -> Iterator[Change]:
    given = {(ref.repo, ref.id) for ref in refs}
    due = (ref for request in served for ref in give_refs(facts, request))
    return (ref for ref in due if (ref.repo, ref.id) not in given)


def _matches(ref: PullRef, request: PullRequest) -> bool:
    return ref.oid == request.tip and (not ref.repo.contributor or request.may_live_in(ref.repo))
