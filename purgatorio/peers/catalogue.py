"""Which relays a server follows, and what it asks each about."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from purgatorio.counting import adjust
from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.peers.discussions import CUT_OFF, Discussions
from purgatorio.peers.topics import ALL_ANNOUNCEMENTS, Layer, Topic
from purgatorio.settings import Settings
from purgatorio.urls import WEBSOCKET, Url, parse_url

MAX_PEERS_PER_HOST = 4
"""On one host and port, which paths alone could multiply without end."""


def servers_of(announcement: Announcement, ours: Collection[str]) -> tuple[Url, ...]:
    """Its other relays that also host its git data, and so serve only what they can back."""
    hosts = {url.endpoint for url in announcement.clone_urls}
    relays = (url for url in announcement.relay_urls if not url.is_at(*ours))
    return tuple(url for url in relays if url.endpoint in hosts)


def is_outsider(key: Pubkey, settings: Settings) -> bool:
    """A former member's announcements stay, but must not lead a private server anywhere."""
    return bool(settings.private and settings.members) and key not in _keys_of(settings.members)


@lru_cache(maxsize=1)
def _keys_of(npubs: tuple[str, ...]) -> frozenset[Pubkey]:
    return frozenset(map(decode_npub, npubs))


@dataclass(slots=True)
class Interest:
    """In one relay. Each topic counts the repositories and authors that want it."""

    topics: Counter[Topic] = field(default_factory=Counter)
    repositories: int = 0
    served: int = 0
    hosted_there: int = 0
    of_outsiders: int = 0


