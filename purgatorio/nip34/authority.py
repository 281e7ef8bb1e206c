"""Who may sign a repository's state."""

from collections import defaultdict
from collections.abc import Mapping, Set

from purgatorio.nip34.announcement import Announcement
from purgatorio.nostr.event import Pubkey

MAX_MAINTAINERS = 256

Siblings = Mapping[Pubkey, Announcement]
_Links = Mapping[Pubkey, Set[Pubkey]]


def maintainers_by_owner(siblings: Siblings) -> dict[Pubkey, frozenset[Pubkey]]:
    """`siblings` holds the known announcements that share an identifier, by author."""
    leads = {owner: _lead_of(owner, siblings) for owner, one in siblings.items() if one.has_roles}
    teams = _teams(set(filter(None, leads.values())), siblings) if leads else {}
    found = {owner: _everyone_named(owner, siblings) for owner in siblings if owner not in leads}
    return found | {owner: teams.get(lead or "", frozenset()) for owner, lead in leads.items()}


def _everyone_named(owner: Pubkey, siblings: Siblings) -> frozenset[Pubkey]:
    members = {owner}
    queue = [owner]
    for member in queue:
        if member in siblings and len(members) < MAX_MAINTAINERS:
            queue += sorted(siblings[member].named - members)
            members |= siblings[member].named
    return frozenset(queue[:MAX_MAINTAINERS])


def _lead_of(owner: Pubkey, siblings: Siblings) -> Pubkey | None:
    """Follow lead tags to an author who is their own lead."""
    if not siblings[owner].leads:
        return owner
    visited: set[Pubkey] = set()
    author = owner
    while author not in visited and author in siblings and len(siblings[author].leads) == 1:
        visited.add(author)
        (lead,) = siblings[author].leads
        if lead == author:
            return author
        author = lead
    return None


def _teams(roots: set[Pubkey], siblings: Siblings) -> dict[Pubkey, frozenset[Pubkey]]:
    # Keys that can never join are dropped once, not again for every root.
    active = {key for key, one in siblings.items() if not one.resigned}
    names = {key: siblings[key].named & active for key in active}
    named_by: defaultdict[Pubkey, set[Pubkey]] = defaultdict(set)
    for author, keys in names.items():
        for key in keys:
            named_by[key].add(author)
    return {root: _mutually_named(root, names, named_by) for root in roots & active}


def _mutually_named(root: Pubkey, names: _Links, named_by: _Links) -> frozenset[Pubkey]:
    """Grow from the root by keys that a member names and that name a member in return."""
    members, newest = {root}, [root]
    invited: set[Pubkey] = set()
    willing: set[Pubkey] = set()
    while newest and len(members) < MAX_MAINTAINERS:
        for key in newest:
            invited |= names[key] - members
            willing |= named_by[key]
        newest = sorted(invited & willing)[: MAX_MAINTAINERS - len(members)]
        members.update(newest)
        invited.difference_update(newest)
    return frozenset(members)
