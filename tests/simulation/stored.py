"""What follows from the database, worked out apart from the engine's memory."""

from collections import defaultdict

from purgatorio.nip34.announcement import Announcement
from purgatorio.nip34.authority import maintainers_by_owner
from purgatorio.nip34.pull_request import PullRequest
from purgatorio.nostr import kinds
from purgatorio.nostr.event import newest_first
from purgatorio.store.records import load


class Stored:
    def __init__(self, database):
        self.saved = saved = load(database)
        self.held = {hold.event.id: hold for hold in saved.held}
        self.events = [*saved.served, *(hold.event for hold in saved.held)]
        self._siblings = defaultdict(dict)
        for event in self.events:
            if event.kind == kinds.ANNOUNCEMENT:
                self._siblings[event.value("d")][event.pubkey] = Announcement.parse(event)
        dormant = {hold.event.id for hold in saved.held if hold.dormant}
        self.hosted = [h.repo for h in saved.hosts if self.announcement(h.repo).id not in dormant]

    def announcement(self, repo):
        return self._siblings[repo.identifier][repo.owner].event

    def maintainers(self, repo):
        siblings = self._siblings[repo.identifier]
        return maintainers_by_owner(siblings)[repo.owner] if repo.owner in siblings else frozenset()

    def has_authority(self, state):
        siblings = self._siblings[state.value("d")].values()
        return any(state.pubkey in self.maintainers(one.address) for one in siblings)

    def states(self, repo):
        """Its maintainers' states, held or served, the newest first."""
        keys = self.maintainers(repo)
        signed = (e for e in self.events if e.kind == kinds.STATE and e.pubkey in keys)
        return sorted((e for e in signed if e.value("d") == repo.identifier), key=newest_first)

    def places(self, event):
        """The repositories in which a pull request's commit counts."""
        request = PullRequest.parse(event)
        keys = {r.owner for r in request.repositories if r.identifier == request.identifier}
        siblings = (repo for repo in self.hosted if repo.identifier == request.identifier)
        served = (repo for repo in siblings if self.announcement(repo).id not in self.held)
        targets = [repo for repo in served if keys & self.maintainers(repo)]
        pushed = (pin.repo for pin in self.saved.pins if pin.id == event.id)
        pushed = (repo for repo in pushed if repo.identifier == request.identifier)
        return targets + [repo for repo in pushed if targets or repo.contributor]
