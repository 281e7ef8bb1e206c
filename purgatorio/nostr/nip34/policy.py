"""The one admission policy: what events from files, clients and peers must pass."""

from enum import StrEnum

import msgspec

from purgatorio.errors import Refused
from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import MAX_TIME, Event, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress, RepoList
from purgatorio.nostr.nip34.announcement import Announcement, Hosting
from purgatorio.nostr.nip34.bans import Bans, key_target
from purgatorio.nostr.nip34.git_event import GitEvent
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.settings import Settings
from purgatorio.text import size

MAX_SECONDS_AHEAD = 15 * 60
MAX_INDEXED_TAGS = 16_384
"""Each is a row to write, and all other events wait meanwhile."""

_REPOSTS = (6, 16)
PRIVATE = "blocked: this server is public and does not host private repositories"
_DENIED_AUTHOR = "blocked: the author is on this server's deny list"
_NO_MEMBER = "blocked: the author is no longer a member here"
_DENIED_REPOSITORY = "blocked: the repository is on this server's deny list"


class Origin(StrEnum):
    """Where an event came from."""

    CLIENT = "client"
    """Its author, whose push usually follows."""
    PEER = "peer"
    """Another relay."""
    FILE = "file"
    """The operator, who wants every announced repository mirrored."""
    IMPORT = "import"
    """The server that this one replaces. For all but git events, which then need no relation."""
    EMBEDDER = "embedder"
    """A program that has admitted the event itself."""


_THE_OPERATORS = (Origin.FILE, Origin.IMPORT)


class ProfileTerms(msgspec.Struct, frozen=True):
    """The settings' part in judging a profile. The rest depends on what is served."""

    listed: frozenset[Pubkey] = frozenset()
    """Known without having published anything."""
    strangers: int = 0
    """For how many other keys there is room."""
    any_server_list: bool = True
    wall: float = 0.0
    operator: Pubkey | None = None
    """The server's own key, whose events of any kind need no relation."""
    members: frozenset[Pubkey] = frozenset()


