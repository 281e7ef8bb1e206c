"""What the operator has banned. One test serves every event and every repository.

A ban names its target as events name each other, by id or coordinate, or in a wider way:

    :<key>                 all by one key
    30617:<key>            all repositories of one key
    30617::<identifier>    all repositories with one identifier
"""

from collections.abc import Iterable
from dataclasses import dataclass

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, Pubkey
from purgatorio.nostr.nip34.address import RepoAddress

BY_COMMAND, BY_SETTINGS = "command", "settings"


@dataclass(frozen=True, slots=True)
class Ban:
    target: str
    reason: str
    at: float
    source: str
    """`BY_COMMAND`, `BY_SETTINGS` or an admin's npub."""


class Bans:
    def __init__(self, targets: Iterable[str] = ()) -> None:
        self.targets = frozenset(targets)

    def __bool__(self) -> bool:
        return bool(self.targets)

    def __contains__(self, subject: Event | RepoAddress) -> bool:
        return bool(self.targets) and not self.targets.isdisjoint(targets_covering(subject))


def key_target(key: Pubkey) -> str:
    return f":{key}"


def repositories_target(owner: Pubkey | None, identifier: str | None) -> str:
    return f"{kinds.ANNOUNCEMENT}:{owner or ''}" + (f":{identifier}" if identifier else "")


def targets_covering(subject: Event | RepoAddress) -> list[str]:
    if isinstance(subject, RepoAddress):
        wider = [] if subject.contributor else _covering(subject.owner, subject.identifier)
        return [key_target(subject.owner), *wider]
    is_announcement = subject.kind == kinds.ANNOUNCEMENT
    wider = _covering(subject.pubkey, subject.value("d")) if is_announcement else []
    return [key_target(subject.pubkey), *subject.names, *wider]


def _covering(owner: Pubkey, identifier: str | None) -> list[str]:
    forms = ((owner, identifier), (owner, None), (None, identifier))
    return [repositories_target(*form) for form in forms]
