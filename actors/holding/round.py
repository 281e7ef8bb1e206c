"""One batch of changes to a family, from the decisions to the disk:

    decide, survey, release, write with dirty marks, align, write as served

An event is served only once its refs are in place. A kill in between leaves the marks.
"""

from collections.abc import Callable, Iterable, Iterator

from purgatorio.actors.holding.alignment import Alignment, Insist
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rules import pull_refs, release
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.messages.notices import AnnouncementsChanged, Expired, Held, Notice, Released
from purgatorio.messages.reports import RepoStatus
from purgatorio.messages.repository import Surveyed
from purgatorio.messages.requests import SOON
from purgatorio.messages.store import Read, Write
from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.git_event import admission_stage
from purgatorio.nostr.event import EventId, Pubkey
from purgatorio.store import changes as stored
from purgatorio.store.changes import Change, Departure, Hold, Remove, Serve
from purgatorio.store.families import served_pull_requests


class Round:
    """Its visitors apply their rules' decisions. Afterwards it tells them what came of it."""

    def __init__(self, family: Family, facts: Callable[[], Facts], insist: Insist) -> None:
        self.family, self.facts = family, facts
        self.changes: list[Change] = []
        self.arrivals: dict[EventId, float] = {}
        """The events that are new here, each with the delay before a hunt for it."""
        self.released: dict[EventId, Released] = {}
        self.departed: dict[EventId, Departure] = {}
        self.unsettled: set[str] = set()
        """Identifiers under which its writes have made something fall due."""
        self.looks = False
        self.was_missing_objects = family.is_missing_objects()
        self.alignment = Alignment(family, insist)
        self._insist = insist
        self._version = family.version
        self._before = family.layouts()
        self._audiences = self._served_audiences()
        self._to_serve: dict[EventId, Serve] = {}

    def apply(self, decisions: Iterable[Change], delay: float = SOON) -> None:
        for change in decisions:
            self._note(change, delay)
            self.facts().occupancy.count(change, self.family)
            self.family.apply(change)

    def look(self) -> None:
        """Objects may have arrived, so judge every held event and not only the new ones."""
        self.looks = True
        self.alignment.dirty.update(self.family.lacking)

    @property
    def announcements_changed(self) -> bool:
        return self.family.version != self._version

    async def carry_out(self) -> None:
        family, alignment = self.family, self.alignment
        await self._release()
        if self.announcements_changed or alignment.recovering:
            await self._follow_authority()
        dirty = alignment.to_align(self.changes)
        await self._write([*self.changes, *self._superseded(), *_marks(dirty, True)])
        gaps = await alignment.align(dirty) if dirty else []
        last = [*self._to_serve.values(), *_marks(dirty, False), *gaps]
        if self.was_missing_objects and not family.is_missing_objects():
            last.append(stored.ForgetAttempts(family.identifier))
        await self._write(last)

    def notices(self) -> Iterator[Notice]:
        holds = self.family.holds
        yield from (Held(holds[new].event) for new in self.arrivals if new in holds)
        yield from (Expired(gone.event) for gone in self.departed.values() if gone.event)
        yield from sorted(self.released.values(), key=lambda one: admission_stage(one.event))
        if self.announcements_changed:
            yield AnnouncementsChanged(self.family.identifier)

    def _note(self, change: Change, delay: float) -> None:
        match change:
            case Serve(subject) if hold := self.family.holds.get(subject.event.id):
                event = subject.event
                waited = None if event.id in self.arrivals else self.facts().now - hold.arrived
                self.released[event.id] = Released(event, waited)
                self._to_serve[event.id] = change
                return
            case Serve(subject):
                self.released[subject.event.id] = Released(subject.event)
                self.arrivals[subject.event.id] = delay
            case Hold(subject):
                hold = self.family.holds.get(subject.event.id)
                if hold is None or (hold.dormant and not change.dormant):
                    self.arrivals[subject.event.id] = delay
                    self._take_back(subject.event.id)
            case Remove(event_id):
                self._take_back(event_id)
            case Departure():
                self.departed[change.id] = change
        self.changes.append(change)

    def _take_back(self, event_id: EventId) -> None:
        self.released.pop(event_id, None)
        self._to_serve.pop(event_id, None)

    async def _release(self) -> None:
        family, holds = self.family, self.family.holds
        removed = self._removed()
        states = {repo: old.state for repo, old in self._before.items() if old.state}
        deleted = {repo: state.event.id in removed for repo, state in states.items()}
        judged_at = None
        while judged_at != family.version:  # A released announcement is a new target.
            judged_at = family.version
            ids = list(holds if self.looks or self.announcements_changed else self.arrivals)
            self.apply(release.drop_unwelcome(self.facts(), [holds[i] for i in ids if i in holds]))
            subjects = [holds[i].subject for i in ids if i in holds]
            survey = release.survey_for(family, subjects)
            here = await self._insist(survey) if survey.wanted else Surveyed({})
            self.apply(release.release_states(self.facts(), subjects, here))
            self.apply(release.mind_lost_states(self.facts(), deleted))
            self.apply(release.release_announcements(self.facts(), here))
            self.apply(release.release_requests(self.facts(), subjects, here))

    async def _follow_authority(self) -> None:
        family, before = self.family, {} if self.alignment.recovering else self._audiences
        for author, state in family.served_states.items():
            if not family.maintained_by(author):
                self.changes.append(stored.Orphaned(state.event.id))
        audiences = self._served_audiences().items()
        if any(keys - before.get(repo, frozenset()) for repo, keys in audiences):
            served, refs = await self._insist(Read.of(served_pull_requests, family.identifier))
            removed = self._removed()
            standing = (request for request in served if request.event.id not in removed)
            self.apply(pull_refs.reach_new_targets(self.facts(), standing, refs))

    def _served_audiences(self) -> dict[RepoAddress, frozenset[Pubkey]]:
        family = self.family
        return {repo: family.maintainers(repo.owner) for repo in family.hosted(RepoStatus.SERVED)}

    def _superseded(self) -> Iterator[Change]:
        after, removed = self.family.layouts(), self._removed()
        for repo, old in self._before.items():
            has_moved_on = repo in after and after[repo].state is not old.state
            if has_moved_on and old.state and old.state.event.id not in removed:
                yield stored.Superseded(repo, old.state.event, self.facts().wall)

    def _removed(self) -> set[EventId]:
        return {change.id for change in self.changes if isinstance(change, Remove)}

    async def _write(self, changes: list[Change]) -> None:
        if changes:
            self.unsettled |= await self._insist(Write(tuple(changes)))


def _marks(repos: Iterable[RepoAddress], dirty: bool) -> list[Change]:
    return [stored.Mark(repo, dirty) for repo in repos]
