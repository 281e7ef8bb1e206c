"""Who maintains which of a family's repositories."""

from collections import defaultdict
from collections.abc import Iterable

from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.authority import Siblings, limit_followers, maintainers_by_owner
from purgatorio.store.changes import Host


class Teams:
    def __init__(self, announcements: Siblings, hosts: Iterable[Host]) -> None:
        named = maintainers_by_owner(announcements)
        counted = sorted((host.since, host.repo.owner) for host in hosts if host.since)
        self.shrunk = limit_followers(named, (owner for _, owner in counted if owner in named))
        self.maintainers = named | self.shrunk
        self.owners: defaultdict[Pubkey, list[Pubkey]] = defaultdict(list)
        """Of the announcements that each key maintains."""
        for owner in sorted(named):
            for key in self.maintainers[owner]:
                self.owners[key].append(owner)
