"""Banning and unbanning, by command, by an admin or through the settings."""

import json
import logging
import sqlite3
import time
from dataclasses import dataclass, replace

import msgspec

from purgatorio.actors.system import System
from purgatorio.admin.purge_notes import forget_purges_but
from purgatorio.admin.targets import (
    BadTarget,
    parse_spelled,
    parse_target,
    resolve_target,
    shown,
    spelled,
)
from purgatorio.errors import PurgatorioError
from purgatorio.messages.requests import Administer
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.nip34.address import RepoAddress, RepoList
from purgatorio.nostr.nip34.bans import (
    BY_SETTINGS,
    Ban,
    key_target,
    repositories_target,
    targets_covering,
)
from purgatorio.store.bans import list_bans, names_anything
from purgatorio.store.changes import SetBans
from purgatorio.store.feed import last_seq, ref_changes_after
from purgatorio.store.inspection import find_event, private_announcements, why_hidden
from purgatorio.store.purging import identifiers_of
from purgatorio.text import count_of, printable

log = logging.getLogger("purgatorio.admin")

MAX_REASON = 1000
PRIVATE = "private, on a public server"


@dataclass(frozen=True, slots=True)
class BanStanding:
    """What keeps a target out of view."""

    target: str
    bans: list[Ban]
    hidden: bool
    """It is an event that is hidden, perhaps only with a repository that it belongs to."""
    was_banned: bool = False
    """Until just now."""


@dataclass(frozen=True, slots=True)
class Banned:
    target: str
    moved: list[str]
    """Each is a repository, a ref and what became of it."""
    is_known: bool


class _SavedBans(msgspec.Struct):
    bans: list[Ban]


def ban(system: System, text: str, reason: str, source: str, who: str) -> Banned:
    """A repeat changes no more than the reason."""
    if len(reason) > MAX_REASON:
        raise PurgatorioError(f"the reason may have {MAX_REASON} characters at most")
    with system.reading() as database:
        target = resolve_target(database, text)
    return ban_target(system, target, reason, source, who)


def ban_target(system: System, target: str, reason: str, source: str, who: str) -> Banned:
    with system.reading() as database:
        earlier = _own_bans(database, {target})
        identifiers, before = identifiers_of(database, target), last_seq(database)
        is_known = bool(earlier) or names_anything(database, target)
    new = earlier[0] if earlier else Ban(target, reason, time.time(), source)
    system.ask(Administer(SetBans((replace(new, reason=reason or new.reason),))), None)
    log.warning("%s banned %s%s", who, shown(target), reason and f": {printable(reason)}")
    with system.reading() as database:
        moved = [
            f"{entry.repo} {update.ref}: {update.old or 'absent'} -> {update.new or 'deleted'}"
            for entry in ref_changes_after(database, before)
            if entry.repo.identifier in identifiers
            for update in entry.updates
        ]
    return Banned(spelled(target), moved, is_known)


def read_saved_bans(content: bytes, name: str) -> tuple[list[Ban], int]:
    """From what `bans --json` prints. Also return how many came from the settings."""
    try:
        saved = msgspec.convert(json.loads(content), _SavedBans).bans
        own = [one for one in saved if one.source != BY_SETTINGS]
        msgspec.json.encode(own)  # Half a surrogate pair is valid JSON, but cannot be stored.
        bans = [replace(one, target=parse_spelled(one.target)) for one in own]
        return bans, len(saved) - len(own)
    except (ValueError, RecursionError, msgspec.ValidationError, BadTarget) as error:
        raise PurgatorioError(f"{name} is not what `bans --json` prints: {error}") from None


def ban_all(system: System, saved: list[Ban], who: str) -> None:
    """Those that are banned here already keep their own reasons and dates."""
    with system.reading() as database:
        standing = {one.target for one in list_bans(database) if one.source != BY_SETTINGS}
    added = {one.target: one for one in saved if one.target not in standing}
    system.ask(Administer(SetBans(tuple(added.values()))), None)
    log.warning("%s loaded %s", who, count_of(len(added), "saved ban"))


def unban(system: System, text: str, who: str) -> BanStanding:
    with system.reading() as database:
        target = resolve_target(database, text)
        lifted = _own_bans(database, {target, parse_target(text)})
    system.ask(Administer(SetBans(lifted=lifted)), None)
    if lifted:
        log.warning("%s unbanned %s", who, shown(target))
        forget_purges_but(system.settings.data, system.policy.bans)
    with system.reading() as database:
        return replace(standing_of(database, target), was_banned=bool(lifted))


def standing_of(database: sqlite3.Connection, target: str) -> BanStanding:
    subject = find_event(database, target) or RepoAddress.from_coordinate(target)
    covering = {target, *(targets_covering(subject) if subject else ())}
    bans = [one for one in bans_in(database) if one[0] in covering]
    hidden = why_hidden(database, target) is not None
    return BanStanding(spelled(target), [one for _, one in bans], hidden)


def bans_in(database: sqlite3.Connection) -> list[tuple[str, Ban]]:
    """Each target, with its ban as people read it."""
    return [(one.target, replace(one, target=spelled(one.target))) for one in list_bans(database)]


def follow_settings(system: System) -> None:
    """Deny lists are bans while they list a target, and so is a private announcement in public."""
    settings = system.settings
    denied = RepoList(settings.deny_repos).entries
    wanted = {repositories_target(*entry): "deny-repos" for entry in denied}
    wanted |= {key_target(decode_npub(one)): "deny-authors" for one in settings.deny_authors}
    with system.reading() as database:
        standing = {one.target: one for one in list_bans(database) if one.source == BY_SETTINGS}
        hidden = (find_event(database, t) for t, one in standing.items() if one.reason == PRIVATE)
        latest = [e for e in hidden if e and e == find_event(database, e.coordinate or "")]
        served = [] if settings.private else private_announcements(database)
    for private in [] if settings.private else [*latest, *(one.event for one in served)]:
        wanted[private.id] = PRIVATE
        log.warning(
            "%s is private, so this public server hides it", shown(private.coordinate or "")
        )
    added = [
        Ban(t, why, time.time(), BY_SETTINGS) for t, why in wanted.items() if t not in standing
    ]
    lifted = [one for target, one in standing.items() if target not in wanted]
    if added or lifted:
        system.ask(Administer(SetBans(tuple(added), tuple(lifted))), None)
    for verb, changed in (("banned", added), ("unbanned", lifted)):
        for one in changed:
            log.warning("the settings %s %s (%s)", verb, shown(one.target), one.reason)


def _own_bans(database: sqlite3.Connection, targets: set[str]) -> tuple[Ban, ...]:
    return tuple(b for b in list_bans(database) if b.target in targets and b.source != BY_SETTINGS)
