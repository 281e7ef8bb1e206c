"""Every setting, with its default and its meaning. Flags and docs are made from this class."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple, TypeVar

from purgatorio.errors import PurgatorioError
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.nip34.address import parse_entry
from purgatorio.setting_types import (
    Days,
    Folder,
    Number,
    Seconds,
    SettingType,
    Size,
    Switch,
    Text,
    Texts,
)
from purgatorio.urls import WEBSOCKET, format_authority, normal_domain, parse_authority, parse_url

T = TypeVar("T")

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
DAY = 86400

GENERAL, FETCHING, STORAGE = "General", "Fetching", "Storage"
SERVER, POLICY, RELAY, SYNC = "Server", "Policy", "Relay limits", "Sync"

LIVE = (
    *("allow_repos", "deny_repos", "deny_authors", "members", "admins", "aliases"),
    *("max_repo_bytes", "max_owner_bytes", "max_pack_bytes", "min_free_bytes"),
    *("events_per_minute", "queries_per_minute", "messages_per_minute"),
    *("max_concurrent", "max_per_minute", "domain_limits"),
    *("webhooks", "webhook_secret_file", "name", "description", "contact", "icon", "log_level"),
)
"""A reload changes these in place, so whoever uses one reads it each time, and keeps no copy."""


class SettingsError(PurgatorioError):
    """One or more settings are wrong. The text names each."""


class About(NamedTuple):
    group: str
    type: SettingType
    default: object
    meaning: str


def _setting(group: str, type: SettingType, default: T, meaning: str) -> T:
    return field(default=default, metadata={"about": About(group, type, default, meaning)})


def _listen_address(text: str) -> None:
    if parse_authority(text)[1] is None:
        raise ValueError("expected HOST:PORT")


def _domain_limit(text: str) -> tuple[str, int, int]:
    found = re.fullmatch(r"([^=]+)=([1-9][0-9]*)/([1-9][0-9]*)", text)
    if not found:
        raise ValueError("expected HOST=CONCURRENT/PER_MINUTE, such as git.example=2/30")
    return parse_authority(found[1])[0], int(found[2]), int(found[3])


def _relay_url(text: str) -> None:
    if parse_url(text, WEBSOCKET) is None:
        raise ValueError("expected a ws:// or wss:// URL")


def _webhook_url(text: str) -> None:
    """Unlike a clone URL, it may have a password and a query."""
    if parse_url(re.sub(r"(?<=://)[^/?#]*@|\?[^#\s]*$", "", text)) is None:
        raise ValueError("expected an http:// or https:// URL")


def _picture_url(text: str) -> None:
    if parse_url(re.sub(r"[?#]\S*$", "", text)) is None:
        raise ValueError("expected an http:// or https:// URL")


def _existing_file(text: str) -> None:
    if not Path(text).is_file():
        raise ValueError("no such file")


def _one_of(*choices: str) -> Callable[[str], None]:
    def check(text: str) -> None:
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")

    return check


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Checked once, when made. Raises `SettingsError` naming everything that is wrong."""

    data: Path = _setting(GENERAL, Folder(), Path("data"), "The data directory.")  # noqa: RUF009
    log_format: str = _setting(
        GENERAL, Text(_one_of("text", "json")), "text", "How logs are written: text or json."
    )
    log_level: str = _setting(
        GENERAL,
        Text(_one_of("debug", "info", "warning", "error")),
        "info",
        "The least level logged: debug, info, warning or error.",
    )

    allow_private_hosts: bool = _setting(
        FETCHING, Switch(), False, "Let URLs in events reach loopback and private networks."
    )
    max_concurrent: int = _setting(FETCHING, Number(), 5, "Fetches in flight per domain.")
    max_per_minute: int = _setting(
        FETCHING, Number(), 60, "Fetches started per domain in any 60 seconds."
    )
    domain_limits: tuple[str, ...] = _setting(
        FETCHING,
        Texts(_domain_limit),
        (),
        "Limits for single domains, as HOST=CONCURRENT/PER_MINUTE.",
    )
    fetch_workers: int = _setting(
        FETCHING, Number(least=2), 16, "Fetches in flight over all domains."
    )
    max_throttles: int = _setting(
        FETCHING, Number(), 256, "Domains that have a running actor at one time."
    )
    fetch_idle_seconds: float = _setting(
        FETCHING, Seconds(), 30.0, "Give up a fetch that is silent this long."
    )
    fetch_min_rate: int = _setting(
        FETCHING,
        Number(least=0),
        KIB,
        "Give up a fetch slower than this, in bytes a second over two minutes.",
    )
    ca_file: str | None = _setting(
        FETCHING, Text(_existing_file), None, "Trust these certificate authorities (PEM) instead."
    )
    use_proxy: bool | None = _setting(
        FETCHING,
        Switch(),
        None,
        "Obey http_proxy and the like, as git does; on by default in mirror.",
    )

    hold_seconds: float = _setting(
        STORAGE, Seconds(), 1800.0, "How long an event waits for its git data."
    )
    max_event_bytes: int = _setting(
        STORAGE, Size(), 2 * MIB, "Size of one event; enough for a state with 5,000 annotated tags."
    )
    max_held_events: int = _setting(
        STORAGE, Number(), 100_000, "Held events, and likewise placeholders."
    )
    max_held_bytes: int = _setting(STORAGE, Size(), 256 * MIB, "Size of all held events.")
    max_held_per_author: int = _setting(STORAGE, Number(), 10_000, "Held events by one author.")
    max_pack_bytes: int = _setting(STORAGE, Size(), 2 * GIB, "Size of one push or fetch.")
    max_placeholder_pack_bytes: int = _setting(
        STORAGE, Size(), 256 * MIB, "Size of a push for a pull request that is not yet published."
    )
    max_object_bytes: int = _setting(
        STORAGE,
        Size(least=4 * MIB),
        128 * MIB,
        "Unpacked size of a commit, a tree, or a file sent as a delta.",
    )
    max_delta_depth: int = _setting(
        STORAGE, Number(least=50), 4095, "Length of a chain of deltas in a pack."
    )
    allow_malformed_trees: bool = _setting(
        STORAGE,
        Switch(),
        False,
        "Admit history whose trees have repeated, unsorted or null entries.",
    )
    max_repo_bytes: int = _setting(STORAGE, Size(least=0), 0, "Quota per repository; 0 for none.")
    max_owner_bytes: int = _setting(STORAGE, Size(least=0), 0, "Quota per owner; 0 for none.")
    min_free_bytes: int = _setting(
        STORAGE, Size(least=0), 128 * MIB, "Refuse new data below this free space."
    )
    max_packs: int = _setting(
        STORAGE, Number(least=3), 16, "Repack a repository that has this many packs."
    )
    feed_days: float | None = _setting(
        STORAGE, Days(), None, "Days for which the change feed keeps its entries (30). Remembered."
    )
    keep_days: float | None = _setting(
        STORAGE,
        Days(least=0),
        None,
        "Days to keep former states (30), and withdrawn repositories and damaged packs (90);"
        " 0 for ever. Remembered.",
    )

    listen: str = _setting(SERVER, Text(_listen_address), "127.0.0.1:7334", "HOST:PORT to bind.")
    domain: str | None = _setting(
        SERVER,
        Text(normal_domain),
        None,
        "HOST[:PORT][/PATH] that announcements must list; by default the listening address.",
    )
    aliases: tuple[str, ...] = _setting(
        SERVER,
        Texts(normal_domain),
        (),
        "Other HOST[:PORT][/PATH] that count as the domain, such as a former one.",
    )
    name: str = _setting(SERVER, Text(), "Purgatorio", "The server's name, for pages and clients.")
    description: str = _setting(
        SERVER, Text(), "Git hosting over Nostr.", "A line about the server."
    )
    contact: str | None = _setting(
        SERVER, Text(), None, "How to reach the operator, such as a mailto: URL."
    )
    icon: str | None = _setting(
        SERVER, Text(_picture_url), None, "The URL of a picture that clients show for the server."
    )
    sync_delay: float = _setting(
        SERVER,
        Seconds(least=0),
        180.0,
        "Seconds to wait for a client's push before fetching elsewhere.",
    )
    contributor_repos: bool = _setting(
        SERVER, Switch(), False, "Accept pull requests pushed under /prs/."
    )
    trusted_proxies: tuple[str, ...] = _setting(
        SERVER, Texts(ip_network), (), "Addresses or networks whose X-Forwarded-* headers count."
    )
    max_git_processes: int = _setting(SERVER, Number(), 32, "Clones and pushes served at one time.")
    client_idle_seconds: float = _setting(
        SERVER,
        Seconds(),
        60.0,
        "Drop a client that stalls a transfer, or stops reading, for this long.",
    )
    webhooks: tuple[str, ...] = _setting(
        SERVER, Texts(_webhook_url), (), "URLs that get each entry of the change feed as a POST."
    )
    webhook_secret_file: str | None = _setting(
        SERVER, Text(_existing_file), None, "Sign those posts with the secret in this file."
    )

    private: bool | None = _setting(
        POLICY,
        Switch(),
        None,
        "Let only members read and write. The data directory remembers this.",
    )
    members: tuple[str, ...] = _setting(
        POLICY, Texts(decode_npub), (), "The npubs that may use a private server."
    )
    admins: tuple[str, ...] = _setting(
        POLICY, Texts(decode_npub), (), "The npubs that may ban and unban over NIP-86."
    )
    allow_repos: tuple[str, ...] = _setting(
        POLICY, Texts(parse_entry), (), "Host only these: NPUB, NPUB/IDENTIFIER or IDENTIFIER."
    )
    deny_repos: tuple[str, ...] = _setting(
        POLICY, Texts(parse_entry), (), "Never host these; beats every allowance."
    )
    deny_authors: tuple[str, ...] = _setting(
        POLICY, Texts(decode_npub), (), "Refuse events by these npubs, except kinds 5 and 62."
    )
    max_stranger_profiles: int = _setting(
        POLICY,
        Number(least=0),
        10_000,
        "Keys with no part in a repository whose profiles are kept for 30 days.",
    )
    ignore_deletions: bool | None = _setting(
        POLICY,
        Switch(),
        None,
        "Serve deletion requests without obeying them. The directory remembers this.",
    )
    archive_all: bool = _setting(
        POLICY, Switch(), False, "Archive every repository that peers announce."
    )
    archive_repos: tuple[str, ...] = _setting(
        POLICY, Texts(parse_entry), (), "Archive these: NPUB, NPUB/IDENTIFIER or IDENTIFIER."
    )
    archive_services: tuple[str, ...] = _setting(
        POLICY, Texts(parse_authority), (), "Archive what has a clone URL on these HOST[:PORT]."
    )
    archive_read_only: bool | None = _setting(
        POLICY,
        Switch(),
        None,
        "Refuse pushes and all that is not archived; on by default in an archive.",
    )

    max_message_bytes: int = _setting(
        RELAY,
        Size(),
        10 * MIB,
        "Size of one WebSocket message; a larger one closes the connection.",
    )
    max_subscriptions: int = _setting(RELAY, Number(), 500, "Subscriptions per connection.")
    max_filters: int = _setting(RELAY, Number(), 20, "Filters per request.")
    max_results: int = _setting(
        RELAY, Number(), 10_000, "Stored events per filter, default and maximum."
    )
    max_request_results: int = _setting(
        RELAY, Number(), 10_000, "Stored events per request; max-results applies if it is larger."
    )
    max_subscription_id_bytes: int = _setting(RELAY, Size(), 250, "Length of a subscription id.")
    events_per_minute: int = _setting(
        RELAY, Number(), 300, "Events per connection, twice that per author, ten times per address."
    )
    queries_per_minute: int = _setting(RELAY, Number(), 1200, "Queries per connection.")
    messages_per_minute: int = _setting(RELAY, Number(), 6000, "All messages per connection.")
    max_negentropy_exchanges: int = _setting(
        RELAY, Number(), 10, "Open reconciliations per connection."
    )
    max_negentropy_items: int = _setting(RELAY, Number(), 500_000, "Their items, per connection.")
    max_connections: int = _setting(
        RELAY, Number(), 10_000, "WebSockets, and separately git requests."
    )
    max_connections_per_address: int = _setting(RELAY, Number(), 100, "The same, from one address.")

    sync: bool = _setting(
        SYNC, Switch(), True, "Pull events from the relays that repositories name."
    )
    bootstrap_relay: str | None = _setting(
        SYNC, Text(_relay_url), None, "A relay to look for repositories on from the start."
    )
    inbox_sync: bool = _setting(
        SYNC,
        Switch(),
        True,
        "Also pull profiles, and replies from authors' inboxes. Never if private.",
    )
    index_relays: tuple[str, ...] = _setting(
        SYNC, Texts(_relay_url), (), "Relays to ask for authors' profiles and relay lists."
    )
    max_peers: int = _setting(SYNC, Number(), 500, "Relays followed at one time.")
    max_branch_events: int = _setting(
        SYNC,
        Number(),
        500,
        "Events asked about in one chain of replies that name only their parents.",
    )

    def __post_init__(self) -> None:
        problems = [*self._wrong_values(), *self._conflicts()]
        if problems:
            raise SettingsError("\n".join(problems))
        hosts = tuple(format_authority(*parse_authority(one)) for one in self.archive_services)
        object.__setattr__(self, "archive_services", hosts)
        object.__setattr__(self, "aliases", tuple(map(normal_domain, self.aliases)))
        object.__setattr__(self, "data", Path(self.data))
        if self.domain is not None:
            object.__setattr__(self, "domain", normal_domain(self.domain))

    def _adopt(self, new: "Settings") -> None:
        """A reload, for the engine alone to call. All who share this object see it at once."""
        for name in LIVE:
            object.__setattr__(self, name, getattr(new, name))

    @property
    def domains(self) -> tuple[str, ...]:
        """All that count as ours."""
        return (self.domain, *self.aliases) if self.domain else self.aliases

    @property
    def archives(self) -> bool:
        return self.archive_all or bool(self.archive_repos or self.archive_services)

    @property
    def syncs_inboxes(self) -> bool:
        """The questions alone would tell outsiders who writes on a private server, and what."""
        return self.sync and self.inbox_sync and not self.private

    @property
    def read_only(self) -> bool:
        return self.archives if self.archive_read_only is None else self.archive_read_only

    @property
    def history_days(self) -> float:
        return 30 if self.keep_days is None else self.keep_days or math.inf

    @property
    def withdrawn_days(self) -> float:
        return 90 if self.keep_days is None else self.keep_days or math.inf

    def limits_for(self, domain: str) -> tuple[int, int]:
        """How many fetches `domain` may have in flight, and started per minute."""
        for host, concurrent, per_minute in map(_domain_limit, self.domain_limits):
            if host == domain:
                return concurrent, per_minute
        return self.max_concurrent, self.max_per_minute

    def _wrong_values(self) -> Iterator[str]:
        for name, about in SETTINGS.items():
            value = getattr(self, name)
            if value is not None or about.default is not None:
                for problem in about.type.problems(value):
                    yield f"{name.replace('_', '-')}: {problem}"

    def _conflicts(self) -> Iterator[str]:
        if self.archive_services and (self.archive_all or self.archive_repos):
            yield "archive-services: cannot be combined with archive-all or archive-repos"
        if self.members and not self.private:
            yield "members: needs private"
        if self.private and self.contributor_repos:
            yield "contributor-repos: cannot be combined with private"
        if self.read_only and not self.archives:
            yield "archive-read-only: needs archive-all, archive-repos or archive-services"
        if self.read_only and self.allow_repos:
            yield "allow-repos: has no effect in a read-only archive; pass --no-archive-read-only"


SETTINGS: dict[str, About] = {one.name: one.metadata["about"] for one in fields(Settings)}
