"""Stands in front of every HTTP route. What is not named here needs a credential."""

import base64
import time
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from purgatorio.admin.tokens import Tokens, is_valid
from purgatorio.errors import Refused
from purgatorio.nostr.authentication import read_credential
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.server.private.members import Members
from purgatorio.web.clients import ROUTE, SETTINGS

OPEN_PATHS = frozenset({"/", "/healthz", "/.well-known/nostr.json"})
"""Without a token, nothing at these may depend on what is stored. The relay has its own `Door`."""

TOKEN = web.RequestKey("token", Path)
"""The file of the valid token that came with the request, if one did."""

_ONLY_READS = "A token only reads. To push, use ngit with a member's key.\n"


def members_only(
    members: Members, tokens: Tokens, front: Callable[..., web.Response]
) -> Middleware:
    """`front` makes the page for a browser that is turned away."""

    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        if token := _token(request, tokens):
            request[TOKEN] = token
        if request[ROUTE] in OPEN_PATHS:
            return await handler(request)
        if token and _only_reads(request):
            return await handler(request)
        if token:
            return web.Response(status=403, text=_ONLY_READS)
        key, transport = _signer(request), request.transport
        if key is None or key not in members or transport is None:
            is_browser = "text/html" in request.headers.get("Accept", "")
            return _challenging(front(is_refusal=True) if is_browser else web.Response(), request)
        with members.visiting(key, transport.abort):
            return await handler(request)

    return gate


def is_revoked(request: web.Request) -> bool:
    """Whether the token that let this request in has ended since."""
    return TOKEN in request and not is_valid(request[TOKEN])


def _challenging(response: web.Response, request: web.Request) -> web.Response:
    realm = f'realm="{request.app[SETTINGS].domain}"'
    response.set_status(401)
    response.headers.add("WWW-Authenticate", f'Nostr {realm}, method="GET"')
    response.headers.add("WWW-Authenticate", f"Basic {realm}")
    return response


def _token(request: web.Request, tokens: Tokens) -> Path | None:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        password = base64.b64decode(encoded).decode("latin-1").partition(":")[2]
    except ValueError:
        return None
    file = tokens.file_of(password.strip())  # Pasting it often adds a space or a line's end.
    return file if is_valid(file) else None


def _only_reads(request: web.Request) -> bool:
    if request.method == "POST":
        return request[ROUTE].endswith("/git-upload-pack")
    return request.method in ("GET", "HEAD") and request.query.get("service") != "git-receive-pack"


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
