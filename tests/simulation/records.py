"""The promises about releases and refs, judged from the database and the disk."""

from purgatorio.actors.clock import later
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rounds import RETRY_SECONDS
from purgatorio.nostr import kinds
from purgatorio.nostr.event import newest_first
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.nip34.state import State
from purgatorio.store.families import load_family, refs_of_request
from purgatorio.store.inspection import dirty_repositories
from purgatorio.store.overview import load
from purgatorio.store.records import departures
from tests.simulation.scheduler import Violation
from tests.simulation.stored import Stored

LABEL = "refs/tags/state-"
"""Each state signs a tag of its own, so that refs show which state they come from."""


class Records:
    def __init__(self, world):
        self._world = world
        self.labelled = {}
        self._shown = {}
        self._checked_at = None

    def serving(self, event):
        if event.kind == kinds.STATE:
            whole = State.parse(event).oids <= self._world.disk.objects_under(event.value("d"))
        elif event.kind in kinds.PULL_REQUESTS:
            stored = Stored(self._world.database)
            # One that comes back for a second repository's sake has no place for its commit.
            is_back = self._world.events.was_hidden(event)
            refs = refs_of_request(self._world.database, event.id) if is_back else ()
            has_tip = self._has_tip(event, stored, also_in=(ref.repo for ref in refs))
            whole = has_tip or (is_back and len(event.values("a")) > 1)
        else:
            return
        if not whole:
            raise Violation("incomplete", f"{event.id[:8]} is served without its objects")

    def refs_change(self, repo, refs):
        if not self._world.disk.live[repo].objects.issuperset(refs.values()):
            raise Violation("incomplete", f"a ref of {repo} points at nothing")
        shown, state = self._shown.get(repo), self._state_of(refs)
        if state is None and not repo.contributor:
            stored = Stored(self._world.database)
            states = filter(None, [*stored.states(repo), stored.inherited.get(repo)])
            empty = (one for one in states if not State.parse(one).refs)
            state = min(empty, key=newest_first, default=None)
        goes_back = shown and (state is None or shown.outranks(state))
        if goes_back and not self._has_lost_force(shown, repo):
            target = state.id[:8] if state else "nothing"
            raise Violation("regression", f"{repo}: from {shown.id[:8]} back to {target}")
        self._shown[repo] = state

    def pushed(self, repo, updates, state):
        """The pusher has been told that it worked."""
        self._world.seen["push"] += 1
        files = self._world.disk.repository(repo).files
        shown = self._state_of(files.refs)
        if state and shown and not state.outranks(shown):
            return
        has_left = state and state.pubkey not in Stored(self._world.database).maintainers(repo)
        if state and (has_left or self._has_lost_force(state, repo) or self._is_outranked(state)):
            return
        for update in updates:
            if files.refs.get(update.name) != (None if update.deletes else update.new):
                if not state and self._may_lose_pull_ref(repo, update):
                    continue
                raise Violation("lost push", f"{update.name} of {repo} is not as pushed")

    def check_at_rest(self):
        world, core = self._world, self._world.engine.core
        if not core.is_at_rest():
            return
        world.events.clearing = False
        hunts = [(name, hunt.fresh) for name, hunt in core.hunts.queue.hunts.items()]
        changes = (world.engine, world.database.total_changes, world.disk_writes, hunts)
        if changes != self._checked_at:
            self._checked_at = changes
            self._check_settled()
            world.turns.check_all_hunted()

    def check_end(self):
        stored = self._check_settled()
        placeholders = [ref for *ref, expires in stored.pull_refs if expires is not None]
        if stored.held or placeholders:
            raise Violation("held for ever", f"{list(stored.held)} {placeholders}")

    def _check_settled(self):
        """With no change under way, memory, the database and the repositories must agree."""
        database = self._world.database
        core, disk, stored = self._world.engine.core, self._world.disk, Stored(database)
        saved, held = load(database), stored.held
        rounds = core.holding.rounds
        in_memory = (family.unmade for family in rounds.families.values())
        unmade = set().union(*in_memory, *rounds.left_unmade.values())
        dirty = dirty_repositories(database) ^ unmade
        unfinished = [deadline for deadline in saved.deadlines if deadline.is_unfinished_work]
        soon = later(self._world.engine.clock.now(), RETRY_SECONDS)
        will_retry = unfinished and core.flows.next_alarm() <= soon
        if dirty or (unfinished and not will_retry):
            raise Violation("unsettled", f"marks {dirty}, deletions {unfinished}")
        self._world.feed.check_refs()
        if not will_retry:
            self._world.view.check(stored)
        self._check_memory(rounds, saved)

        expected = {*stored.hosted, *(repo for repo, *_ in stored.pull_refs if repo.contributor)}
        expected -= unmade - disk.live.keys()
        if expected != disk.live.keys():
            raise Violation("repositories", f"wrong on disk: {expected ^ disk.live.keys()}")
        whole = [event for repo in stored.hosted for event in self._check_repository(repo, stored)]
        requests = (event for event in held.values() if event.kind in kinds.PULL_REQUESTS)
        whole += [event for event in requests if self._has_tip(event, stored)]
        for event in (event for event in whole if event.id in held):
            hunt = core.hunts.queue.hunts.get(identifier_of(event))
            if not (hunt and hunt.fresh):  # After a restart, the first hunt finds what had come.
                raise Violation("not released", f"{event.id[:8]} of kind {event.kind} is whole")
        return stored

    def _check_memory(self, rounds, saved):
        for identifier, family in rounds.families.items():
            record = Family(identifier, load_family(self._world.database, identifier))
            record.shed()
            if _contents(family) != _contents(record):
                raise Violation("memory", f"it has {_contents(family)}, not {_contents(record)}")
        counted = (rounds.occupancy.bytes, rounds.occupancy.placeholders)
        if counted != (sum(group.bytes for group in saved.held), saved.placeholders):
            raise Violation("memory", f"it counts {counted} bytes and placeholders")

    def _check_repository(self, repo, stored):
        """Check its refs. Return its states and its announcement, where they lack nothing."""
        files, states = self._world.disk.repository(repo).files, stored.states(repo)
        objects = files.objects
        current = next((state for state in states if state.id not in stored.held), None)
        inherited = stored.inherited.get(repo)
        if inherited and (current is None or inherited.outranks(current)):
            current = inherited
        refs = dict(State.parse(current).refs) if current else {}
        shown = {name: oid for name, oid in files.refs.items() if not name.startswith(NOSTR_REFS)}
        if shown != refs and objects.issuperset(refs.values()):
            raise Violation("refs", f"{repo} shows {shown}, not {refs}")
        pulled = {NOSTR_REFS + id: oid for own, id, oid, _ in stored.pull_refs if own == repo}
        served = {NOSTR_REFS + event.id for event in stored.served}
        promised = {name for name in served & pulled.keys() if pulled[name] in objects}
        if not (promised <= files.refs.keys() and files.refs.items() <= (shown | pulled).items()):
            raise Violation("refs", f"{repo} shows {files.refs}, not the pull refs {pulled}")
        if not objects >= self._world.disk.history.reachable(files.refs.values()):
            raise Violation("incomplete", f"{repo} has lost objects of its refs")
        whole = [state for state in states if State.parse(state).oids <= objects]
        return [*whole, stored.announcement(repo)] if refs and current in whole else whole

    def _has_tip(self, request, stored, also_in=()):
        repositories = map(self._world.disk.repository, {*stored.places(request), *also_in})
        return any(repository.present([request.value("c")]) for repository in repositories)

    def _state_of(self, refs):
        return next((self.labelled[name] for name in refs if name.startswith(LABEL)), None)

    def _is_outranked(self, state):
        """A newer state without refs leaves no label to be known by."""
        served = Stored(self._world.database).served
        states = (e for e in served if e.kind == kinds.STATE and e.value("d") == state.value("d"))
        return any(other.outranks(state) for other in states)

    def _has_lost_force(self, state, repo):
        """It, or a version that replaced it, was taken away. A departure is no cause."""
        events = self._world.events
        versions = (state, *events.served_after(state))
        was_taken = any(events.is_withdrawn(one) or events.was_hidden(one) for one in versions)
        return was_taken or repo in self._world.disk.once_removed

    def _may_lose_pull_ref(self, repo, update):
        """Its event names another commit or place or has expired, or the repository has gone."""
        events = self._world.events
        request = events.submitted.get(update.event_id)
        refuted = request and (
            request.value("c") != update.new
            or events.is_withdrawn(request)
            or events.was_hidden(request)
            or any(one.expired for one in departures(self._world.database, request.id))
        )
        return refuted or repo not in self._world.disk.live or events.clearing


def _contents(family):
    refs = {ref for refs in family.pull_refs.values() for ref in refs.values()}
    stances = family.in_view, family.stances
    return family.events, family.holds, family.hosts, family.incomplete, refs, stances
