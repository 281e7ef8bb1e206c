"""The one release path: given which objects are here, what may be served?"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from purgatorio.actors.purgatory.edit import Edit
from purgatorio.actors.purgatory.family import Family, Listing
from purgatorio.messages.repository import Holdings
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.nip34.announcement import Hosting
from purgatorio.nip34.policy import Origin
from purgatorio.nip34.state import State
from purgatorio.nostr.event import newest_first
from purgatorio.store.changes import Orphaned

Present = Mapping[RepoAddress, frozenset[Oid]]


def objects_to_survey(family: Family) -> Holdings:
    wanted: defaultdict[RepoAddress, set[Oid]] = defaultdict(set)
    current = (family.current_state(listing.repo.owner) for listing in _held_listings(family))
    for state in (*family.held_states.values(), *filter(None, current)):
        for repo in family.repos_of(state.event.pubkey):
            wanted[repo] |= state.oids
    for request in family.held_pull_requests():
        # Not only targets: an announcement released in this round makes one.
        tagged = (repo for named in request.repositories for repo in family.repos_of(named.owner))
        for repo in (*tagged, *family.pins.get(request.id, ())):
            wanted[repo].add(request.tip)
    return tuple((repo, frozenset(oids)) for repo, oids in wanted.items() if oids)


def release_what_is_whole(edit: Edit, present: Present) -> None:
    family = edit.family
    oldest_first = sorted(family.held_states.values(), key=lambda s: newest_first(s.event))[::-1]
    for state in oldest_first:
        family.missing[state.event.id] = _missing_from(family, state, present)
        is_due = family.maintained_by(state.event.pubkey) and not _is_outranked(family, state)
        if is_due and not family.missing[state.event.id]:
            edit.release(state.event.id)
    for state in list(family.held_states.values()):
        if _is_outranked(family, state):
            edit.remove(state.event.id, state.event.pubkey)

    for listing in _held_listings(family):
        current = family.current_state(listing.repo.owner)
        if current and current.refs and not _missing_from(family, current, present):
            edit.release(listing.id)

    for request in list(family.held_pull_requests()):
        if not _absent([request.tip], family.holders(request), present):
            edit.release(request.id)


def drop_unauthorised(edit: Edit) -> None:
    family = edit.family
    for event_id, state in list(family.held_states.items()):
        hold = family.holds[event_id]
        if hold.origin is not Origin.EMBEDDER and not family.maintained_by(state.event.pubkey):
            edit.remove(event_id, state.event.pubkey)
            reason = "invalid: its author no longer maintains a repository here"
            edit.note_departure(hold, reason, expired=False)
    for author, state in family.served_states.items():
        if not family.maintained_by(author):
            edit.changes.append(Orphaned(state.event.id))


def stateless_mirrors(family: Family) -> list[Listing]:
    return [
        listing
        for listing in _held_listings(family)
        if listing.hosting is Hosting.MIRRORED
        and not family.held_states_for(listing.repo.owner)
        and listing.repo not in family.lacking
    ]


def serve_stateless(edit: Edit) -> None:
    for listing in stateless_mirrors(edit.family):
        edit.release(listing.id)
        edit.survey = True


def _held_listings(family: Family) -> list[Listing]:
    listings = (family.listings[repo.owner] for repo in family.hosted())
    return [listing for listing in listings if not family.is_served(listing)]


def _is_outranked(family: Family, state: State) -> bool:
    served = family.served_states.get(state.event.pubkey)
    return served is not None and served.event.outranks(state.event)


def _missing_from(family: Family, state: State, present: Present) -> tuple[Oid, ...]:
    oids = dict.fromkeys(oid for _, oid in state.refs)
    return _absent(oids, family.repos_of(state.event.pubkey), present)


def _absent(oids: Iterable[Oid], repos: list[RepoAddress], present: Present) -> tuple[Oid, ...]:
    return tuple(oid for oid in oids if not any(oid in present.get(repo, ()) for repo in repos))
