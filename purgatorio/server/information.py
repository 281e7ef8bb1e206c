"""The relay information document of NIP-11."""

from importlib.metadata import version

from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.policy import MAX_INDEXED_TAGS, MAX_SECONDS_AHEAD
from purgatorio.server.identity import has_nip05
from purgatorio.settings import Settings

MEDIA_TYPE = "application/nostr+json"

_BYTES_PER_TAG = 128
"""This much holds a state's entry with a name of 70 bytes."""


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