@dataclass(frozen=True, slots=True)
class _Repository:
    announcement: EventId
    maintainers: frozenset[Pubkey]
    relays: tuple[Url, ...]
    servers: tuple[Url, ...]
    is_served: bool
    is_outsiders: bool
    since: float

    @property
    def is_discussed(self) -> bool:
        """Whether there is anybody to ask about its discussion."""
        return self.is_served and bool(self.relays)


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        def elsewhere(*texts: str) -> list[Url]:
            urls = (parse_url(text, WEBSOCKET) for text in texts)
            return [url for url in urls if url and not url.is_at(*settings.domains)]

        first = elsewhere(settings.bootstrap_relay or "")
        self.bootstrap = first[0] if first else None
        self.named = {*first, *elsewhere(*settings.index_relays if settings.syncs_inboxes else ())}
        """By the operator."""
        self.interests: defaultdict[Url, Interest] = defaultdict(Interest)
        if self.bootstrap:
            self.interests[self.bootstrap].topics[ALL_ANNOUNCEMENTS] = 1
        self.needs_choosing = True
        """Whether `choose` might answer otherwise than it last did."""
        self.knows_cut_off = False
        self._touched: defaultdict[Url, set[Topic]] = defaultdict(set)
        self._settings = settings
        self._families: dict[str, set[str]] = {}
        self._repositories: dict[str, _Repository] = {}
        self._discussions = Discussions(settings.max_branch_events)

    def update(self, identifier: str, known: Iterable[RepositoryInfo]) -> list[Topic]:
        """Replace an identifier's announcements. Return the topics to look up in storage."""
        infos = {info.address.coordinate: info for info in known}
        fresh: list[Topic] = []
        for coordinate in self._families.pop(identifier, set()) | infos.keys():
            old, info = self._repositories.pop(coordinate, None), infos.get(coordinate)
            new = self._summary(info) if info else None
            if new:
                self._repositories[coordinate] = new
            if old != new:
                if old:
                    self._count(identifier, coordinate, old, -1)
                if not (new and new.is_discussed):
                    self._discussions.forget(coordinate)
                if new:
                    self._count(identifier, coordinate, new, +1)
                if info and new and new.is_discussed:
                    self._discussions.follow(info.announcement, info.maintainers)
                    fresh += [(Layer.STATES, identifier), *self.add(info.announcement.event)]
        if infos:
            self._families[identifier] = set(infos)
        return fresh

    def identifiers(self) -> set[str]:
        return set(self._families)

    def identifiers_with_servers(self) -> list[str]:
        return [name for name in self._families if any(r.servers for r in self._family(name))]

    def has_relays(self, identifier: str, maintainer: Pubkey) -> bool:
        """Whether a repository that the key maintains names another relay."""
        return any(r.relays and maintainer in r.maintainers for r in self._family(identifier))

    def is_server(self, url: Url) -> bool:
        """Whether it hosts repositories of ours, or is where the operator takes them from."""
        interest = self.interests.get(url)
        return url == self.bootstrap or bool(interest and interest.hosted_there)

    def served_under(self, identifier: str) -> dict[str, frozenset[Pubkey]]:
        """The coordinates of its served repositories, each with its maintainers."""
        served = filter(self.serves, self._families.get(identifier, ()))
        return {coordinate: self._repositories[coordinate].maintainers for coordinate in served}

    def serves(self, coordinate: str) -> bool:
        return coordinate in self._repositories and self._repositories[coordinate].is_served

    def ask(self, url: Url, topics: Collection[Topic], step: int) -> None:
        """One more, or one fewer, wants these topics. A relay is known while it has any."""
        if topics:
            self.needs_choosing |= url not in self.interests
            counts = self.interests[url].topics
            for topic in topics:
                adjust(counts, topic, step)
            self._touched[url].update(topics)

    def follow_cut_off(self, ids: list[EventId]) -> list[Topic]:
        """Nothing tells whose these are, so all relays of served repositories are asked."""
        self.knows_cut_off = True
        self._discussions.follow_cut_off(ids)
        return [(Layer.IDS, event_id) for event_id in ids]

    def add(self, served: Event) -> list[Topic]:
        """Return the topics that are new."""
        fresh = []
        for change in self._discussions.add(served):
            fresh += change.gained
            for url in self._relays_of(change.repository):
                self._adjust(url, change.gained, +1)
                self._adjust(url, change.lost, -1)
        return fresh

    def take_changes(self) -> Iterator[tuple[Url, list[Topic], list[Topic]]]:
        """Yield each relay with the topics that it has gained and lost."""
        while self._touched:
            url, touched = self._touched.popitem()
            interest = self.interests[url]
            if not interest.topics:
                del self.interests[url]
                self.needs_choosing = True
            else:
                lost = [topic for topic in touched if topic not in interest.topics]
                yield url, sorted(touched.difference(lost)), lost

    def choose(self, followed: Collection[Url]) -> set[Url]:
        """If there are too many, half the places go to the relays of the oldest repositories.

        The rest go by numbers, and held announcements, which cost nothing to make, count least.
        What no repository names comes last: index relays, then those asked about discussion.
        """

        def rank(url: Url) -> tuple[int, ...]:
            interest = self.interests[url]
            if interest.repositories:
                return True, interest.served, url in followed, interest.repositories
            has_discussion = any(layer is not Layer.PROFILES for layer, _ in interest.topics)
            return False, url in self.named, has_discussion, url in followed, len(interest.topics)

        self.needs_choosing = False
        chosen: set[Url] = set()
        hosts: Counter[str] = Counter()
        ranked = sorted(filter(self._may_follow, self.interests), key=rank, reverse=True)
        first = [self.bootstrap] if self.bootstrap else []
        if len(ranked) > self._settings.max_peers:
            first += self._senior_relays(ranked)[: (self._settings.max_peers + 1) // 2]
        for url in dict.fromkeys([*first, *ranked]):
            hosts[url.endpoint] += 1
            if len(chosen) == self._settings.max_peers:
                break
            if hosts[url.endpoint] <= MAX_PEERS_PER_HOST:
                chosen.add(url)
        return chosen

    def _may_follow(self, url: Url) -> bool:
        interest = self.interests[url]
        return not interest.of_outsiders or interest.of_outsiders < interest.repositories

    def _family(self, identifier: str) -> Iterator[_Repository]:
        return (self._repositories[one] for one in self._families.get(identifier, ()))

    def _senior_relays(self, ranked: list[Url]) -> list[Url]:
        since: dict[Url, float] = {}
        for repo in self._repositories.values():
            if repo.is_served:
                for url in repo.relays:
                    since[url] = min(repo.since, since.get(url, repo.since))
        return sorted((url for url in ranked if url in since), key=since.__getitem__)

    def _summary(self, info: RepositoryInfo) -> _Repository:
        announcement, domains = info.announcement, self._settings.domains
        return _Repository(
            announcement.event.id,
            info.maintainers,
            relays=tuple(url for url in announcement.relay_urls if not url.is_at(*domains)),
            servers=servers_of(announcement, domains),
            is_served=info.status is RepoStatus.SERVED,
            is_outsiders=is_outsider(info.address.owner, self._settings),
            since=info.since,
        )

    def _relays_of(self, repository: str) -> Iterable[Url]:
        if repository == CUT_OFF:
            return [url for url, interest in self.interests.items() if interest.served]
        return self._repositories[repository].relays

    def _count(self, identifier: str, coordinate: str, repo: _Repository, step: int) -> None:
        topics = [ALL_ANNOUNCEMENTS, (Layer.STATES, identifier)]
        topics += self._discussions.topics(coordinate)
        for url in repo.relays:
            interest = self.interests[url]
            was_serving = bool(interest.served)
            interest.repositories += step
            interest.served += step if repo.is_served else 0
            interest.hosted_there += step if url in repo.servers else 0
            interest.of_outsiders += step if repo.is_outsiders else 0
            self._adjust(url, topics, step)
            if was_serving != bool(interest.served):
                self._adjust(url, self._discussions.topics(CUT_OFF), step)
            self.needs_choosing = True

    def _adjust(self, url: Url, topics: Collection[Topic], step: int) -> None:
        """A repository's relays are also asked for the profiles of its authors."""
        self.ask(url, topics, step)
        if self._settings.syncs_inboxes:
            keys = (value for layer, value in topics if layer is Layer.VANISHINGS)
            self.ask(url, [(Layer.PROFILES, key) for key in keys], step)
