"""One identifier's entry in the sync queue: its sources, and the fetches in flight."""

from collections.abc import Callable, Hashable
from enum import Enum, IntEnum, auto

from msgspec import Struct

from purgatorio.actors.between import Want
from purgatorio.actors.clock import later
from purgatorio.actors.flows import Promise
from purgatorio.git.fetch.contract import FetchOutcome, FetchResult
from purgatorio.messages.purgatory import FetchFinished, Throttled
from purgatorio.messages.throttle import FetchJob
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.urls import Url

HEDGE_SECONDS = 5.0


class Life(Enum):
    UNTRIED = auto()
    """To be fetched as soon as the hunt allows."""
    QUEUED = auto()
    """It waits for a turn at its domain's throttle."""
    IN_FLIGHT = auto()
    OUTDATED = auto()
    """In flight, and to be asked once more."""
    TRIED = auto()


class Step(Enum):
    ASK_AGAIN = auto()
    JOIN_QUEUE = auto()
    SKIP_TURN = auto()
    """Its turn came while another fetch was in the way. The throttle keeps its place."""
    SEND = auto()
    THROTTLED = auto()
    END = auto()
    HOST_DOWN = auto()


WAITING = (Life.UNTRIED, Life.QUEUED)

# A step leaves a source as it is unless it is listed here.
_NEXT: dict[Step, dict[Life, Life]] = {
    Step.ASK_AGAIN: {Life.TRIED: Life.UNTRIED, Life.IN_FLIGHT: Life.OUTDATED},
    Step.JOIN_QUEUE: {Life.UNTRIED: Life.QUEUED},
    Step.SKIP_TURN: {Life.QUEUED: Life.UNTRIED},
    Step.SEND: dict.fromkeys(WAITING, Life.IN_FLIGHT),
    Step.THROTTLED: {Life.IN_FLIGHT: Life.UNTRIED, Life.OUTDATED: Life.UNTRIED},
    Step.END: {Life.IN_FLIGHT: Life.TRIED, Life.OUTDATED: Life.UNTRIED},
    Step.HOST_DOWN: dict.fromkeys(WAITING, Life.TRIED),
}


class Source(Struct, eq=False):
    url: Url
    location: Url
    """Where `url` redirects to, or itself."""
    want: Want
    trusted: bool
    life: Life
    heard: bool
    """It has been tried since the identifier was last enqueued."""
    extra_turns: int = 0
    memo: Hashable = None

    @property
    def domain(self) -> str:
        return self.location.host

    def take(self, step: Step) -> None:
        self.life = _NEXT[step].get(self.life, self.life)
        if self.life is Life.TRIED:
            self.heard = True


class RunningFetch(Struct, eq=False):
    """From its request to the throttle until its result."""

    job: FetchJob
    source: Source
    wake_hunt: Callable[[], None]
    """Called when it falls silent, and when it ends."""
    end: Throttled | FetchFinished | None = None
    started: float | None = None
    """None until a worker has it."""
    last_byte: float = 0.0
    received: int = 0
    checking: bool = False
    rate_mark: tuple[float, int] = (0.0, 0)
    given_up: FetchOutcome | None = None

    def is_silent(self, now: float) -> bool:
        if self.started is None or self.checking:
            return False
        return later(self.last_byte, HEDGE_SECONDS) <= now

    def is_progressing(self) -> bool:
        return (self.received > 0 or self.checking) and not self.job.cancel.cancelled

    def has_delivered(self) -> bool:
        if not isinstance(self.end, FetchFinished):
            return False
        return self.end.published or self.end.outcome.result is FetchResult.FETCHED


class Phase(Enum):
    RESTING = auto()
    """It waits for its next appointment, and perhaps for turns at some throttles."""
    LOOKING = auto()
    """Holding looks at the repositories. What is missing is unknown, so no fetch starts."""
    FETCHING = auto()


class Cause(IntEnum):
    """Why a hunt is due. Where several meet, the greatest counts."""

    RETRY = auto()
    ENQUEUED = auto()
    URGENT = auto()
    """Hosts that are backed off are asked too."""


class Appointment(Struct):
    at: float
    cause: Cause
    begun: Promise[None] | None = None
    """Set once the queue lets the hunt begin. Keeping it gives the start slot back."""


