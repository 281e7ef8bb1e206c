"""The one way in for events: the policy first, then the store, then the event's family."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from purgatorio.actors.flows import Flows, log_failure
from purgatorio.actors.holding.expiry import Expiry
from purgatorio.actors.holding.round import Outcome
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.actors.holding.rules import admission, pull_refs
from purgatorio.actors.holding.rules.admission import Verdict
from purgatorio.counting import adjust
from purgatorio.errors import Premature, Reason, Refused, cause_of
from purgatorio.messages.base import Failure
from purgatorio.messages.notices import Released
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import (
    MAX_PARKED_BYTES,
    MAX_PARKED_EVENTS,
    SOON,
    HoldEvent,
    SubmitEvent,
)
from purgatorio.messages.store import Admit
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, coordinate_of, is_hex32
from purgatorio.nostr.nip34.git_event import GitEvent, parse_git_event
from purgatorio.nostr.nip34.policy import Origin, Policy
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.reserves import GUEST, NEWCOMER, OPERATOR, Claim
from purgatorio.store.changes import Aftermath, Departure
from purgatorio.store.families import identifiers_with_ref
from purgatorio.store.screening import Finding
from purgatorio.store.usage import claim_of

Submission = SubmitEvent | HoldEvent

MAX_DEPENDENCIES = 64

UNRELATED = "blocked: the event refers to no repository or event that is served here"
_FULL = "blocked: {} has used up its quota for discussion and pull requests ({})"
_REFUSALS = {
    Finding.OVER_REPO_QUOTA: (_FULL.format("the repository", "max-repo-bytes"), Reason.BLOCKED),
    Finding.OVER_OWNER_QUOTA: (_FULL.format("the owner's key", "max-owner-bytes"), Reason.BLOCKED),
    Finding.BANNED: ("blocked: the operator does not accept this here", Reason.BLOCKED),
    Finding.DELETED: ("blocked: its author has deleted this event", Reason.DELETED),
    Finding.EXPIRED_BEFORE: ("blocked: the event has expired here before", Reason.EXPIRED_BEFORE),
    Finding.STRANGER: ("blocked: the operator must add your key first", Reason.BLOCKED),
    Finding.LARGE_FOR_A_STRANGER: (
        "blocked: a newcomer's profile is 16 KiB at most",
        Reason.BLOCKED,
    ),
}
_IMPERSONAL = (Origin.PEER, Origin.FILE)
"""No push follows such an event, and nobody will send it again."""


class Intake:
    def __init__(self, flows: Flows, policy: Policy, rounds: Rounds, expiry: Expiry) -> None:
        self.parking = Parking()
        self._flows = flows
        self._policy = policy
        self._rounds = rounds
        self._expiry = expiry
        self._under_way: dict[tuple[Pubkey, str], int] = {}
        """How many git events the store has screened but not written, by author and identifier."""

    async def submit(self, submission: Submission) -> Receipt:
        """It raises nothing: a batch has the events of many clients, and one must not fail all."""
        event, subject = submission.event, None
        try:
            self._policy.check_genuine(event)
            subject = parse_git_event(event)
            verdict = await self._judge(submission, subject)
        except Refused as refusal:
            verdict = self._turn_away(submission, subject, refusal)
        except Exception as error:
            if not isinstance(error, Failure):  # That is logged already.
                log_failure(error)
            verdict = Verdict(Standing.REFUSED, f"error: {cause_of(error)}", Reason.ERROR)
        return Receipt(event.id, *verdict)

    async def _judge(self, submission: Submission, subject: GitEvent | None) -> Verdict:
        event, origin, wall = submission.event, Origin(submission.origin), self._flows.wall

        # 1. The policy needs nothing but the event and the settings.
        if origin is not Origin.EMBEDDER:
            self._policy.check_welcome(event, origin, submission.authenticated, wall)
        elif subject is None:
            raise Refused("invalid: only announcements, states and pull requests can be held")

        # 2. The store knows what is served and what is taken down. It keeps all but git events.
        # A peer's event that somebody vouches for may come back after it has expired here.
        sender = Origin.CLIENT if submission.authenticated and origin is Origin.PEER else origin
        terms = self._policy.profile_terms(wall)
        finding, aftermath = await self._flows.ask(Admit(event, sender, terms))
        if finding in _REFUSALS:
            raise Refused.because(*_REFUSALS[finding])
        if finding is Finding.WITHDRAWN:
            return self._too_early(submission, subject, admission.WITHDRAWN.message)
        if finding is Finding.UNRELATED and not self._needs_no_relation(subject, origin):
            verdict = self._too_early(submission, subject, UNRELATED)
            if isinstance(subject, PullRequest):
                await self._drop_mismatches(subject)
            return verdict

        # 3. A git event's family has the last word.
        if subject:
            verdict = await self._join_family(submission, subject)
            if event.kind == kinds.ANNOUNCEMENT:  # Its discussion may be coming or going.
                await self._expiry.settled()
            return verdict
        if finding is Finding.STORED:
            await self._follow_stored(event, aftermath)
            return admission.SERVED
        return admission.OUTRANKED if finding is Finding.OUTRANKED else admission.SERVED_ALREADY

    async def _join_family(self, submission: Submission, subject: GitEvent) -> Verdict:
        event, origin = submission.event, Origin(submission.origin)
        key = (event.pubkey, subject.identifier)
        adjust(self._under_way, key, +1)
        try:
            claim = await self._claim_to_room(subject, origin)
            about = [event.id] if isinstance(subject, PullRequest) else []
            async with (visit := self._rounds.visit(subject.identifier, about)) as round:
                rule = admission.admit(round.facts(), subject, origin, claim)
                try:
                    verdict = round.admit(rule, self._delay_for(submission))
                except Refused as refusal:
                    # A later visitor of this round may bring what it waits for, so it is parked
                    # before the round ends and wakes the parked.
                    names = [coordinate_of(event.kind, *key)]
                    return self._turn_away(submission, subject, refusal, names)
                if isinstance(submission, HoldEvent) and submission.sources is not None:
                    round.apply(admission.add_sources(round.family, subject, submission.sources))
            return admission.after_round(verdict, subject, origin, await visit.outcome)
        finally:
            adjust(self._under_way, key, -1)

    def _delay_for(self, submission: Submission) -> float:
        """Until its hunt. A client's push gets time to arrive first."""
        if isinstance(submission, HoldEvent) and submission.delay is not None:
            return submission.delay
        return SOON if submission.origin in _IMPERSONAL else self._policy.settings.sync_delay

    async def _claim_to_room(self, subject: GitEvent, origin: Origin) -> Claim:
        if origin not in (Origin.CLIENT, Origin.PEER):
            return OPERATOR
        if not self._rounds.occupancy.is_low(subject.event):
            return NEWCOMER
        claim = await self._flows.read(claim_of, subject.event.pubkey, self._flows.wall)
        return GUEST if claim is NEWCOMER and isinstance(subject, PullRequest) else claim

    async def _follow_stored(self, event: Event, aftermath: Aftermath) -> None:
        if kinds.is_ephemeral(event.kind):  # It is not stored, so the change feed will not tell.
            self._flows.send(Released(event))
        if self.parking:
            self._wake([*event.names, *event.references])
        if event.kind in kinds.ERASERS:
            # It may cover a git event that was screened before it and is not written yet. The
            # store marks that as deleted when it is written, and its family must then follow.
            overtaken = {name for author, name in self._under_way if author == event.pubkey}
            aftermath |= Aftermath(frozenset(overtaken))
        if aftermath:
            await self._expiry.follow(aftermath)
            await self._expiry.settled()

    def _needs_no_relation(self, subject: GitEvent | None, origin: Origin) -> bool:
        is_open = not self._policy.settings.allow_repos
        return isinstance(subject, PullRequest) and (
            origin is Origin.EMBEDDER or (is_open and bool(self._policy.contributor_repos(subject)))
        )

    async def _drop_mismatches(self, request: PullRequest) -> None:
        for identifier in await self._flows.read(identifiers_with_ref, request.event.id):
            async with self._rounds.visit(identifier) as round:
                round.apply(pull_refs.drop_mismatches(round.family, request))

    def _too_early(self, submission: Submission, subject: GitEvent | None, why: str) -> Verdict:
        refusal, event = Premature.because(why, Reason.UNRELATED), submission.event
        return self._turn_away(submission, subject, refusal, [*event.names, *event.references])

    def _turn_away(
        self,
        submission: Submission,
        subject: GitEvent | None,
        refusal: Refused,
        dependencies: Iterable[str] = (),
    ) -> Verdict:
        """Keep the reason for `why`, and park the event if it may only be early."""
        event, origin = submission.event, Origin(submission.origin)
        if is_hex32(event.id) and is_hex32(event.pubkey) and 0 <= event.kind <= 65535:
            about = (event.kind, event.pubkey, subject.identifier if subject else None, origin)
            self._flows.record(Departure(event.id, False, *about, str(refusal), self._flows.wall))
        standing = Standing.REFUSED
        if isinstance(refusal, Premature) and origin in _IMPERSONAL:
            self.parking.park(submission, dependencies, self._flows.now)
            standing = Standing.PARKED
        return Verdict(standing, str(refusal), refusal.reason)

    def wake_parked(self, outcome: Outcome) -> None:
        if not self.parking:
            return
        family = outcome.family
        for event in outcome.released.values():
            self._wake([*event.names, *event.references])
        if not outcome.announcements_changed:
            return
        for owner, announcement in family.announcements.items():
            states = ((kinds.STATE, key) for key in sorted(family.maintainers(owner)))
            invited = ((kinds.ANNOUNCEMENT, key) for key in sorted(announcement.named))
            self._wake([coordinate_of(*who, family.identifier) for who in (*states, *invited)])

    def _wake(self, names: list[str]) -> None:
        for submission in self.parking.take_waiting_for(names):
            self._flows.start(self.submit(submission))


