"""What follows from the database, worked out apart from the engine's memory."""

from collections import defaultdict
from functools import lru_cache

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, newest_first
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import limit_followers, maintainers_by_owner
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.store.events import IN_FAMILY

_event = lru_cache(256)(Event.from_json)


class Stored:
    def __init__(self, database):
        def events(rows):
            return [_event(json) for (json,) in database.execute(f"SELECT json FROM {rows}")]

        def repos(rows):
            found = database.execute(f"SELECT owner, identifier, {rows}")
            return [(RepoAddress(*row[:3]), *row[3:]) for row in found]

        self.served = events(
            f"stored WHERE stage = 'served' AND identifier NOTNULL AND {IN_FAMILY}"
        )
        self.held = {event.id: event for event in events("held")}
        self.events = [*self.served, *self.held.values()]
        self.pull_refs = repos("contributor, id, oid, expires FROM pull_refs")
        heirs = repos("0, inherited FROM repositories WHERE inherited NOTNULL")
        self.inherited = {repo: _event(json) for repo, json in heirs}
        self._declining = {repo for (repo,) in repos("0 FROM stances WHERE declines")}
        self._was_served = {repo for (repo,) in repos("0 FROM repositories WHERE was_served")}
        self._siblings = defaultdict(dict)
        for event in self.events:
            if event.kind == kinds.ANNOUNCEMENT:
                self._siblings[event.value("d")][event.pubkey] = Announcement.parse(event)
        self._by_age = [r for (r,) in repos("0 FROM repositories WHERE since ORDER BY since")]
        dormant = events("held WHERE dormant")
        hosts = repos("0 FROM repositories")
        self.hosted = [repo for (repo,) in hosts if self.announcement(repo) not in dormant]

    def announcement(self, repo):
        return self._siblings[repo.identifier][repo.owner].event

    def maintainers(self, repo):
        siblings = self._siblings[repo.identifier]
        declining = {one.owner for one in self._declining if one.identifier == repo.identifier}
        teams = maintainers_by_owner(siblings, declining)
        owners = [one.owner for one in self._by_age if one.identifier == repo.identifier]
        return (teams | limit_followers(teams, owners)).get(repo.owner, frozenset())

    def has_authority(self, state):
        siblings = self._siblings[state.value("d")].values()
        return any(state.pubkey in self.maintainers(one.address) for one in siblings)

    def is_shown(self, repo):
        is_held = repo in self.hosted and self.announcement(repo).id in self.held
        return repo in self.hosted and (not is_held or repo in self._was_served)

    def has_repository(self, state):
        """Some repository here may show it."""
        siblings = (repo for repo in self.hosted if repo.identifier == state.value("d"))
        is_inherited = any(one.id == state.id for one in self.inherited.values())
        return is_inherited or any(state.pubkey in self.maintainers(repo) for repo in siblings)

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
        pushed = (repo for repo, id, *_ in self.pull_refs if id == event.id)
        pushed = (repo for repo in pushed if repo.identifier == request.identifier)
        pushed = [repo for repo in pushed if targets or repo.contributor]
        return targets + pushed + request.homes_elsewhere
