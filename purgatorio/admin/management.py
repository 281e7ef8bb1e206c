"""NIP-86: bans over HTTP, for the keys in `admins`."""

import asyncio
import hashlib
import time

import msgspec
from aiohttp import web

from purgatorio.actors.system import System
from purgatorio.admin.bans import ban, unban
from purgatorio.errors import PurgatorioError, Refused, cause_of
from purgatorio.nostr.authentication import LEEWAY_SECONDS, only_value, read_credential
from purgatorio.nostr.bech32 import decode_npub, encode, encode_npub
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.bans import BY_SETTINGS
from purgatorio.settings import KIB
from purgatorio.store.bans import list_bans
from purgatorio.store.inspection import find_event
from purgatorio.text import printable
from purgatorio.urls import HTTP, WEBSOCKET

MEDIA_TYPE = "application/nostr+json+rpc"
MAX_BODY_BYTES = 64 * KIB

# Whether each bans, and the name of what it is given.
_CHANGES = {
    "banpubkey": (True, "npub"),
    "unbanpubkey": (False, "npub"),
    "banevent": (True, "note"),
    "allowevent": (False, "note"),
}
_LISTS = ("listbannedpubkeys", "listbannedevents")


class _Call(msgspec.Struct):
    method: str
    params: list[object] | None = None


class Management:
    def __init__(self, system: System) -> None:
        self._system = system
        self._used: dict[str, int] = {}
        """The signatures of changes, with their dates, for as long as those would pass."""

    def takes(self, request: web.Request) -> bool:
        is_call = request.method == "POST" and request.content_type == MEDIA_TYPE
        return is_call and bool(self._system.settings.admins)

    async def answer(self, request: web.Request) -> web.Response:
        try:
            self._credential(request)  # No stranger's body is read.
            body = await request.clone(client_max_size=MAX_BODY_BYTES + 1).read()
            credential = self._credential(request)  # The body may have taken its time.
            if only_value(credential, "payload").lower() != hashlib.sha256(body).hexdigest():
                raise Refused("invalid: the payload tag is not the SHA-256 of the body")
            call = msgspec.json.decode(body, type=_Call)
            if call.method in _CHANGES:
                self._use_up(credential)
            result = await asyncio.to_thread(self._do, call, encode_npub(credential.pubkey))
        except Refused as refusal:
            headers = {"WWW-Authenticate": "Nostr"}
            return web.json_response({"error": str(refusal)}, status=401, headers=headers)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return web.json_response({"error": f"the call is malformed: {error}"})
        except PurgatorioError as error:
            return web.json_response({"error": cause_of(error)})
        return web.json_response({"result": result})

    def _credential(self, request: web.Request) -> Event:
        settings, header = self._system.settings, request.headers.get("Authorization", "")
        credential = read_credential(header, "POST", time.time(), HTTP + WEBSOCKET)
        if credential.url.route(*settings.domains) != "":
            raise Refused("invalid: the u tag must be this relay's URL")
        if credential.event.pubkey not in map(decode_npub, settings.admins):
            raise Refused("restricted: that key is not an admin here")
        return credential.event

    def _use_up(self, credential: Event) -> None:
        if credential.sig in self._used:
            raise Refused("invalid: that credential has been used; sign a new one")
        oldest = time.time() - LEEWAY_SECONDS - 1
        self._used = {sig: at for sig, at in self._used.items() if at >= oldest}
        self._used[credential.sig] = credential.created_at

    def _do(self, call: _Call, admin: str) -> object:
        if call.method == "supportedmethods":
            return [*_CHANGES, *_LISTS]
        if call.method in _LISTS:
            return self._list(of_keys=call.method == _LISTS[0])
        if call.method not in _CHANGES:
            raise PurgatorioError(f"there is no method {printable(call.method, 60)}")
        params = iter(call.params or ())
        digits, reason = next(params, None), next(params, None) or ""
        if not (isinstance(digits, str) and is_hex32(digits.lower()) and isinstance(reason, str)):
            raise PurgatorioError(f"{call.method} takes 64 hex digits, and optionally a reason")
        bans, prefix = _CHANGES[call.method]
        text, who = encode(prefix, bytes.fromhex(digits)), f"the admin {admin}"
        if bans:
            ban(self._system, text, reason, admin, who)
            return True
        for left in unban(self._system, text, who).bans:
            if left.source == BY_SETTINGS:
                raise PurgatorioError(f"the server's settings still ban it ({left.reason})")
        return True

    def _list(self, of_keys: bool) -> list[dict[str, str]]:
        """A repository is listed as its announcement."""
        found = {}
        with self._system.reading() as database:
            for one in list_bans(database):
                is_repository = RepoAddress.from_coordinate(one.target)
                event = find_event(database, one.target) if is_repository else None
                name = event.id if event else one.target.removeprefix(":")
                if is_hex32(name) and one.target.startswith(":") == of_keys:
                    found[name] = one.reason
        return [{"pubkey" if of_keys else "id": key, "reason": why} for key, why in found.items()]
