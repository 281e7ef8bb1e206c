"""Whether a push is allowed, and what it changes. These raise `PushRefused`."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rules import pull_refs
from purgatorio.actors.holding.rules.admission import keep_alive
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.messages.requests import BeginPush
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.nip34.push import PushRefused, RefUpdate, check_names, check_signed
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import Change, DropPullRef

MAX_PLACEHOLDERS_PER_PUSH = 32


def authorise(facts: Facts, push: BeginPush) -> State | None:
    """Return the state at which the push arrives, if it moves branches or tags."""
    repo, settings = push.repo, facts.policy.settings
    if settings.read_only:
        raise PushRefused("this server is a read-only archive")
    takes_guests = settings.contributor_repos and (facts.family.hosts or not settings.allow_repos)
    hosted = takes_guests if repo.contributor else repo in facts.family.layouts()
    if not hosted or facts.policy.denies(repo):
        raise PushRefused("this server does not host the repository; announce it first")
    check_names(push.updates, repo.contributor)
    state = check_signed(dict(push.refs), push.updates, _states_in_force(facts.family, repo))
    check_pull_refs(facts, repo, push.updates)
    return state


def authorise_again(facts: Facts, push: BeginPush) -> State | None:
    """The refs may have moved during the upload, or the disk have lagged behind the state."""
    layout = facts.family.layouts().get(push.repo)
    try:
        return authorise(
            facts, replace(push, refs=layout.state.refs if layout and layout.state else ())
        )
    except PushRefused:
        return authorise(facts, push)


def commit(facts: Facts, push: BeginPush) -> Iterator[Change]:
    """Branches and tags are not among the changes: they follow when the state is released."""
    for update in push.updates:
        if event_id := update.event_id:
            ref = facts.family.pull_refs.get(event_id, {}).get(push.repo)
            if ref and update.deletes:
                yield DropPullRef(push.repo, event_id)
            elif not (update.deletes or (ref and ref.oid == update.new)):
                yield from pull_refs.place(facts, push.repo, event_id, update.new)
    if not all(update.event_id for update in push.updates):
        yield from keep_alive(facts, push.repo.owner)


def check_pull_refs(facts: Facts, repo: RepoAddress, updates: Iterable[RefUpdate]) -> None:
    placeholders = 0
    for update in (update for update in updates if update.event_id):
        request = facts.family.requests.get(update.name.removeprefix(NOSTR_REFS))
        if update.event_id in facts.policy.bans.targets:
            raise PushRefused(f"{update.name} is not accepted here")
        if request is None:
            placeholders += not update.deletes
        elif update.new != request.tip:
            raise PushRefused(f"{update.name} must be the commit in its pull request's c tag")
        elif repo.contributor and repo not in facts.policy.contributor_repos(request):
            raise PushRefused(
                f"{update.name} belongs to a pull request whose author, identifier"
                " or clone URL is not this repository's"
            )
    if placeholders > MAX_PLACEHOLDERS_PER_PUSH:
        raise PushRefused(
            f"one push may have {MAX_PLACEHOLDERS_PER_PUSH} refs whose pull requests are"
            " not published yet; publish the events first"
        )
    limit = facts.policy.settings.max_held_events
    if placeholders > max(0, limit - facts.occupancy.placeholders):
        raise PushRefused(
            f"{limit} refs here await their pull request already (max-held-events);"
            " publish the event first"
        )


def _states_in_force(family: Family, repo: RepoAddress) -> list[State]:
    """The held states that are newer than the current one, the newest first, and then that."""
    if repo.contributor:
        return []
    held, current = family.held_states_for(repo.owner), family.current_state(repo.owner)
    if current is None:
        return held
    return [*(state for state in held if state.event.outranks(current.event)), current]