class Parked(NamedTuple):
    submission: Submission
    awaits: tuple[str, ...]
    since: float
    size: int


class Parking:
    """Events that came before what they depend on. In memory alone: if full, the oldest goes."""

    def __init__(self) -> None:
        self._parked: OrderedDict[EventId, Parked] = OrderedDict()
        self._waiting_for: dict[str, dict[EventId, None]] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._parked)

    def __iter__(self) -> Iterator[Parked]:
        return iter(self._parked.values())

    def park(self, submission: Submission, dependencies: Iterable[str], now: float) -> None:
        """A dependency is an event id or a coordinate."""
        event = submission.event
        if event.id in self._parked:
            self._take(event.id)
        names = tuple(dict.fromkeys(dependencies))[:MAX_DEPENDENCIES]
        parked = self._parked[event.id] = Parked(submission, names, now, len(event.to_json()))
        self._bytes += parked.size
        for name in names:
            self._waiting_for.setdefault(name, {})[event.id] = None
        while len(self._parked) > MAX_PARKED_EVENTS or self._bytes > MAX_PARKED_BYTES:
            self._take(next(iter(self._parked)))

    def take_waiting_for(self, names: Iterable[str]) -> list[Submission]:
        ids = dict.fromkeys(id for name in names for id in self._waiting_for.get(name, ()))
        return [self._take(event_id) for event_id in ids]

    def clear(self) -> None:
        for event_id in list(self._parked):
            self._take(event_id)

    def _take(self, event_id: EventId) -> Submission:
        parked = self._parked.pop(event_id)
        self._bytes -= parked.size
        for name in parked.awaits:
            del self._waiting_for[name][event_id]
            if not self._waiting_for[name]:
                del self._waiting_for[name]
        return parked.submission