class Policy:
    """The rules that need nothing but the event and the settings."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.bans = Bans()
        """For repositories and refs. The store judges events by them."""
        self.operator: Pubkey | None = None
        self.members_so_far: frozenset[Pubkey] = frozenset()
        self.read_lists()

    def read_lists(self) -> None:
        settings = self.settings
        self._denied_authors = frozenset(map(decode_npub, settings.deny_authors))
        self._denied = RepoList(settings.deny_repos)
        self._allowed = RepoList(settings.allow_repos)
        self._archived = RepoList(settings.archive_repos)
        self.members = frozenset(map(decode_npub, settings.members))
        self.members_so_far |= self.members
        self.listed_keys = self.members.union(
            self._allowed.owners, map(decode_npub, settings.admins)
        )

    def is_member(self, key: Pubkey) -> bool:
        """On a private server: whether this key may read and write, through whatever door."""
        return key in self.members and not self._is_locked_out(key)

    def _is_locked_out(self, key: Pubkey) -> bool:
        if not self.members:
            return False
        has_left = key in self.members_so_far and key not in self.members
        return has_left or key in self._denied_authors or key_target(key) in self.bans.targets

    def check_genuine(self, event: Event) -> None:
        if not (0 <= event.created_at <= MAX_TIME and 0 <= event.kind <= 65535):
            raise Refused("invalid: created_at or kind is out of range")
        limit = self.settings.max_event_bytes
        if len(event.to_json()) > limit:
            raise Refused(f"invalid: the event is larger than {size(limit)} (max-event-bytes)")
        if len(event.tags) > MAX_INDEXED_TAGS and len(event.indexed_tags) > MAX_INDEXED_TAGS:
            raise Refused(f"invalid: the event has more than {MAX_INDEXED_TAGS} single-letter tags")
        event.verify()

    def check_welcome(self, event: Event, origin: Origin, authenticated: bool, wall: float) -> None:
        if event.created_at > wall + MAX_SECONDS_AHEAD:
            raise Refused("invalid: created_at is more than 15 minutes in the future")
        if (expiration := event.expiration) is not None and expiration <= wall:
            raise Refused("invalid: the event has expired")
        if event.kind == kinds.AUTH:
            raise Refused("invalid: send authentication events with AUTH")
        if event.is_protected and not (authenticated or origin in _THE_OPERATORS):
            raise Refused("auth-required: only its author may publish a protected event")
        if _reposts_protected(event):
            raise Refused("blocked: a repost must not embed a protected event")
        # Denied authors can still take back what they published before.
        if event.pubkey in self._denied_authors and event.kind not in kinds.ERASERS:
            raise Refused(_DENIED_AUTHOR)
        if self.members and origin not in _THE_OPERATORS:
            self._check_membership(event, is_rebuilding=authenticated and origin is Origin.PEER)
        if event.kind == kinds.ANNOUNCEMENT:
            if origin is Origin.CLIENT and len(list(event.named("clone"))) > 1:
                raise Refused("invalid: put all clone URLs in one clone tag")
            if self.denies(Announcement.parse(event).address):
                raise Refused(_DENIED_REPOSITORY)

    def _check_membership(self, event: Event, is_rebuilding: bool) -> None:
        """A server that is rebuilt knows no former members, and takes what they have left."""
        if self._is_locked_out(event.pubkey):
            raise Refused(_NO_MEMBER)
        if (
            event.kind in kinds.REPOSITORY
            and event.pubkey not in self.members
            and not is_rebuilding
        ):
            raise Refused("blocked: only members may announce repositories and sign states here")

    def profile_terms(self, wall: float) -> ProfileTerms:
        settings = self.settings
        is_open = not (self._allowed or settings.private)
        strangers = settings.max_stranger_profiles if is_open and not settings.read_only else 0
        return ProfileTerms(self.listed_keys, strangers, is_open, wall, self.operator, self.members)

    def objection(self, subject: GitEvent, origin: Origin) -> str | None:
        """Why an event that was admitted under other settings, or rules, may not be released."""
        if subject.event.pubkey in self._denied_authors:
            return _DENIED_AUTHOR
        if origin not in _THE_OPERATORS and self._is_locked_out(subject.event.pubkey):
            return _NO_MEMBER
        if isinstance(subject, Announcement) and self.denies(subject.address):
            return _DENIED_REPOSITORY
        return PRIVATE if isinstance(subject, Announcement) and self.would_expose(subject) else None

    def would_expose(self, announcement: Announcement) -> bool:
        return announcement.is_private and not self.settings.private

    def denies(self, repo: RepoAddress) -> bool:
        return repo in self._denied or repo.owner in self._denied_authors or repo in self.bans

    def hosting(self, announcement: Announcement, origin: Origin) -> Hosting | None:
        """Why this announcement earns a repository here, if it does."""
        if origin in (Origin.FILE, Origin.EMBEDDER):
            return Hosting.MIRRORED
        if self._archives(announcement):
            return Hosting.ARCHIVED
        listed = announcement.lists(*self.settings.domains) and not self.settings.read_only
        allowed = not self._allowed or announcement.address in self._allowed
        return Hosting.LISTED if listed and allowed else None

    def is_misdirected(self, old: Announcement, new: Announcement) -> bool:
        """Whether it is we who have moved: neither lists us, and both list the same other host."""
        if self.settings.read_only or any(one.lists(*self.settings.domains) for one in (old, new)):
            return False
        return not set(old.listed_hosts).isdisjoint(new.listed_hosts)

    def why_not_hosted(self, announcement: Announcement) -> str:
        if self.settings.read_only:
            return "blocked: this read-only archive does not keep that repository"
        if announcement.lists(*self.settings.domains):
            return "blocked: the repository is not on this server's allow list"
        domain = self.settings.domain or "this server"
        return f"blocked: the announcement must list {domain} in both its clone and relays tags"

    def contributor_repos(self, request: PullRequest) -> list[RepoAddress]:
        """Those of its author's here that its clone URLs name."""
        ours = filter(None, (url.route(*self.settings.domains) for url in request.clone_urls))
        homes = request.homes(ours) if self.settings.contributor_repos else []
        return [repo for repo in homes if not self.denies(repo)]

    def _archives(self, announcement: Announcement) -> bool:
        services = self.settings.archive_services
        return (
            self.settings.archive_all
            or announcement.address in self._archived
            or any(url.is_at(service) for url in announcement.clone_urls for service in services)
        )


def _reposts_protected(event: Event) -> bool:
    if event.kind not in _REPOSTS:
        return False
    try:
        # Not parsed as an event: a faulty copy gives the content away just as well.
        tags = msgspec.json.decode(event.content)["tags"]
        return any(isinstance(tag, list) and tag[:1] == ["-"] for tag in tags)
    except (ValueError, TypeError, KeyError, RecursionError):
        return False
