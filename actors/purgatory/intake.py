"""The one way in for events: the policy first, then the store, then the event's family."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from purgatorio.actors.purgatory import admission, pins, removal
from purgatorio.actors.purgatory.context import Context
from purgatorio.actors.purgatory.edit import Edit
from purgatorio.actors.purgatory.expiry import Expiry
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.actors.purgatory.parking import Parking
from purgatorio.actors.purgatory.rounds import Rounds
from purgatorio.counting import adjust
from purgatorio.errors import Premature, Reason, Refused
from purgatorio.messages.base import Ticket
from purgatorio.messages.notices import Released
from purgatorio.messages.purgatory import Failure, Result
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import SOON
from purgatorio.messages.store import Admit
from purgatorio.nip34.announcement import Announcement
from purgatorio.nip34.git_event import GitEvent, compacted, identifier_of, parse_git_event
from purgatorio.nip34.policy import Origin
from purgatorio.nip34.pull_request import PullRequest
from purgatorio.nip34.state import State
from purgatorio.nostr import kinds
from purgatorio.nostr.erasure import Erasure, erasure_of
from purgatorio.nostr.event import Event, EventId, Pubkey, coordinate_of, is_hex32
from purgatorio.store.changes import Departure
from purgatorio.store.served import Finding

HELD = "purgatory: won't be served until git data arrives"
HELD_ALREADY = "duplicate: in purgatory"
SERVED_ALREADY = "duplicate: already have this event"
OUTRANKED = "duplicate: a newer version is known"
DELETED = "blocked: its author has deleted this event"
UNRELATED = "blocked: the event refers to no repository or event that is served here"
EXPIRED_BEFORE = "blocked: the event has expired here before"
_REASONS = {
    OUTRANKED: Reason.OUTRANKED,
    DELETED: Reason.DELETED,
    UNRELATED: Reason.UNRELATED,
    EXPIRED_BEFORE: Reason.EXPIRED_BEFORE,
}


@dataclass(slots=True)
class _Submission:
    event: Event
    origin: Origin
    ticket: Ticket | None
    delay: float
    parsed: GitEvent | None = None
    is_new: bool = False


class Intake:
    def __init__(self, context: Context, ledger: Ledger, rounds: Rounds, expiry: Expiry) -> None:
        self.parking = Parking()
        self._context = context
        self._ledger = ledger
        self._rounds = rounds
        self._expiry = expiry
        self._at_store = 0
        # Events that await their round, which a deletion must reach too.
        self._queued: Counter[tuple[Pubkey, str]] = Counter()
        self._released: set[EventId] = set()

    def is_idle(self) -> bool:
        return self._at_store == 0

    def submit(
        self,
        event: Event,
        origin: Origin,
        ticket: Ticket | None,
        authenticated: bool = False,
        delay: float | None = None,
    ) -> None:
        context = self._context
        if delay is None:
            delay = SOON if origin in (Origin.PEER, Origin.FILE) else context.settings.sync_delay
        if event.kind in kinds.GIT:
            event = compacted(event)
        submission = _Submission(event, origin, ticket, delay)
        try:
            context.policy.check_genuine(event)
            submission.parsed = parse_git_event(event)
            if origin is not Origin.EMBEDDER:
                context.policy.check_welcome(event, origin, authenticated, context.wall)
            elif submission.parsed is None:
                raise Refused("invalid: only announcements, states and pull requests can be held")
        except Refused as refusal:
            self._refuse(submission, refusal)
            return
        self._at_store += 1
        if authenticated and origin is Origin.PEER:
            # Somebody vouches for it, so it may come back after it has expired here.
            origin = submission.origin = Origin.CLIENT
        context.send(Admit(context.expect(partial(self._judged, submission)), event, origin))

    def round_ended(self, edit: Edit) -> None:
        self._released = set(edit.released)
        for notice in edit.released.values():
            self._wake_around(notice.event)
        if edit.announcements_changed:
            # In a round of its own: this one's refusals are not parked yet.
            self._rounds.run(edit.family.identifier, self._wake_the_authorised)

    def _judged(self, submission: _Submission, finding: Result) -> None:
        self._at_store -= 1
        event, parsed = submission.event, submission.parsed
        if isinstance(finding, Failure):
            self._answer(submission, Standing.REFUSED, f"error: {finding.reason}")
        elif finding is Finding.DELETED:
            self._refuse(submission, Refused(DELETED))
        elif finding is Finding.EXPIRED_BEFORE:
            self._refuse(submission, Refused(EXPIRED_BEFORE))
        elif finding is Finding.UNRELATED and not self._needs_no_relation(submission):
            self._refuse_unrelated(submission)
        elif parsed:
            key = (event.pubkey, identifier_of(parsed))
            adjust(self._queued, key, +1)
            admit, then = partial(self._admit, submission), partial(self._admitted, submission, key)
            self._rounds.run(key[1], admit, then, optional=True)
        elif finding is Finding.DUPLICATE:
            self._answer(submission, Standing.SERVED, SERVED_ALREADY)
        elif finding is Finding.OUTRANKED:
            self._answer(submission, Standing.SUPERSEDED, OUTRANKED)
        else:
            self._stored(submission)

    def _needs_no_relation(self, submission: _Submission) -> bool:
        request = submission.parsed
        return isinstance(request, PullRequest) and (
            submission.origin is Origin.EMBEDDER
            or request.id in self._ledger.identifier_of
            or self._context.policy.contributor_repo(request) is not None
        )

    def _refuse_unrelated(self, submission: _Submission) -> None:
        event, request = submission.event, submission.parsed
        refusal = Premature(UNRELATED)
        standing = self._turn_away(submission, refusal, [*event.names, *event.references])
        pinned = self._ledger.pinned.get(event.id, ())
        if isinstance(request, PullRequest) and pinned:
            self._rounds.run_each(
                pinned,
                partial(pins.drop_mismatches, request=request),
                lambda _: self._answer(submission, standing, UNRELATED),
            )
        else:
            self._answer(submission, standing, UNRELATED)

    def _stored(self, submission: _Submission) -> None:
        event = submission.event
        self._context.send(Released(event))
        self._wake_around(event)
        self._expiry.watch_discussion(event)
        erasure = erasure_of(event, self._context.settings.domain)
        if erasure is None:
            self._answer(submission, Standing.SERVED)
            return
        # The deletion is on disk, so it holds even if its round is delayed.
        self._rounds.run_each(
            self._touched_by(erasure),
            partial(removal.erase, erasure=erasure),
            lambda _: self._answer(submission, Standing.SERVED),
        )

    def _touched_by(self, erasure: Erasure) -> set[str]:
        own = self._ledger.by_author.get(erasure.author, {})
        queued = {identifier for author, identifier in self._queued if author == erasure.author}
        if erasure.everything:
            return queued.union(own)
        named = {coordinate.split(":", 2)[-1] for coordinate in erasure.coordinates}
        named.update(self._ledger.identifier_of.get(event_id, "") for event_id in erasure.ids)
        return queued.union(identifier for identifier in named if identifier in own)

    def _admit(self, submission: _Submission, edit: Edit) -> None:
        how = (submission.origin, submission.delay)
        match submission.parsed:
            case Announcement() as announcement:
                submission.is_new = admission.admit_announcement(edit, announcement, *how)
            case State() as state:
                submission.is_new = admission.admit_state(edit, state, *how)
            case PullRequest() as request:
                event = submission.event
                submission.is_new = admission.admit_pull_request(edit, event, request, *how)

    def _admitted(
        self, submission: _Submission, key: tuple[Pubkey, str], error: Exception | None
    ) -> None:
        adjust(self._queued, key, -1)
        event_id, is_new = submission.event.id, submission.is_new
        if isinstance(error, Refused):
            self._refuse(submission, error, [coordinate_of(submission.event.kind, *key)])
        elif error:
            self._answer(submission, Standing.REFUSED, f"error: {error}")
        elif event_id in self._ledger.held:
            self._answer(submission, Standing.HELD, HELD if is_new else HELD_ALREADY)
        elif event_id in self._ledger.identifier_of or event_id in self._released:
            self._answer(submission, Standing.SERVED, "" if is_new else SERVED_ALREADY)
        else:
            self._answer(submission, Standing.SUPERSEDED, OUTRANKED)

    def _refuse(
        self, submission: _Submission, refusal: Refused, dependencies: Iterable[str] = ()
    ) -> None:
        self._answer(submission, self._turn_away(submission, refusal, dependencies), str(refusal))

    def _turn_away(
        self, submission: _Submission, refusal: Refused, dependencies: Iterable[str]
    ) -> Standing:
        """Keep the reason for `why`, and park the event if it may only be early."""
        event, origin, parsed = submission.event, submission.origin, submission.parsed
        if is_hex32(event.id) and is_hex32(event.pubkey) and 0 <= event.kind <= 65535:
            about = (event.kind, event.pubkey, identifier_of(parsed) if parsed else None, origin)
            self._context.record(
                Departure(event.id, False, *about, str(refusal), self._context.wall)
            )
        if isinstance(refusal, Premature) and origin in (Origin.PEER, Origin.FILE):
            self.parking.park(event, origin, dependencies)
            return Standing.PARKED
        return Standing.REFUSED

    def _wake_around(self, served: Event) -> None:
        if self.parking:
            self._wake([*served.names, *served.references])

    def _wake_the_authorised(self, edit: Edit) -> None:
        family = edit.family
        for owner, listing in family.listings.items() if self.parking else ():
            states = ((kinds.STATE, key) for key in family.maintainers(owner))
            invited = ((kinds.ANNOUNCEMENT, key) for key in listing.announcement.named)
            self._wake([coordinate_of(*who, family.identifier) for who in (*states, *invited)])

    def _wake(self, names: list[str]) -> None:
        for event, origin in self.parking.take_waiting_for(names):
            self.submit(event, origin, None)

    def _answer(self, submission: _Submission, standing: Standing, message: str = "") -> None:
        reason = _REASONS.get(message) or (Refused(message).reason if message else None)
        receipt = Receipt(
            submission.event.id, standing, message, None if message == HELD else reason
        )
        self._context.answer(submission.ticket, receipt)
