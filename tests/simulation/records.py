"""The promises about events and refs, judged from the database and the disk."""

from collections import defaultdict

from grasp.nip34.announcement import Announcement
from grasp.nip34.authority import maintainers_of
from grasp.nip34.pull_request import NOSTR_REFS
from grasp.nip34.state import State
from grasp.nostr import kinds
from grasp.nostr.erasure import erasure_of
from grasp.nostr.event import newest_first
from grasp.store.records import load
from messages.notices import Released
from tests.simulation.scheduler import Violation

LABEL = "refs/tags/state-"
"""Each state signs a tag of its own, so that refs show which state they come from."""


class Records:
    def __init__(self, world):
        self._world = world
        self.labelled = {}
        self._submitted = defaultdict(list)
        self._erasures = []
        self._acknowledged = {}
        self._departed = set()
        self._was_cleared = False
        self._shown = {}
        self._checked_at = None

    def submitted(self, event):
        self._submitted[event.coordinate].append(event)
        if erasure := erasure_of(event, self._world.settings.domain):
            self._erasures.append(erasure)

    def acknowledged(self, event):
        self._acknowledged[event.id] = event

    def departed(self, event_id):
        """It expired, or its author's authority ended."""
        self._departed.add(event_id)

    def cleared(self):
        """The operator has dropped what was held."""
        self._was_cleared = True
        self._departed.update(event.id for events in self._submitted.values() for event in events)

    def serving(self, event):
        objects = self._world.disk.objects_under
        if event.kind == kinds.STATE:
            whole = State.parse(event).oids <= objects(event.value("d"))
        elif event.kind in kinds.PULL_REQUESTS:
            whole = any(event.value("c") in f.objects for f in self._world.disk.live.values())
        else:
            return
        if not whole:
            raise Violation("incomplete", f"{event.id[:8]} is served without its objects")

    def heard(self, notice):
        if type(notice) is Released:
            found = "SELECT 1 FROM events WHERE id = ?"
            event, database = notice.event, self._world.database
            stored = database.execute(found, (bytes.fromhex(event.id),)).fetchone()
            if not (stored or self._is_replaced(event) or self._is_withdrawn(event)):
                raise Violation("lost", f"{event.id[:8]} was announced, but is not stored")

    def refs_change(self, repo, refs):
        shown = self._shown.pop(repo, None)
        if refs is None:
            return
        if not self._world.disk.live[repo].objects.issuperset(refs.values()):
            raise Violation("incomplete", f"a ref of {repo} points at nothing")
        state = self._state_of(refs)
        if shown and state and shown.outranks(state) and not self._has_lost_force(shown, repo):
            raise Violation("regression", f"{repo}: from {shown.id[:8]} back to {state.id[:8]}")
        self._shown[repo] = state

    def pushed(self, repo, updates, state):
        """The pusher has been told that it worked."""
        self._world.seen["push"] += 1
        files = self._world.disk.repository(repo).files
        shown = self._state_of(files.refs)
        if state and shown and not state.outranks(shown):
            return
        if state and (self._has_lost_force(state, repo) or self._is_outranked(state)):
            return
        for update in updates:
            if files.refs.get(update.name) != (None if update.deletes else update.new):
                if not state and self._may_lose_pull_ref(repo, update):
                    continue
                raise Violation("lost push", f"{update.name} of {repo} is not as pushed")

    def check_at_rest(self):
        world = self._world
        changes = (world.engine, world.database.total_changes // 8)
        if changes != self._checked_at and world.engine.core._rounds.are_idle():
            self._checked_at = changes
            self._check_settled()
            world.turns.check_all_hunted()

    def check_nothing_lost(self):
        query = "SELECT lower(hex(id)) FROM events UNION SELECT id FROM held"
        known = {event_id for (event_id,) in self._world.database.execute(query)} | self._departed
        for event in self._acknowledged.values():
            if not (event.id in known or self._is_replaced(event) or self._is_withdrawn(event)):
                raise Violation("lost", f"{event.id[:8]} of kind {event.kind} is gone")

    def check_end(self):
        saved = self._check_settled()
        self.check_nothing_lost()
        if saved.held or any(pin.expires is not None for pin in saved.pins):
            raise Violation("held for ever", f"{saved.held} {saved.pins}")

    def _check_settled(self):
        """With no change under way, memory, the database and the repositories must agree."""
        world = self._world
        saved, ledger, disk = load(world.database), world.engine.core._ledger, world.disk
        if saved.dirty or saved.erased:
            raise Violation("unsettled", f"marks {saved.dirty}, deletions {saved.erased}")
        held = {hold.event.id: hold for hold in saved.held}
        in_memory = {id: h for family in ledger.families.values() for id, h in family.holds.items()}
        stored = held.keys() | {event.id for event in saved.served}
        if held != in_memory or stored != ledger.identifier_of.keys():
            differing = (stored ^ ledger.identifier_of.keys()) or (held.keys() ^ in_memory.keys())
            raise Violation("memory", f"it differs from the database in {differing}")

        dormant = {(h.event.pubkey, h.event.value("d")) for h in saved.held if h.dormant}
        hosted = {h.repo for h in saved.hosts if (h.repo.owner, h.repo.identifier) not in dormant}
        expected = hosted | {pin.repo for pin in saved.pins if pin.repo.contributor}
        if expected != disk.live.keys():
            raise Violation("repositories", f"wrong on disk: {expected ^ disk.live.keys()}")
        for repo in hosted:
            self._check_refs(repo, saved)
        return saved

    def _check_refs(self, repo, saved):
        files, maintainers = self._world.disk.live[repo], _maintainers(repo, saved)

        def is_state_here(event):
            return event.kind == kinds.STATE and event.value("d") == repo.identifier

        signed = [e for e in saved.served if is_state_here(e) and e.pubkey in maintainers]
        refs = dict(State.parse(min(signed, key=newest_first)).refs) if signed else {}
        shown = {name: oid for name, oid in files.refs.items() if not name.startswith(NOSTR_REFS)}
        if shown != refs and files.objects.issuperset(refs.values()):
            raise Violation("refs", f"{repo} shows {shown}, not {refs}")
        if not files.objects >= self._world.disk.history.reachable(files.refs.values()):
            raise Violation("incomplete", f"{repo} has lost objects of its refs")
        hunt = self._world.engine.core._hunts.queue.get(repo.identifier)
        if hunt and hunt.fresh:
            return  # After a restart, the first hunt finds what had already arrived.
        for event in (hold.event for hold in saved.held if is_state_here(hold.event)):
            if event.pubkey in maintainers and State.parse(event).oids <= files.objects:
                raise Violation("not released", f"{event.id[:8]} is whole in {repo}")

    def _state_of(self, refs):
        return next((self.labelled[name] for name in refs if name.startswith(LABEL)), None)

    def _is_replaced(self, event):
        versions = self._submitted[event.coordinate] if event.coordinate else ()
        return any(version.outranks(event) for version in versions)

    def _is_outranked(self, state):
        """A newer state without refs leaves no label to be known by."""
        served = load(self._world.database).served
        states = (e for e in served if e.kind == kinds.STATE and e.value("d") == state.value("d"))
        return any(other.outranks(state) for other in states)

    def _is_withdrawn(self, event):
        return event.expiration is not None or any(
            erasure.author == event.pubkey
            and erasure.covers(event.id, event.created_at, event.coordinate)
            for erasure in self._erasures
        )

    def _has_lost_force(self, state, repo):
        """It, or the version that replaced it, was deleted; or its author maintains no more."""
        successors = [e for e in self._submitted[state.coordinate] if not state.outranks(e)]
        if any(map(self._is_withdrawn, successors)):
            return True
        return state.pubkey not in _maintainers(repo, load(self._world.database))

    def _may_lose_pull_ref(self, repo, update):
        """Its event names another commit or place, or the repository has just gone."""
        request = next((e for e in self._submitted[None] if e.id == update.event_id), None)
        refuted = request and (request.value("c") != update.new or self._is_withdrawn(request))
        return refuted or repo not in self._world.disk.live or self._was_cleared


def _maintainers(repo, saved):
    siblings = {
        event.pubkey: Announcement.parse(event)
        for event in (*saved.served, *(hold.event for hold in saved.held))
        if event.kind == kinds.ANNOUNCEMENT and event.value("d") == repo.identifier
    }
    return maintainers_of(repo.owner, siblings) if repo.owner in siblings else frozenset()
