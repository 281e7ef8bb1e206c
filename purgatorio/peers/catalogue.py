"""A server's roots: the repositories that it knows, and which of their relays it follows."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import EventId, Pubkey
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.peers.agenda import CUT_OFF, Agenda
from purgatorio.peers.topics import ALL_ANNOUNCEMENTS, Layer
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
    """How many repositories name one relay."""

    repositories: int = 0
    served: int = 0
    hosted_there: int = 0
    of_outsiders: int = 0


@dataclass(frozen=True, slots=True)
class _Summary:
    """All that sync needs to know of one repository."""

    announcement: EventId
    maintainers: frozenset[Pubkey]
    relays: tuple[Url, ...]
    servers: tuple[Url, ...]
    is_served: bool
    is_outsiders: bool
    since: float


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        def elsewhere(*texts: str) -> list[Url]:
            urls = (parse_url(text, WEBSOCKET) for text in texts)
            return [url for url in urls if url and not url.is_at(*settings.domains)]

        first = elsewhere(settings.bootstrap_relay or "")
        self.bootstrap = first[0] if first else None
        self.named = {*first, *elsewhere(*settings.index_relays if settings.syncs_inboxes else ())}
        """By the operator."""
        self.agenda = Agenda(settings.max_branch_events, settings.syncs_inboxes)
        self.agenda.ask("the operator", first, [ALL_ANNOUNCEMENTS])
        self.has_discussions = False
        self._settings = settings
        self._interests: dict[Url, Interest] = {}
        self._families: dict[str, set[str]] = {}
        self._repositories: dict[str, _Summary] = {}

    def update(self, families: Mapping[str, Iterable[RepositoryInfo]]) -> list[str]:
        """Replace these identifiers' announcements. Return the coordinates that have changed."""
        changed = []
        for identifier, known in families.items():
            infos = {info.address.coordinate: info for info in known}
            for coordinate in self._families.pop(identifier, set()) | infos.keys():
                if self._replace(identifier, coordinate, infos.get(coordinate)):
                    changed.append(coordinate)
            if infos:
                self._families[identifier] = set(infos)
        if changed:
            # A cut-off event leads to no repository, so the relays of all served ones are asked.
            serving = (url for url, interest in self._interests.items() if interest.served)
            self.agenda.set_relays(CUT_OFF, serving)
            self.agenda.needs_choosing = True
        return changed

    def interest_in(self, url: Url) -> Interest:
        return self._interests.get(url) or Interest()

    def coordinates(self) -> list[str]:
        return list(self._repositories)

    def identifiers(self) -> set[str]:
        return set(self._families)

    def identifiers_with_servers(self) -> list[str]:
        return [name for name in self._families if any(r.servers for r in self._family(name))]

    def has_relays(self, identifier: str, maintainer: Pubkey) -> bool:
        """Whether a repository that the key maintains names another relay."""
        return any(r.relays and maintainer in r.maintainers for r in self._family(identifier))

    def is_server(self, url: Url) -> bool:
        """Whether it hosts repositories of ours, or is where the operator takes them from."""
        return url == self.bootstrap or bool(self.interest_in(url).hosted_there)

    def serves(self, coordinate: str) -> bool:
        return coordinate in self._repositories and self._repositories[coordinate].is_served

    def maintainers_of_served(self, coordinate: str) -> Collection[Pubkey]:
        return self._repositories[coordinate].maintainers if self.serves(coordinate) else ()

    def choose(self, followed: Collection[Url]) -> set[Url]:
        """If there are too many, half the places go to the relays of the oldest repositories.

        The rest go by numbers, and held announcements, which cost nothing to make, count least.
        What no repository names comes last: index relays, then those asked about discussion.
        """

        def rank(url: Url) -> tuple[int, ...]:
            interest, topics = self.interest_in(url), self.agenda.topics[url]
            if interest.repositories:
                return True, interest.served, url in followed, interest.repositories
            has_discussion = any(layer is not Layer.PROFILES for layer, _ in topics)
            return False, url in self.named, has_discussion, url in followed, len(topics)

        chosen: set[Url] = set()
        hosts: Counter[str] = Counter()
        ranked = sorted(filter(self._may_follow, self.agenda.topics), key=rank, reverse=True)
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
        interest = self.interest_in(url)
        return not interest.of_outsiders or interest.of_outsiders < interest.repositories

    def _family(self, identifier: str) -> Iterator[_Summary]:
        return (self._repositories[one] for one in self._families.get(identifier, ()))

    def _senior_relays(self, ranked: list[Url]) -> list[Url]:
        since: dict[Url, float] = {}
        for repo in self._repositories.values():
            if repo.is_served:
                for url in repo.relays:
                    since[url] = min(repo.since, since.get(url, repo.since))
        return sorted((url for url in ranked if url in since), key=since.__getitem__)

    def _summary(self, info: RepositoryInfo) -> _Summary:
        announcement, domains = info.announcement, self._settings.domains
        return _Summary(
            announcement.event.id,
            info.maintainers,
            relays=tuple(url for url in announcement.relay_urls if not url.is_at(*domains)),
            servers=servers_of(announcement, domains),
            is_served=info.status is RepoStatus.SERVED,
            is_outsiders=is_outsider(info.address.owner, self._settings),
            since=info.since,
        )

    def _replace(self, identifier: str, coordinate: str, info: RepositoryInfo | None) -> bool:
        """Return whether anything has changed."""
        old, new = self._repositories.get(coordinate), self._summary(info) if info else None
        if old == new:
            return False
        if old:
            self._count(self._repositories.pop(coordinate), -1)
        if new:
            self._repositories[coordinate] = new
            self._count(new, +1)
        relays = new.relays if new else ()
        self.agenda.ask(coordinate, relays, [ALL_ANNOUNCEMENTS, (Layer.STATES, identifier)])
        if info and relays and self.serves(coordinate):
            self.agenda.set_relays(coordinate, relays)
            self.agenda.follow_repository(info.announcement, info.maintainers)
            self.has_discussions = True
        else:
            self.agenda.forget(coordinate)
        return True

    def _count(self, repo: _Summary, step: int) -> None:
        for url in repo.relays:
            interest = self._interests.setdefault(url, Interest())
            interest.repositories += step
            interest.served += step if repo.is_served else 0
            interest.hosted_there += step if url in repo.servers else 0
            interest.of_outsiders += step if repo.is_outsiders else 0
            if not interest.repositories:
                del self._interests[url]
