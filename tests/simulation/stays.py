"""The promise that nothing expires early. Times are running time."""

from purgatorio.nostr import kinds
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.bans import key_target
from tests.simulation.hosts import ROUNDING
from tests.simulation.scheduler import Violation

DAY = 24 * 3600


class Stays:
    def __init__(self, world):
        self._world = world
        self.uploads = []
        """The repositories to which a push is sending its pack."""
        self.over = set()
        """Events whose time has been found to be up."""
        self._renewed = {}
        self._dormant_since = {}

    def renewed(self, repo, at):
        """A state or a push restarts the time of the repository's announcement."""
        self._renewed[repo] = max(at, self._renewed.get(repo, 0))

    def expire_event(self, real, facts, event_id, busy):
        family, now = facts.family, facts.now
        hold = family.holds.get(event_id)
        repos = family.concerned(hold.subject) if hold else ()
        yield from real(facts, event_id, busy)
        after = family.holds.get(event_id)
        if hold is None or (after and after.dormant == hold.dormant):
            return
        if hold.dormant:
            _check_age(event_id, now - self._dormant_since[event_id], DAY)
        else:
            _check_age(event_id, now - self._start_of(hold), self._world.settings.hold_seconds)
            arriving = {*self.uploads, *self._world.hosts.delivering()}
            if arriving.intersection(repos) and now < hold.arrived + DAY:
                raise Violation("early expiry", f"data was on its way for {event_id[:8]}")
        if after:
            self._dormant_since[event_id] = now
        else:
            self.over.add(event_id)

    def expire_placeholders(self, real, facts, event_id, pushing):
        before = dict(facts.family.pull_refs.get(event_id, {}))
        yield from real(facts, event_id, pushing)
        for repo in before.keys() - facts.family.pull_refs.get(event_id, {}).keys():
            banned = self._world.view.ever_banned
            if event_id in banned or (repo.contributor and key_target(repo.owner) in banned):
                continue
            age = facts.now - before[repo].arrived
            _check_age(event_id, age, self._world.settings.hold_seconds)
            if repo in self.uploads and age < DAY:
                raise Violation("early expiry", f"a push was under way for {event_id[:8]}")

    def _start_of(self, hold):
        if hold.event.kind == kinds.ANNOUNCEMENT:
            announcement = Announcement.parse(hold.event)
            if not announcement.has_roles:  # With roles, its owner's states may not count.
                return max(hold.arrived, self._renewed.get(announcement.address, 0))
        return hold.arrived


def _check_age(event_id, age, least):
    if age < least - ROUNDING:
        raise Violation("early expiry", f"{event_id[:8]} went after {age:.1f} s of {least:g}")
