"""The promise that what is banned or withdrawn is out of view, and that nothing else is."""

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.bans import Bans, key_target
from purgatorio.nostr.nip34.pull_request import repositories_named
from purgatorio.store.bans import load_bans
from tests.simulation.scheduler import Violation


class View:
    def __init__(self, world):
        self._world = world
        self.ever_banned = set()
        self.former_members = set()

    def removed(self, key, error):
        if error is None:
            self._world.seen["removed member"] += 1
            self.former_members.add(key)

    def has_left(self, key):
        """Or is locked out by a ban. Its held events are then dropped."""
        policy = self._world.engine.core._policy
        is_out = key not in policy.members or key_target(key) in self.ever_banned
        return bool(policy.members) and is_out

    def may_be_banned(self, event):
        return event in Bans(self.ever_banned)

    def committed(self):
        """Return the ids of the events that are hidden, and may come back."""
        rows = self._hidden()
        self._world.seen.update({why for _, why, _ in rows})
        return {event.id for event, _, _ in rows}

    def check(self, stored):
        """With no change under way."""
        database = self._world.database
        if database.execute("SELECT 1 FROM unjudged").fetchone():
            return
        bans = load_bans(database)
        shown = [Event.from_json(json) for (json,) in database.execute("SELECT json FROM served")]
        for event in (*shown, *stored.held.values()):
            if event in bans:
                raise Violation("leak", f"{event.id[:8]} is banned, and still in view")
        for event in shown:
            if event.kind == kinds.STATE and not stored.has_repository(event):
                raise Violation("leak", f"the state {event.id[:8]} belongs to no repository")
            if event.kind == kinds.ISSUE and not self._may_be_discussed(event, stored):
                raise Violation("leak", f"the issue {event.id[:8]} has outlasted its repository")
        for event, why, home in self._hidden():
            if not self._has_cause(event, why, home, bans, stored):
                raise Violation("lost", f"{event.id[:8]} of kind {event.kind} is {why} for nothing")

    def _hidden(self):
        rows = self._world.database.execute(
            "SELECT json, hidden, home FROM stored"
            " WHERE hidden != 'deleted' AND stage IN ('served', 'held')"
        )
        return [
            (Event.from_json(json), why, RepoAddress.from_coordinate(home or ""))
            for json, why, home in rows
        ]

    def _may_be_discussed(self, issue, stored):
        (repo,) = repositories_named(issue)
        team = {RepoAddress(key, repo.identifier) for key in stored.maintainers(repo)}
        return stored.is_shown(repo) or not team.isdisjoint(stored.hosted)

    def _has_cause(self, event, why, home, bans, stored):
        if why == "banned":
            return event in bans or (home is not None and home in bans)
        if why == "returning":
            return False
        if event.kind == kinds.ANNOUNCEMENT:  # Only for what has become of another key's.
            return bool(Announcement.parse(event).named - {event.pubkey})
        if event.kind == kinds.STATE:
            own = RepoAddress(event.pubkey, event.value("d"))
            places = (repo for repo in (own, home) if repo in stored.hosted)
            has_lapsed = event.expiration and event.expiration <= self._world.latest_wall()
            return has_lapsed or all(event.pubkey not in stored.maintainers(r) for r in places)
        return not any(map(stored.is_shown, repositories_named(event)))