class Hunt(Struct, eq=False):
    identifier: str
    phase: Phase = Phase.RESTING
    next: Appointment | None = None
    retries: int = 0
    sources: tuple[Source, ...] = ()
    fetches: tuple[RunningFetch, ...] = ()
    queued_at: tuple[str, ...] = ()
    """The domains whose throttles keep a place for it."""
    recent_wants: Callable[[], list[Want]] | None = None
    """From a round just before it falls due, so that it need not look again."""
    news: Promise[None] | None = None
    """What its coroutine waits for while fetches are in flight."""

    @property
    def running(self) -> bool:
        return self.phase is not Phase.RESTING

    @property
    def fresh(self) -> bool:
        """Whether somebody has asked for a hunt that has not begun yet."""
        return self.next is not None and self.next.cause is not Cause.RETRY

    @property
    def is_due(self) -> bool:
        return self.next is not None and self.next.begun is not None

    def take_appointment(self) -> Appointment | None:
        """Its appointment, if that has come."""
        if not self.is_due:
            return None
        appointment, self.next = self.next, None
        return appointment

    def take_ended_fetches(self) -> list[RunningFetch]:
        ended = [fetch for fetch in self.fetches if fetch.end]
        self.fetches = tuple(fetch for fetch in self.fetches if not fetch.end)
        return ended

    def want(self, wants: list[Want]) -> None:
        known = {(source.want.repo, source.url): source for source in self.sources}
        before = {source.want.repo: source.want for source in self.sources}
        # Between hunts, a new source waits for the one that its event has asked for.
        life = Life.UNTRIED if self.running else Life.TRIED
        sources = []
        for want in wants:
            grew = want.repo in before and not set(before[want.repo].oids).issuperset(want.oids)
            for urls, trusted in ((want.trusted, True), (want.others, False)):
                for url in urls:
                    source = known.get((want.repo, url))
                    source = source or Source(url, url, want, trusted, life, not self.running)
                    source.want, source.trusted = want, trusted
                    if grew and source.domain in self.queued_at:
                        source.take(Step.ASK_AGAIN)
                    sources.append(source)
        self.sources = tuple(sources)

    def begin(self, cause: Cause) -> None:
        """A retry leaves alone the domains where the last hunt still waits for its turns."""
        fresh = cause is not Cause.RETRY
        asked = {fetch.source: fetch.job.request.wants for fetch in self.fetches}
        for source in self.sources:
            is_queued = source.domain in self.queued_at
            if source in asked:
                if not set(asked[source]).issuperset(source.want.oids):
                    source.take(Step.ASK_AGAIN)
            elif fresh or not is_queued:
                source.take(Step.ASK_AGAIN)
                source.extra_turns = 0
                source.location = source.location if is_queued else source.url
            if fresh:
                source.heard = False

    def waiting(self) -> list[Source]:
        return [source for source in self.sources if source.life in WAITING]

    def take_at(self, domain: str, step: Step) -> None:
        for source in self.sources:
            if source.domain == domain:
                source.take(step)

    def may_start(self, source: Source, now: float) -> bool:
        """One fetch at a time for a want, and a second from another domain if that is silent.

        An untrusted URL is never in a trusted one's way.
        """
        own = (fetch for fetch in self.fetches if fetch.job.request.repo == source.want.repo)
        in_the_way = [fetch for fetch in own if fetch.job.trusted or not source.trusted]
        if self.phase is Phase.LOOKING or len(in_the_way) > 1:
            return False
        return all(one.is_silent(now) and one.job.domain != source.domain for one in in_the_way)

    def pointless_fetches(self) -> list[RunningFetch]:
        wanted = {source.want.repo: source.want.oids for source in self.sources}
        return [
            fetch
            for fetch in self.fetches
            if set(wanted.get(fetch.job.request.repo, ())).isdisjoint(fetch.job.request.wants)
        ]

    def awaited(self) -> set[RepoAddress]:
        arriving = {fetch.job.request.repo for fetch in self.fetches if fetch.is_progressing()}
        unstarted = {fetch.source for fetch in self.fetches if fetch.started is None}
        held_up = (one for one in self.sources if one in unstarted or one.domain in self.queued_at)
        return arriving | {source.want.repo for source in held_up if not source.heard}
