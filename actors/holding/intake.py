"""The one way in for events: the policy first, then the store, then the event's family."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.expiry import Expiry
from purgatorio.actors.holding.reports import Parked
from purgatorio.actors.holding.round import Round
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.actors.holding.rules import admission, pull_refs
from purgatorio.actors.holding.upkeep import Upkeep
from purgatorio.counting import adjust
from purgatorio.errors import Premature, Reason, Refused
from purgatorio.messages.base import Failure
from purgatorio.messages.notices import Released
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.messages.requests import MAX_PARKED_BYTES, MAX_PARKED_EVENTS, SOON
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

MAX_DEPENDENCIES = 64

HELD = (Standing.HELD, "purgatory: won't be served until git data arrives", None)
HOMELESS = (Standing.HELD, "purgatory: nothing is fetched without sources or a repository", None)
HELD_ALREADY = (Standing.HELD, "duplicate: in purgatory", Reason.DUPLICATE)
SERVED = (Standing.SERVED, "", None)
SERVED_ALREADY = (Standing.SERVED, "duplicate: already have this event", Reason.DUPLICATE)
OUTRANKED = (Standing.SUPERSEDED, "duplicate: a newer version is known", Reason.OUTRANKED)
DROPPED = (Standing.REFUSED, "error: it was cleared or deleted as it arrived", Reason.ERROR)
UNRELATED = "blocked: the event refers to no repository or event that is served here"
WITHDRAWN = "blocked: its repository was deleted here, or a maintainer has made it private"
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


class Arrival(NamedTuple):
    event: Event
    origin: Origin
    authenticated: bool


class Intake:
    def __init__(
        self, flows: Flows, policy: Policy, rounds: Rounds, expiry: Expiry, upkeep: Upkeep
    ) -> None:
        self.parking = Parking()
        self._flows = flows
        self._policy = policy
        self._rounds = rounds
        self._expiry = expiry
        self._upkeep = upkeep
        self._under_way: dict[tuple[Pubkey, str], int] = {}

    async def submit(
        self,
        event: Event,
        origin: Origin,
        authenticated: bool = False,
        delay: float | None = None,
        sources: Sequence[str] | None = None,
    ) -> Receipt:
        if delay is None:
            delay = SOON if origin in _IMPERSONAL else self._policy.settings.sync_delay
        arrival, subject = Arrival(event, origin, authenticated), None
        try:
            self._policy.check_genuine(event)
            subject = parse_git_event(event)
            if origin is not Origin.EMBEDDER:
                self._policy.check_welcome(event, origin, authenticated, self._flows.wall)
            elif subject is None:
                raise Refused("invalid: only announcements, states and pull requests can be held")
            # A peer's event that somebody vouches for may come back after it has expired here.
            sender = Origin.CLIENT if authenticated and origin is Origin.PEER else origin

            terms = self._policy.profile_terms(self._flows.wall)
            finding, aftermath = await self._flows.ask(Admit(event, sender, terms))

            if finding is Finding.WITHDRAWN:
                refusal = Premature.because(WITHDRAWN, Reason.UNRELATED)
                return self._turn_away(arrival, subject, refusal, [*event.names, *event.references])
            if finding in _REFUSALS:
                raise Refused.because(*_REFUSALS[finding])
            if finding is Finding.UNRELATED and not self._needs_no_relation(subject, origin):
                return await self._unrelated(arrival, subject)
            if subject:
                return await self._join_family(arrival, subject, delay, sources)
            if finding is Finding.STORED:
                return await self._stored(event, aftermath)
            return Receipt(event.id, *OUTRANKED if finding is Finding.OUTRANKED else SERVED_ALREADY)
        except Refused as refusal:
            return self._turn_away(arrival, subject, refusal)
        except Failure as failure:
            return Receipt(event.id, Standing.REFUSED, f"error: {failure}", Reason.ERROR)

    async def _join_family(
        self, arrival: Arrival, subject: GitEvent, delay: float, sources: Sequence[str] | None
    ) -> Receipt:
        event, origin, is_request = arrival.event, arrival.origin, isinstance(subject, PullRequest)
        key = (event.pubkey, subject.identifier)
        adjust(self._under_way, key, +1)
        try:
            claim = await self._claim_to_room(subject, origin)
            about = [event.id] if is_request else []
            async with self._rounds.visit(subject.identifier, about) as round:
                is_repeated = event.id in round.arrivals
                try:
                    round.apply(admission.admit(round.facts(), subject, origin, claim), delay)
                except Refused as refusal:  # Parked at once, since this round may yet free it.
                    names = [coordinate_of(event.kind, *key)]
                    return self._turn_away(arrival, subject, refusal, names)
                if sources is not None:
                    round.apply(admission.add_sources(round.family, subject, sources))
                is_new = event.id in round.arrivals and not is_repeated
                was_held = event.id in round.family.holds
        finally:
            adjust(self._under_way, key, -1)
            if event.kind == kinds.ANNOUNCEMENT:  # Its discussion may be coming or going.
                await self._expiry.settled()
        if event.id in round.family.withdrawn:
            return Receipt(event.id, Standing.REFUSED, WITHDRAWN, Reason.BLOCKED)
        if event.id in round.family.holds:
            if origin is Origin.EMBEDDER and is_new and not round.family.concerned(subject):
                return Receipt(event.id, *HOMELESS)
            return Receipt(event.id, *HELD if is_new else HELD_ALREADY)
        if gone := round.departed.get(event.id):
            return Receipt(event.id, Standing.REFUSED, gone.reason, Refused(gone.reason).reason)
        is_known = is_request or event.id in round.family.events
        if event.id in round.released or (is_known and not was_held):
            return Receipt(event.id, *SERVED if is_new else SERVED_ALREADY)
        versions = (one.event for one in round.family.events.values() if not is_request)
        is_replaced = (e.coordinate == event.coordinate and e.outranks(event) for e in versions)
        return Receipt(event.id, *DROPPED if was_held and not any(is_replaced) else OUTRANKED)

    async def _claim_to_room(self, subject: GitEvent, origin: Origin) -> Claim:
        if origin not in (Origin.CLIENT, Origin.PEER):
            return OPERATOR
        if not self._rounds.occupancy.is_low(subject.event):
            return NEWCOMER
        claim = await self._flows.read(claim_of, subject.event.pubkey, self._flows.wall)
        return GUEST if claim is NEWCOMER and isinstance(subject, PullRequest) else claim

    async def _stored(self, event: Event, aftermath: Aftermath) -> Receipt:
        if kinds.is_ephemeral(event.kind):  # Of all else, the change feed tells.
            self._flows.send(Released(event))
        self._wake([*event.names, *event.references])
        self._upkeep.watch_discussion(event)
        if event.kind in kinds.ERASERS:
            # What it has overtaken is marked as deleted when that is written.
            overtaken = {name for author, name in self._under_way if author == event.pubkey}
            aftermath |= Aftermath(frozenset(overtaken))
        if aftermath:
            await self._expiry.follow(aftermath)
            await self._expiry.settled()
        return Receipt(event.id, *SERVED)

    def _needs_no_relation(self, subject: GitEvent | None, origin: Origin) -> bool:
        is_open = not self._policy.settings.allow_repos
        return isinstance(subject, PullRequest) and (
            origin is Origin.EMBEDDER or (is_open and bool(self._policy.contributor_repos(subject)))
        )

    async def _unrelated(self, arrival: Arrival, subject: GitEvent | None) -> Receipt:
        event = arrival.event
        refusal = Premature.because(UNRELATED, Reason.UNRELATED)
        names = [*event.names, *event.references]
        receipt = self._turn_away(arrival, subject, refusal, names)
        if isinstance(subject, PullRequest):
            for identifier in await self._flows.read(identifiers_with_ref, event.id):
                async with self._rounds.visit(identifier) as round:
                    round.apply(pull_refs.drop_mismatches(round.family, subject))
        return receipt

    def _turn_away(
        self,
        arrival: Arrival,
        subject: GitEvent | None,
        refusal: Refused,
        dependencies: Iterable[str] = (),
    ) -> Receipt:
        """Keep the reason for `why`, and park the event if it may only be early."""
        event, origin = arrival.event, arrival.origin
        if is_hex32(event.id) and is_hex32(event.pubkey) and 0 <= event.kind <= 65535:
            about = (event.kind, event.pubkey, subject.identifier if subject else None, origin)
            self._flows.record(Departure(event.id, False, *about, str(refusal), self._flows.wall))
        standing = Standing.REFUSED
        if isinstance(refusal, Premature) and origin in _IMPERSONAL:
            self.parking.park(arrival, dependencies, self._flows.now)
            standing = Standing.PARKED
        return Receipt(event.id, standing, str(refusal), refusal.reason)

    def wake_parked(self, round: Round) -> None:
        if not self.parking:
            return
        family = round.family
        for event in round.released.values():
            self._wake([*event.names, *event.references])
        for owner, announcement in (
            family.announcements.items() if round.announcements_changed else ()
        ):
            states = ((kinds.STATE, key) for key in sorted(family.maintainers(owner)))
            invited = ((kinds.ANNOUNCEMENT, key) for key in sorted(announcement.named))
            self._wake([coordinate_of(*who, family.identifier) for who in (*states, *invited)])

    def _wake(self, names: list[str]) -> None:
        for arrival in self.parking.take_waiting_for(names):
            self._flows.start(self.submit(*arrival))


class Parking:
    """Events that came before what they depend on. In memory alone: if full, the oldest goes."""

    def __init__(self) -> None:
        self._parked: OrderedDict[EventId, tuple[Parked, Arrival, int]] = OrderedDict()
        self._waiting_for: dict[str, dict[EventId, None]] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._parked)

    def __iter__(self) -> Iterator[Parked]:
        return (parked for parked, _, _ in self._parked.values())

    def park(self, arrival: Arrival, dependencies: Iterable[str], now: float) -> None:
        """A dependency is an event id or a coordinate."""
        event, origin, _ = arrival
        if event.id in self._parked:
            self._take(event.id)
        names = list(dict.fromkeys(dependencies))[:MAX_DEPENDENCIES]
        size = len(event.to_json())
        self._parked[event.id] = (Parked(event, origin, tuple(names), now), arrival, size)
        self._bytes += size
        for name in names:
            self._waiting_for.setdefault(name, {})[event.id] = None
        while len(self._parked) > MAX_PARKED_EVENTS or self._bytes > MAX_PARKED_BYTES:
            self._take(next(iter(self._parked)))

    def take_waiting_for(self, names: Iterable[str]) -> list[Arrival]:
        ids = dict.fromkeys(id for name in names for id in self._waiting_for.get(name, ()))
        return [self._take(event_id) for event_id in ids]

    def _take(self, event_id: EventId) -> Arrival:
        parked, arrival, size = self._parked.pop(event_id)
        self._bytes -= size
        for name in parked.awaits:
            del self._waiting_for[name][event_id]
            if not self._waiting_for[name]:
                del self._waiting_for[name]
        return arrival
