"""One identifier's entry in the sync queue: its sources, and the fetches in flight."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from purgatorio.actors.clock import later
from purgatorio.actors.purgatory.wanted import Lane, Wanted
from purgatorio.fetch.contract import FetchOutcome
from purgatorio.messages.job import FetchJob
from purgatorio.messages.purgatory import FetchProgressed
from purgatorio.nip34.address import RepoAddress
from purgatorio.settings import Settings
from purgatorio.text import size
from purgatorio.urls import Url

HEDGE_SECONDS = 5.0
RATE_SECONDS = 120.0
CHECKING_SECONDS = 1800.0


class Place(Enum):
    """How an identifier stands in a domain's queue."""

    QUEUED = auto()
    SKIPPED = auto()


@dataclass(slots=True, eq=False)
class Source:
    """One URL, as one lane uses it."""

    url: Url
    location: Url
    """Where `url` redirects to, or itself."""
    lane: Lane
    trusted: bool
    tried: bool
    """In this hunt. An untried source is fetched as soon as it may be."""
    heard: bool
    """It has had a turn since the identifier was last enqueued."""
    extra_turns: int = 0
    memo: Hashable = None
    flight: "Flight | None" = None

    @property
    def domain(self) -> str:
        return self.location.host


@dataclass(slots=True, eq=False)
class Flight:
    """A fetch, from its request to the throttle until its result."""

    job: FetchJob
    source: Source
    last_byte: float | None = None
    """None until a worker has started it."""
    received: int = 0
    checking: bool = False
    rate_mark: tuple[float, int] = (0.0, 0)
    given_up: FetchOutcome | None = None

    def progressed(self, progress: FetchProgressed, now: float) -> None:
        if self.last_byte is None or self.checking:
            self.rate_mark = (now, progress.received)
        self.last_byte, self.received, self.checking = now, progress.received, progress.checking

    def is_silent(self, now: float) -> bool:
        if self.last_byte is None or self.checking:
            return False
        return later(self.last_byte, HEDGE_SECONDS) <= now

    def is_progressing(self) -> bool:
        return (self.received > 0 or self.checking) and not self.job.cancel.cancelled

    def fault(self, settings: Settings, now: float) -> str | None:
        """Why a started fetch should be given up now, if it should."""
        if self._gives_up_at(settings) <= now:
            if self.checking:
                return "git took too long to check its pack"
            return f"it sent nothing for {settings.fetch_idle_seconds:g} s"
        since, received = self.rate_mark
        if not self.checking and later(since, RATE_SECONDS) <= now:
            if self.received - received < settings.fetch_min_rate * (now - since):
                return f"it sent less than {size(settings.fetch_min_rate)} a second"
            self.rate_mark = (now, self.received)
        return None

    def next_review(self, settings: Settings, now: float) -> float:
        assert self.last_byte is not None
        if self.checking or self.is_silent(now):
            return self._gives_up_at(settings)
        return min(self._gives_up_at(settings), later(self.last_byte, HEDGE_SECONDS))

    def _gives_up_at(self, settings: Settings) -> float:
        assert self.last_byte is not None
        patience = CHECKING_SECONDS if self.checking else settings.fetch_idle_seconds
        return later(self.last_byte, patience)


@dataclass(slots=True, eq=False)
class Hunt:
    identifier: str
    due: float | None = None
    retries: int = 0
    running: bool = False
    fresh: bool = False
    """Enqueued, and its hunt has not begun yet."""
    surveys: int = 0
    """While the repositories are being looked at, the hunt does not move on."""
    deliveries: int = 0
    """Those of the surveys that follow a fetch. Until they end, what is missing is unknown."""
    wanted: Wanted = field(default_factory=Wanted)
    sources: list[Source] = field(default_factory=list)
    flights_by_lane: dict[RepoAddress, list[Flight]] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)

    @property
    def flights(self) -> list[Flight]:
        return [flight for flights in self.flights_by_lane.values() for flight in flights]

    def add_flight(self, flight: Flight) -> None:
        self.flights_by_lane.setdefault(flight.job.request.repo, []).append(flight)

    def remove_flight(self, flight: Flight) -> None:
        self.flights_by_lane[flight.job.request.repo].remove(flight)
        if not self.flights_by_lane[flight.job.request.repo]:
            del self.flights_by_lane[flight.job.request.repo]

    def want(self, wanted: Wanted) -> None:
        known = {(source.lane.repo, source.url): source for source in self.sources}
        before = {lane.repo: set(lane.wants) for lane in self.wanted.lanes}
        self.wanted, self.sources = wanted, []
        for lane in wanted.lanes:
            grew = not before.get(lane.repo, set()).issuperset(lane.wants)
            for urls, trusted in ((lane.trusted, True), (lane.others, False)):
                for url in urls:
                    waits = not self.running  # For the hunt that its event asked for.
                    source = known.get((lane.repo, url)) or Source(
                        url, url, lane, trusted, tried=waits, heard=waits
                    )
                    source.lane, source.trusted = lane, trusted
                    if grew and source.domain in self.places:
                        source.tried = False
                    self.sources.append(source)

    def begin(self, fresh: bool) -> None:
        self.running = True
        for source in self.sources:
            if source.flight:
                source.tried = set(source.flight.job.request.wants).issuperset(source.lane.wants)
            elif fresh or source.domain not in self.places:
                source.tried, source.extra_turns = False, 0
                if source.domain not in self.places:
                    source.location = source.url
            source.heard &= not fresh

    def rest(self) -> None:
        self.running = False
        # A table keeps its size when it is emptied, and most hunts are at rest.
        self.flights_by_lane, self.places = {}, dict(self.places)

    def untried(self) -> Iterator[Source]:
        return (source for source in self.sources if not source.tried and not source.flight)

    def may_start(self, source: Source, now: float) -> bool:
        """One fetch at a time, and a second from another domain if the first is silent.

        A stranger's URL is never in a maintainer's way.
        """
        flights = self.flights_by_lane.get(source.lane.repo, ())
        in_the_way = [flight for flight in flights if flight.job.trusted or not source.trusted]
        if self.deliveries or len(in_the_way) > 1:
            return False
        return all(f.is_silent(now) and f.job.domain != source.domain for f in in_the_way)

    def pointless_flights(self) -> list[Flight]:
        lanes = (lane for lane in self.wanted.lanes if lane.repo in self.flights_by_lane)
        wants = {lane.repo: set(lane.wants) for lane in lanes}
        return [
            flight
            for flight in self.flights
            if wants.get(flight.job.request.repo, set()).isdisjoint(flight.job.request.wants)
        ]

    def awaited_repos(self) -> set[RepoAddress]:
        """Where data is arriving, or a source has yet to get its first turn from us."""
        repos = {flight.job.request.repo for flight in self.flights if flight.is_progressing()}
        for source in self.sources:
            unstarted = source.flight is not None and source.flight.last_byte is None
            if not source.heard and (unstarted or source.domain in self.places):
                repos.add(source.lane.repo)
        return repos
