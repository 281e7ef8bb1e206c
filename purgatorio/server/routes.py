"""Decides who answers each request."""

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from purgatorio.actors.system import System
from purgatorio.admin.management import Management
from purgatorio.admin.tokens import Tokens
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.server.gate import TOKEN, Gate
from purgatorio.server.identity import has_nip05, relay_information
from purgatorio.server.members import Members
from purgatorio.server.relay.relay import Relay
from purgatorio.server.smart_http.endpoints import SERVICES, GitService
from purgatorio.urls import below, path_of
from purgatorio.web.builder import Archive
from purgatorio.web.clients import ROUTE, SETTINGS, OpenRequests
from purgatorio.web.monitoring import Monitoring
from purgatorio.web.site import Site

CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "GET, POST, OPTIONS",
    "Access-Control-Allow-Headers": (
        "Authorization, Content-Type, Git-Protocol, Accept, Content-Encoding, X-Requested-With"
    ),
}

NIP05_PATH = "/.well-known/nostr.json"
MEDIA_TYPE = "application/nostr+json"

_NO_LFS = (
    "Git LFS is not offered by this server. Keep large files on another LFS server,"
    " and name it as lfs.url in the repository's .lfsconfig."
)
_NO_DUMB_HTTP = "Git's dumb HTTP protocol is not supported. Use a client that speaks smart HTTP.\n"


class Router:
    def __init__(
        self,
        system: System,
        operator: Pubkey,
        relay: Relay,
        git: GitService,
        site: Site,
        monitoring: Monitoring,
        members: Members,
    ) -> None:
        self._system = system
        self._settings = settings = system.settings
        self._operator = operator
        self._relay = relay
        self._git = git
        self._site = site
        self._gate = Gate(members, Tokens(system.data), site) if settings.private else None
        self._management = Management(system)
        self._sockets = OpenRequests()
        self._pages: dict[str, Handler] = {
            "/": self._root,
            "/healthz": monitoring.healthz,
            "/login": site.login,
            "/metrics": monitoring.metrics,
            "/robots.txt": site.robots,
        }
        self.app = web.Application(middlewares=[self._let_in])
        self.app[SETTINGS] = settings
        # One route, because aiohttp's router decodes a path before splitting it.
        self.app.router.add_route("*", r"/{path:[\s\S]*}", self._route)
        self.app.on_response_prepare.append(_allow_any_origin)
        self.app.on_shutdown.append(lambda _: relay.drain())

    @web.middleware
    async def _let_in(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "OPTIONS":
            return web.Response(status=204)
        # An alias's path counts too, so that the URLs of a former domain keep working.
        route = below(map(path_of, self._settings.domains), request.rel_url.raw_path)
        if route is None:
            return self._site.elsewhere()
        request[ROUTE] = route or "/"
        return await (self._gate.guard(request, handler) if self._gate else handler(request))

    async def _route(self, request: web.Request) -> web.StreamResponse:
        path, is_reading = request[ROUTE], request.method in ("GET", "HEAD")
        if is_reading and path in self._pages:
            return await self._pages[path](request)
        if is_reading and path == NIP05_PATH and has_nip05(self._settings):
            return _json({"names": {"_": self._operator}}, "application/json")
        if path == "/" and self._management.takes(request):
            return await self._management.answer(request)
        parts = path.split("/")
        depth = 4 if path.startswith("/prs/") else 3
        repo = self._hosted_at("/".join(parts[:depth]))
        if repo is None:
            return await self._site.not_found(request)
        # Some clients add `/info/refs` to a URL that ends in a slash, so empty parts are skipped.
        rest = "/".join(filter(None, parts[depth:]))
        if is_reading and not rest.startswith("info/") and not repo.contributor:
            page = await self._site.repository(request, repo, rest)
            if isinstance(page, Archive):
                return await self._git.send_archive(request, repo, page)
            return page
        service = request.query.get("service")
        if is_reading and rest == "info/refs" and service in SERVICES:
            return await self._git.advertise(request, repo, service)
        if request.method == "POST" and rest in SERVICES:
            return await self._git.exchange(request, repo, rest)
        if rest.startswith("info/lfs/"):  # In the form that its client displays.
            return _json({"message": _NO_LFS}, "application/vnd.git-lfs+json", status=404)
        if rest == "info/refs" and service is None:
            return web.Response(status=404, text=_NO_DUMB_HTTP)
        return await self._site.not_found(request)

    async def _root(self, request: web.Request) -> web.StreamResponse:
        if request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket":
            with self._sockets.admitting(request):
                return await self._relay.connect(request)
        if MEDIA_TYPE in ",".join(request.headers.getall("Accept", ())).lower():
            response = _json(relay_information(self._settings, self._operator), MEDIA_TYPE)
        elif self._settings.private and TOKEN not in request:
            response = self._site.private_front()
        else:
            response = await self._site.landing(request)
        response.headers.add("Vary", "Accept")
        return response

    def _hosted_at(self, path: str) -> RepoAddress | None:
        """`x.git` is the repository `x`, or failing that the one whose identifier is `x.git`."""
        readings = filter(None, map(RepoAddress.from_url_path, (path, f"{path}.git")))
        return next(filter(self._is_hosted, readings), None)

    def _is_hosted(self, repo: RepoAddress) -> bool:
        if self._system.policy.denies(repo):
            return False
        if repo.contributor:
            return self._settings.contributor_repos
        return self._system.data.repository(repo).exists()


def _json(value: object, media_type: str, status: int = 200) -> web.Response:
    return web.Response(status=status, body=msgspec.json.encode(value), content_type=media_type)


async def _allow_any_origin(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(CORS)
