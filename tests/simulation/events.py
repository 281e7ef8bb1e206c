"""The promise that no acknowledged event is lost, judged after each commit."""

from collections import defaultdict

from purgatorio.messages.notices import Released
from purgatorio.nostr import kinds
from purgatorio.nostr.erasure import erasure_of
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.store.changes import Hold, Measured, Remove, Serve
from purgatorio.store.screening import Finding
from tests.simulation.scheduler import Violation
from tests.simulation.stored import Stored


class Events:
    def __init__(self, world):
        self._world = world
        self.submitted = {}
        self.clearing = False
        """The operator has asked to drop what is held, and that may not be over yet."""
        self._promised = {}
        self._sent_with_new_sizes = set()
        self._erasures = []
        self._farewells = set()
        """Announcements that reached purgatory, but do not list this server, or are private."""
        self._turned_private = set()
        self._served, self._held, self._hidden = set(), set(), set()
        self._once_served = defaultdict(list)

    def acknowledged(self, event):
        # The answer may come late.
        is_void = self._is_void(event, self._served | self._held | self._farewells)
        if event.id in self._served or event.id in self._held or event.id in self._hidden:
            self._promised[event.id] = event
        elif not (is_void or self.clearing or self._world.view.may_be_banned(event)):
            raise Violation("lost", f"{event.id[:8]} was acknowledged, but is not stored")

    def served_announcement_of(self, state):
        """Its author's own, if that gives them a repository in which they may sign."""
        if state.kind == kinds.STATE:
            stored, repo = Stored(self._world.database), RepoAddress(state.pubkey, state.value("d"))
            is_served = repo in stored.hosted and stored.announcement(repo).id in self._served
            if is_served and state.pubkey in stored.maintainers(repo):
                return stored.announcement(repo)
        return None

    def found_no_room(self, event, served_before, shortage):
        self._world.seen[shortage] += 1
        # The modelled free space follows the sizes on record, which this transaction has raised.
        if shortage == "low disk" and event.id in self._sent_with_new_sizes:
            return
        if served_before and served_before == self.served_announcement_of(event):
            own = [one for one in self.submitted.values() if one.pubkey == event.pubkey]
            siblings = (
                one for one in self.submitted.values() if one.value("d") == event.value("d")
            )
            is_taken = any(self.is_withdrawn(one) or self.was_hidden(one) for one in siblings)
            is_changing = is_taken or self._is_replaced(served_before, self.submitted)
            if not (is_changing or self._is_replaced(event, (one.id for one in own))):
                raise Violation("shut out", f"a served owner's state {event.id[:8]} was refused")

    def heard(self, notice):
        event = notice.event if type(notice) is Released else None
        is_there = event and (event.id in self._served or event.id in self._hidden)
        successors = self._served | self._held | self._hidden | self._turned_private
        if event and not is_there and not self._is_void(event, successors):
            raise Violation("lost", f"{event.id[:8]} was announced, but is not served")

    def committed(self, admitted, changes):
        world, rows = self._world, self._world.database.execute
        for event, finding in admitted:
            self._note_admission(event, finding)
        if any(isinstance(change, Measured) for change in changes):
            self._sent_with_new_sizes.update(world.engine.store._writer.expected)
        held, served = set(self._held), set()
        for change in changes:
            match change:
                case Serve(subject):
                    event = subject.event
                    served.add(event.id)
                    self._once_served[event.coordinate].append(event)
                case Hold(subject, _, arrived):
                    event = subject.event
                    held.add(event.id)
                    if event.kind == kinds.STATE and not self.was_hidden(event):
                        world.stays.renewed(RepoAddress(event.pubkey, event.value("d")), arrived)
        self._served = {event_id.hex() for (event_id,) in rows("SELECT id FROM served")}
        self._held = {event_id.hex() for (event_id,) in rows("SELECT id FROM held")}
        hidden = world.view.committed()
        self._hidden |= hidden
        for event_id in sorted(self._promised.keys() - self._served - self._held - hidden):
            event = self._promised.pop(event_id)
            if not self._may_go(event, held, served | self._served):
                raise Violation("lost", f"{event_id[:8]} of kind {event.kind} is gone")
        world.stays.over -= {change.id for change in changes if isinstance(change, Remove)}

    def is_withdrawn(self, event):
        """Its expiration has come, or a deletion that covers it has been stored."""
        if event.expiration is not None and event.expiration <= self._world.latest_wall():
            return True
        return any(
            erasure.author == event.pubkey
            and erasure.covers(event.id, event.created_at, event.coordinate)
            for erasure in self._erasures
        )

    def was_hidden(self, event):
        return event.id in self._hidden

    def served_after(self, event):
        return [one for one in self._once_served[event.coordinate] if one.outranks(event)]

    def _note_admission(self, event, finding):
        domain = self._world.settings.domain
        if finding is Finding.STORED and (erasure := erasure_of(event, domain)):
            self._erasures.append(erasure)
        is_announcement = finding is Finding.FOR_PURGATORY and event.kind == kinds.ANNOUNCEMENT
        if is_announcement and not Announcement.parse(event).lists(domain):
            self._farewells.add(event.id)
        if is_announcement and Announcement.parse(event).is_private:
            self._farewells.add(event.id)
            self._turned_private.add(event.id)

    def _may_go(self, event, held, served):
        """`held` and `served` are the ids that were so at some point of this commit."""
        if self._is_void(event, served | self._turned_private):
            return True
        if event.id not in held and event.id not in self._hidden:
            return False
        if self._world.view.has_left(event.pubkey):
            return True
        if self.clearing or event.id in self._world.stays.over:
            return True
        if event.kind == kinds.STATE and not Stored(self._world.database).has_authority(event):
            return True
        return self._may_be_one_follower_too_many(event) or self._is_replaced(
            event, held | self._farewells
        )

    def _may_be_one_follower_too_many(self, event):
        announcements = (e for e in self.submitted.values() if e.kind == kinds.ANNOUNCEMENT)
        siblings = [
            Announcement.parse(e) for e in announcements if e.value("d") == event.value("d")
        ]
        naming = {one.event.pubkey for one in siblings if one.named - {one.event.pubkey}}
        return event.kind == kinds.ANNOUNCEMENT and event.pubkey in naming and len(naming) > 2

    def _is_void(self, event, served):
        return self.is_withdrawn(event) or self._is_replaced(event, served)

    def _is_replaced(self, event, stored):
        versions = (self.submitted[event_id] for event_id in stored if event.coordinate)
        return any(one.coordinate == event.coordinate and one.outranks(event) for one in versions)
