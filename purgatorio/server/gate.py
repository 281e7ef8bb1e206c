"""Keeps outsiders out of a private server: a `Gate` before HTTP, and a `Door` before the relay."""

import asyncio
import base64
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from purgatorio.admin.tokens import Tokens, is_valid
from purgatorio.errors import Refused
from purgatorio.nostr.authentication import read_credential
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.server.members import Members
from purgatorio.web.clients import ROUTE, SETTINGS
from purgatorio.web.site import Site

OPEN_PATHS = frozenset({"/", "/healthz", "/.well-known/nostr.json"})
"""Without a token, nothing at these may depend on what is stored."""

TOKEN = web.RequestKey("token", Path)
"""The file of the valid token that came with the request, if one did."""

_ONLY_READS = "A token only reads. To push, use ngit with a member's key.\n"

PATIENCE_SECONDS = 30.0
MAX_FAILURES = 3

AUTH_REQUIRED = "auth-required: this relay is private; authenticate as a member"
_NO_MEMBER = "restricted: that key is not a member here; the operator must add it"


class Gate:
    """Every request but those for `OPEN_PATHS` needs a token or a member's signature."""

    def __init__(self, members: Members, tokens: Tokens, site: Site) -> None:
        self._members = members
        self._tokens = tokens
        self._site = site

    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if token := _token(request, self._tokens):
            request[TOKEN] = token
        if request[ROUTE] in OPEN_PATHS or (token and _only_reads(request)):
            return await handler(request)
        if token:
            return web.Response(status=403, text=_ONLY_READS)
        key, transport = _signer(request), request.transport
        if key is None or key not in self._members or transport is None:
            return self._challenge(request)
        with self._members.visiting(key, transport.abort):
            return await handler(request)

    def _challenge(self, request: web.Request) -> web.Response:
        is_browser = "text/html" in request.headers.get("Accept", "")
        response = self._site.private_front(is_refusal=True) if is_browser else web.Response()
        realm = f'realm="{request.app[SETTINGS].domain}"'
        response.set_status(401)
        response.headers.add("WWW-Authenticate", f'Nostr {realm}, method="GET"')
        response.headers.add("WWW-Authenticate", f"Basic {realm}")
        return response


def is_revoked(request: web.Request) -> bool:
    """Whether the token that let this request in has ended since."""
    return TOKEN in request and not is_valid(request[TOKEN])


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


class Door:
    """Stands in front of one WebSocket, until a member has authenticated on it."""

    def __init__(
        self, members: Members, hang_up: Callable[[str], None], patience: float = PATIENCE_SECONDS
    ) -> None:
        """`hang_up` ends the connection, and is given the reason."""
        self._members = members
        self._hang_up = hang_up
        self._member: Pubkey | None = None
        self._failures = 0
        self._is_shut = False
        self._visit = ExitStack()
        self._timer = asyncio.get_running_loop().call_later(
            patience, self._shut, "auth-required: no member authenticated in time"
        )

    @property
    def is_open(self) -> bool:
        return self._member is not None and not self._is_shut

    def knock(self, prove: Callable[[], Pubkey]) -> None:
        """Open if `prove` returns a member's key. Raises `Refused` otherwise."""
        if self._is_shut:  # Frames that were read before the hang-up still arrive.
            raise Refused(AUTH_REQUIRED)
        try:
            key = prove()
        except Refused as refusal:
            self._failures += 1
            if self._failures == MAX_FAILURES:
                self._shut("auth-required: too many failed attempts")
            raise Refused(f"auth-required: {str(refusal).partition(': ')[2]}") from None
        if key not in self._members:
            self._shut(_NO_MEMBER)
            raise Refused(_NO_MEMBER)
        self._member = key
        self._timer.cancel()
        self._visit.enter_context(self._members.visiting(key, partial(self._shut, _NO_MEMBER)))

    def close(self) -> None:
        self._timer.cancel()
        self._visit.close()

    def _shut(self, reason: str) -> None:
        self._is_shut = True
        # Not at once, so that the refusal which caused this is sent first.
        asyncio.get_running_loop().call_soon(self._hang_up, reason)
