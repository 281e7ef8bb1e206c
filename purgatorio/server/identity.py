"""Who the server is: its key, its profile, its NIP-05 name and its NIP-11 document."""

import logging
import os
from importlib.metadata import version

import msgspec

from purgatorio.actors.system import System
from purgatorio.errors import Reason
from purgatorio.git.directory import DataDirectory
from purgatorio.key_files import read_key, write_key
from purgatorio.messages.requests import SubmitEvent
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Pubkey, coordinate_of
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.policy import MAX_INDEXED_TAGS, MAX_SECONDS_AHEAD, Origin
from purgatorio.settings import Settings
from purgatorio.store.lookups import served_at
from purgatorio.urls import path_of, tls_suffix

log = logging.getLogger("purgatorio.server")

_LONG_AGO = 1_000_000
"""What the server signs is dated before this. The key may be a person's, or have come from
another server, and whatever else it has signed must win, here and on any other relay."""

_BYTES_PER_TAG = 128
"""This much holds a state's entry with a name of 70 bytes."""


def operator_key(data: DataDirectory) -> Signer:
    """Read the key, or make one. The caller must be the directory's only writer."""
    if not os.path.lexists(data.operator_key):
        write_key(data.operator_key, Signer())
    return read_key(data.operator_key)


def has_nip05(settings: Settings) -> bool:
    """The name belongs to the host's root, which a server under a path does not have."""
    return not path_of(settings.domain)


def introduce(system: System, operator: Signer) -> None:
    """Sign what is missing, and what the server itself signed under another domain."""
    system.policy.operator = operator.pubkey
    settings = system.settings
    domain = settings.domain or settings.listen
    name = {"nip05": f"_@{domain}"} if has_nip05(settings) else {}
    profile = msgspec.json.encode({"name": domain, **name, "bot": True}).decode()
    relays = (("r", f"ws{tls_suffix(domain)}://{domain}"),)
    for kind, tags, content in ((kinds.METADATA, (), profile), (kinds.RELAY_LIST, relays, "")):
        with system.reading() as database:
            old = served_at(database, coordinate_of(kind, operator.pubkey, ""))
        if old:
            is_ours = old.created_at < _LONG_AGO
            is_outdated = (old.tags, old.content) != (tags, content)
            # Without a domain the server has not moved. It may be a backup that is tried out on
            # another port, and that must stay as it is.
            if not (is_ours and is_outdated and domain != settings.listen):
                continue
        event = operator.sign(kind, tags, content, old.created_at + 1 if old else 1)
        receipt = system.ask(SubmitEvent(event, Origin.CLIENT), None)
        if not receipt.accepted and receipt.reason is not Reason.DELETED:
            log.warning("the server's own kind %d is not served: %s", kind, receipt.message)


def relay_information(settings: Settings, operator: Pubkey) -> dict[str, object]:
    """It has no `software`, which must be the URL of a project's home page."""
    grasps = {
        "GRASP-01": True,
        "GRASP-02": settings.sync,
        "GRASP-03": settings.syncs_inboxes,
        "GRASP-05": settings.archives,
        "GRASP-06": settings.contributor_repos,
        "GRASP-08": settings.private,
    }
    nips = dict.fromkeys([1, 11, 34, 40, 42, 45, 70, 77], True) | {
        5: has_nip05(settings),
        9: not settings.ignore_deletions,
        62: not settings.ignore_deletions,
        86: bool(settings.admins),
        98: bool(settings.admins or settings.private),
    }
    optional = {"contact": settings.contact, "icon": settings.icon}
    event_bytes = min(settings.max_event_bytes, settings.max_message_bytes)
    document: dict[str, object] = {
        "name": settings.name,
        "description": settings.description,
        "version": version("purgatorio"),
        "pubkey": operator,
        "self": operator,
        **{name: value for name, value in optional.items() if value},
        "supported_nips": sorted(number for number, enabled in nips.items() if enabled),
        "supported_grasps": [name for name, enabled in grasps.items() if enabled],
        "repo_acceptance_criteria": _criteria(settings),
        "limitation": {
            "max_message_length": settings.max_message_bytes,
            "max_content_length": event_bytes,
            "max_event_tags": min(event_bytes // _BYTES_PER_TAG, MAX_INDEXED_TAGS),
            "max_subscriptions": settings.max_subscriptions,
            "max_limit": settings.max_results,
            "default_limit": settings.max_results,
            "max_subid_length": settings.max_subscription_id_bytes,
            "created_at_upper_limit": MAX_SECONDS_AHEAD,
            "restricted_writes": True,
            **({"auth_required": True} if settings.private else {}),
        },
    }
    if settings.read_only:
        document["curation"] = "A read-only archive of repositories that the operator selects."
    elif settings.allow_repos:
        document["curation"] = "Only repositories on the operator's allow list are hosted."
    return document


def _criteria(settings: Settings) -> str:
    archived = "Every repository is" if settings.archive_all else "Selected repositories are"
    if settings.read_only:
        return f"{archived} archived. Pushes are refused."
    return (
        ("The author must be a member. " if settings.private else "")
        + f"The announcement must list {settings.domain} in both its clone and relays tags"
        + (", and the repository must be on the allow list." if settings.allow_repos else ".")
        + (f" {archived} archived even without that." if settings.archives else "")
    )
