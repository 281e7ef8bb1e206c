"""Making room. Keys are free, so what is reserved goes by repository, and by seniority."""

from collections.abc import Iterator

from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.actors.holding.rules.removal import remove
from purgatorio.errors import Refused
from purgatorio.messages.reports import RepoStatus
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.authority import MAX_MAINTAINERS
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.reserves import Claim
from purgatorio.store.changes import Change
from purgatorio.store.feed import DropReason

MAX_SIBLINGS = 1000
SENIORS = 4
"""So many of the first siblings may invite maintainers when there are too many."""


def to_hold(facts: Facts, subject: State | PullRequest, claim: Claim) -> Iterator[Change]:
    """However full purgatory is, a served repository's maintainer has a place for each kind."""
    family, event = facts.family, subject.event
    try:
        facts.occupancy.check_room(event, claim)
    except Refused:
        owners = (repo.owner for repo in family.repos_of(event.pubkey))
        if all(family.status(owner) is not RepoStatus.SERVED for owner in owners):
            raise
        held = (hold.event for hold in family.holds.values())
        own = [one for one in held if (one.pubkey, one.kind) == (event.pubkey, event.kind)]
        if own and not (isinstance(subject, State) and all(map(event.outranks, own))):
            raise
        for older in own[:1]:
            yield from remove(family, older.id, DropReason.SUPERSEDED)


def for_sibling(facts: Facts, owner: Pubkey, hosted: bool) -> Iterator[Change]:
    """Announcements without a repository are counted apart. An unserved repository gives way."""
    family = facts.family
    alike = len(family.hosts) if hosted else len(family.announcements) - len(family.hosts)
    if alike < MAX_SIBLINGS:
        return
    by_age = [host.repo.owner for host in sorted(family.hosts.values(), key=lambda h: h.since)]
    served = {one: None for one in by_age if family.status(one) is RepoStatus.SERVED}
    is_invited = any(owner in family.announcements[one].named for one in list(served)[:SENIORS])
    if hosted and (idle := next((one for one in by_age if one not in served), None)):
        hold = family.holds[family.announcements[idle].event.id]
        yield from remove(family, hold.event.id, DropReason.EXPIRED)
        yield facts.departure(hold, "it gave way to a newer sibling", expired=True)
    elif not (is_invited and alike < MAX_SIBLINGS + MAX_MAINTAINERS):
        raise Refused(f"blocked: {MAX_SIBLINGS} repositories here share that identifier already")
