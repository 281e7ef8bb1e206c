"""Which relays a server follows, and what it asks each about."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from purgatorio.counting import adjust
from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.nostr.event import EventId
from purgatorio.settings import Settings
from purgatorio.sync.topics import ALL_ANNOUNCEMENTS, Layer, Topic
from purgatorio.urls import WEBSOCKET, Url, parse_url

MAX_PEERS_PER_HOST = 4
"""On one host and port, which paths alone could multiply without end."""


@dataclass(slots=True)
class Interest:
    """In one relay. Each topic counts the repositories that want it."""

    topics: Counter[Topic] = field(default_factory=lambda: Counter([ALL_ANNOUNCEMENTS]))
    repositories: int = 0
    served: int = 0


@dataclass(frozen=True, slots=True)
class _Repository:
    announcement: EventId
    relays: tuple[Url, ...]
    is_served: bool


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        self.bootstrap = parse_url(settings.bootstrap_relay or "", WEBSOCKET)
        if self.bootstrap and self.bootstrap.is_at(settings.domain):
            self.bootstrap = None
        self.interests: defaultdict[Url, Interest] = defaultdict(Interest)
        if self.bootstrap:
            self.interests[self.bootstrap] = Interest()
        self.needs_choosing = True
        """Whether `choose` might answer otherwise than it last did."""
        self._touched: defaultdict[Url, set[Topic]] = defaultdict(set)
        self._settings = settings
        self._families: dict[str, set[str]] = {}
        self._repositories: dict[str, _Repository] = {}
        self._roots: dict[str, set[EventId]] = {}

    def update(self, identifier: str, known: Iterable[RepositoryInfo]) -> list[str]:
        """Replace an identifier's announcements. Return the coordinates whose roots to add."""
        infos = {info.address.coordinate: info for info in known}
        newly_served = []
        for coordinate in self._families.pop(identifier, set()) | infos.keys():
            old, info = self._repositories.get(coordinate), infos.get(coordinate)
            is_served = info is not None and info.status is RepoStatus.SERVED
            event_id = info.announcement.event.id if info else None
            if old and (old.announcement, old.is_served) == (event_id, is_served):
                continue
            if old:
                self._count(identifier, coordinate, self._repositories.pop(coordinate), -1)
            if not is_served:
                self._roots.pop(coordinate, None)
            elif coordinate not in self._roots:
                self._roots[coordinate] = set()
                newly_served.append(coordinate)
            if info:
                urls = info.announcement.relay_urls
                relays = tuple(url for url in urls if not url.is_at(self._settings.domain))
                new = _Repository(info.announcement.event.id, relays, is_served)
                self._repositories[coordinate] = new
                self._count(identifier, coordinate, new, +1)
        if infos:
            self._families[identifier] = set(infos)
        return newly_served

    def add_root(self, coordinate: str, root: EventId) -> None:
        roots = self._roots.get(coordinate)
        if roots is not None and root not in roots:
            roots.add(root)
            for url in self._repositories[coordinate].relays:
                self._adjust(url, [(Layer.THREADS, root)], +1)

    def take_changes(self) -> Iterator[tuple[Url, list[Topic], list[Topic]]]:
        """Yield each relay with the topics that it has gained and lost."""
        while self._touched:
            url, touched = self._touched.popitem()
            interest = self.interests[url]
            if not interest.repositories and url != self.bootstrap:
                del self.interests[url]
            else:
                lost = [topic for topic in touched if topic not in interest.topics]
                yield url, sorted(touched.difference(lost)), lost

    def choose(self, followed: Collection[Url]) -> set[Url]:
        """If there are too many, held announcements, which cost nothing to make, count least."""

        def rank(url: Url) -> tuple[bool, int, bool, int]:
            interest = self.interests[url]
            return url == self.bootstrap, interest.served, url in followed, interest.repositories

        self.needs_choosing = False
        chosen: set[Url] = set()
        hosts: Counter[str] = Counter()
        for url in sorted(self.interests, key=rank, reverse=True):
            hosts[url.endpoint] += 1
            if len(chosen) == self._settings.max_peers:
                break
            if hosts[url.endpoint] <= MAX_PEERS_PER_HOST:
                chosen.add(url)
        return chosen

    def _count(self, identifier: str, coordinate: str, repo: _Repository, step: int) -> None:
        topics = [(Layer.STATES, identifier)]
        if repo.is_served:
            topics.append((Layer.REPOSITORIES, coordinate))
            topics += ((Layer.THREADS, root) for root in self._roots[coordinate])
        for url in repo.relays:
            interest = self.interests[url]
            interest.repositories += step
            interest.served += step * repo.is_served
            self._adjust(url, topics, step)
            self.needs_choosing = True

    def _adjust(self, url: Url, topics: list[Topic], step: int) -> None:
        counts = self.interests[url].topics
        for topic in topics:
            adjust(counts, topic, step)
        self._touched[url].update(topics)
