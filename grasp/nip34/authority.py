"""Who may sign a repository's state."""

from collections.abc import Mapping

from grasp.nip34.announcement import Announcement
from grasp.nostr.event import Pubkey

MAX_MAINTAINERS = 256

Siblings = Mapping[Pubkey, Announcement]


def maintainers_of(owner: Pubkey, siblings: Siblings) -> frozenset[Pubkey]:
    """`siblings` holds the known announcements that share an identifier, by author."""
    if not siblings[owner].has_roles:
        return _everyone_named(owner, siblings)
    root = _lead_of(owner, siblings)
    return _mutually_named(root, siblings) if root else frozenset()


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


def _mutually_named(root: Pubkey, siblings: Siblings) -> frozenset[Pubkey]:
    """Grow from the root by keys that a member names and that name a member in return."""
    if siblings[root].resigned:
        return frozenset()
    members = {root}
    invited = set(siblings[root].named)
    while len(members) < MAX_MAINTAINERS:
        accepted = [
            key
            for key in invited - members
            if key in siblings and not siblings[key].resigned and siblings[key].named & members
        ]
        if not accepted:
            break
        for key in sorted(accepted)[: MAX_MAINTAINERS - len(members)]:
            members.add(key)
            invited |= siblings[key].named
    return frozenset(members)
