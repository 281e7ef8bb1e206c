"""Who may sign a repository's state."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping

from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.announcement import Announcement

MAX_MAINTAINERS = 256
MAX_FOLLOWERS = 2

Siblings = Mapping[Pubkey, Announcement]
Teams = dict[Pubkey, frozenset[Pubkey]]
"""The maintainers of each owner's repository."""


def maintainers_by_owner(siblings: Siblings, declining: Container[Pubkey] = ()) -> Teams:
    """`siblings` holds the known announcements that share an identifier, by author.

    `declining` keys have none here any more, but their last one accepted nobody.
    """
    teams = _Teams(siblings, declining)
    return {owner: teams.of(owner) for owner in siblings}


class _Teams:
    """A team grows from its root: a key joins once a member invites it and it accepts a member."""

    def __init__(self, siblings: Siblings, declining: Container[Pubkey]) -> None:
        self._siblings = siblings
        self._invited_by: defaultdict[Pubkey, set[Pubkey]] = defaultdict(set)
        self._accepting: defaultdict[Pubkey, set[Pubkey]] = defaultdict(set)
        self._top_leads: dict[Pubkey, Pubkey | None] = {}
        self._by_root: dict[Pubkey, frozenset[Pubkey]] = {}
        for author, one in siblings.items():
            if one.resigned:
                continue
            for key in one.named - {author}:
                self._accepting[key].add(author)
                other = siblings.get(key)
                # Plain NIP-34 has no way to answer, so it takes silence for acceptance.
                if other:
                    plain = not (one.has_roles or other.has_roles or other.stands_alone)
                else:
                    plain = not (one.has_roles or key in declining)
                if plain:
                    self._accepting[author].add(key)
                if other or plain:
                    self._invited_by[author].add(key)

    def of(self, owner: Pubkey) -> frozenset[Pubkey]:
        leads = self._siblings[owner].leads
        if len(leads) > 1:
            return frozenset()
        root = self._top_lead(*leads) if leads else owner
        if root is None or self._siblings[root].resigned:
            return frozenset()
        if root not in self._by_root:
            self._by_root[root] = self._grow(root)
        return self._by_root[root]

    def _top_lead(self, key: Pubkey) -> Pubkey | None:
        """Follow single leads to an author who is their own."""
        path = []
        while key not in self._top_leads:
            path.append(key)
            one = self._siblings.get(key)
            leads = one.leads if one and not one.has_left else frozenset()
            self._top_leads[key] = key if leads == {key} else None  # Which also ends a circle.
            if len(leads) == 1:
                (key,) = leads
        self._top_leads.update(dict.fromkeys(path, self._top_leads[key]))
        return self._top_leads[key]

    def _grow(self, root: Pubkey) -> frozenset[Pubkey]:
        members, queue = {root}, [root]
        invited: set[Pubkey] = set()
        accepting: set[Pubkey] = set()
        for member in queue:
            known = self._by_root.get(member, frozenset())
            if root in known and len(known) < MAX_MAINTAINERS:
                return known  # Each is in the other's team, so the two are the same.
            invited |= self._invited_by[member] - members
            accepting |= self._accepting[member]
            if joining := invited & accepting:
                queue += sorted(joining)
                if len(queue) >= MAX_MAINTAINERS:
                    break
                members |= joining
                invited -= joining
        return frozenset(queue[:MAX_MAINTAINERS])


def limit_followers(teams: Teams, owners: Iterable[Pubkey]) -> Teams:
    """Return the teams that must shrink. `owners` are those with repositories, the senior first.

    Anyone can name a key, and so have a copy that follows each of its pushes. A key that has an
    announcement of its own therefore counts for only a few of those that it has not named back.
    """
    followers: Counter[Pubkey] = Counter()
    shrunk = {}
    for owner in owners:
        followed = {key for key in teams[owner] if key in teams and owner not in teams[key]}
        if full := {key for key in followed if followers[key] >= MAX_FOLLOWERS}:
            shrunk[owner] = teams[owner].difference(full, *{teams[key] for key in full})
        followers.update(followed & shrunk.get(owner, teams[owner]))
    return shrunk
