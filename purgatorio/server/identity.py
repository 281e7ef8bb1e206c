"""Who the server is on Nostr: the profile and relay list of its own key, and its NIP-05 name."""

import logging

import msgspec
from aiohttp import web

from purgatorio.actors.system import System
from purgatorio.errors import Reason
from purgatorio.messages.requests import SubmitEvent
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Pubkey, coordinate_of
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.settings import Settings
from purgatorio.store.lookups import served_at
from purgatorio.urls import path_of, tls_suffix

log = logging.getLogger("purgatorio.server")

NIP05_PATH = "/.well-known/nostr.json"

_LONG_AGO = 1_000_000
"""What the server signs is dated before this. The key may be a person's, or have come from
another server, and whatever else it has signed must win, here and on any other relay."""


def has_nip05(settings: Settings) -> bool:
    """The name belongs to the host's root, which a server under a path does not have."""
    return not path_of(settings.domain)


def nip05_names(operator: Pubkey) -> web.Response:
    body = msgspec.json.encode({"names": {"_": operator}})
    return web.Response(body=body, content_type="application/json")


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
        is_outdated = (
            old and old.created_at < _LONG_AGO and (old.tags, old.content) != (tags, content)
        )
        # A mere address is no move: a backup that is tried out on another port must stay as it is.
        if old and not (is_outdated and domain != settings.listen):
            continue
        event = operator.sign(kind, tags, content, old.created_at + 1 if old else 1)
        receipt = system.ask(SubmitEvent(event, Origin.CLIENT), None)
        if not receipt.accepted and receipt.reason is not Reason.DELETED:
            log.warning("the server's own kind %d is not served: %s", kind, receipt.message)
