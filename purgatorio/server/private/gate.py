"""Stands in front of every HTTP route. What is not named here needs a member's credential."""

import time

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from purgatorio.errors import Refused
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.http_auth import read_credential
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.server.private.members import Members
from purgatorio.web.clients.networks import is_local
from purgatorio.web.clients.proxies import SETTINGS, client_address
from purgatorio.web.clients.routes import ROUTE

OPEN_PATHS = frozenset({"/", "/healthz", "/.well-known/nostr.json"})
"""Nothing at these may depend on what is stored. The relay, at `/`, has a `Door` of its own."""

_FROM_PROXIES = ("X-Forwarded-For", "Forwarded", "X-Real-IP")


def members_only(members: Members) -> Middleware:
    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        path = request[ROUTE]
        if path in OPEN_PATHS:
            return await handler(request)
        if path == "/metrics":
            is_direct = not any(name in request.headers for name in _FROM_PROXIES)
            is_ours = is_direct and is_local(client_address(request))
            return await handler(request) if is_ours else web.Response(status=404)
        key, transport = _signer(request), request.transport
        if key is None or key not in members or transport is None:
            challenge = f'Nostr realm="{request.app[SETTINGS].domain}", method="GET"'
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        with members.visiting(key, transport.abort):
            return await handler(request)

    return gate


def _signer(request: web.Request) -> Pubkey | None:
    """Who has signed for the repository that the path starts with, whether or not it exists."""
    try:
        # Git sends one header with all the requests of a transfer, so it says GET on a POST too.
        credential = read_credential(request.headers.get("Authorization", ""), "GET", time.time())
    except Refused:
        return None
    start = "/".join(request[ROUTE].split("/")[:3])
    asked = {RepoAddress.from_url_path(path) for path in (start, f"{start}.git")} - {None}
    signed_for = credential.url.route(*request.app[SETTINGS].domains) or ""
    return credential.event.pubkey if RepoAddress.from_url_path(signed_for) in asked else None
