"""Decides who answers each request."""

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from purgatorio.actors.system import System
from purgatorio.admin.management import Management
from purgatorio.admin.tokens import Tokens
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.server.identity import (
    MEDIA_TYPE,
    NIP05_PATH,
    has_nip05,
    nip05_names,
    relay_information,
)
from purgatorio.server.private.gate import TOKEN, members_only
from purgatorio.server.private.members import Members
from purgatorio.server.relay.relay import Relay
from purgatorio.server.smart_http.endpoints import SERVICES, GitService, no_dumb_http, no_lfs
from purgatorio.urls import below, path_of
from purgatorio.web import Site
from purgatorio.web.builder import Archive
from purgatorio.web.clients import ROUTE, SETTINGS, Gate
from purgatorio.web.monitoring import Monitoring

CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "GET, POST, OPTIONS",
    "Access-Control-Allow-Headers": (
        "Authorization, Content-Type, Git-Protocol, Accept, Content-Encoding, X-Requested-With"
    ),
}

_READING = ("GET", "HEAD")


def make_app(
    system: System,
    operator: Pubkey,
    relay: Relay,
    git: GitService,
    site: Site,
    monitoring: Monitoring,
    members: Members,
) -> web.Application:
    app = web.Application(middlewares=[_preflight, _under_our_path(site)])
    if system.settings.private:
        tokens = Tokens(system.data)
        app.middlewares.append(members_only(members, tokens, site.private_front))
    app[SETTINGS] = system.settings
    # One route, because aiohttp's router decodes a path before splitting it.
    router = _Router(system, operator, relay, git, site, monitoring)
    app.router.add_route("*", r"/{path:[\s\S]*}", router.route)
    app.on_response_prepare.append(_allow_any_origin)
    return app


class _Router:
    def __init__(
        self,
        system: System,
        operator: Pubkey,
        relay: Relay,
        git: GitService,
        site: Site,
        monitoring: Monitoring,
    ) -> None:
        self._settings = system.settings
        self._relay = relay
        self._git = git
        self._site = site
        self._data = system.data
        self._policy = system.policy
        self._operator = operator
        self._management = Management(system)
        self._sockets = Gate()
        self._pages: dict[str, Handler] = {
            "/": self._root,
            "/healthz": monitoring.healthz,
            "/login": site.login,
            "/metrics": monitoring.metrics,
            "/robots.txt": site.robots,
        }

    async def route(self, request: web.Request) -> web.StreamResponse:
        path = request[ROUTE]
        if request.method in _READING and path in self._pages:
            return await self._pages[path](request)
        if request.method in _READING and path == NIP05_PATH and has_nip05(self._settings):
            return nip05_names(self._operator)
        if path == "/" and self._management.takes(request):
            return await self._management.answer(request)
        parts = path.split("/")
        depth = 4 if path.startswith("/prs/") else 3
        # Some clients add `/info/refs` to a URL that ends in a slash.
        repo, rest = self._hosted_at("/".join(parts[:depth])), "/".join(filter(None, parts[depth:]))
        if repo is None:
            return await self._site.not_found(request)
        if request.method in _READING and not rest.startswith("info/") and not repo.contributor:
            answer = await self._site.repository(request, repo, rest)
            if not isinstance(answer, Archive):
                return answer
            with self._git.admitting(request, repo):
                return await self._git.send_archive(request, repo, answer)
        service = request.query.get("service")
        if request.method in _READING and rest == "info/refs" and service in SERVICES:
            with self._git.admitting(request, repo):
                return await self._git.advertise(request, repo, service)
        if request.method == "POST" and rest in SERVICES:
            with self._git.admitting(request, repo):
                return await self._git.exchange(request, repo, rest)
        if rest.startswith("info/lfs/"):
            return no_lfs()
        if rest == "info/refs" and service is None:
            return no_dumb_http()
        return await self._site.not_found(request)

    async def _root(self, request: web.Request) -> web.StreamResponse:
        if request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket":
            with self._sockets.admitting(request):
                return await self._relay.connect(request)
        response: web.StreamResponse
        if MEDIA_TYPE in ",".join(request.headers.getall("Accept", ())).lower():
            information = msgspec.json.encode(relay_information(self._settings, self._operator))
            response = web.Response(body=information, content_type=MEDIA_TYPE)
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
        if self._policy.denies(repo):
            return False
        if repo.contributor:
            return self._settings.contributor_repos
        return self._data.repository(repo).exists()


def _under_our_path(site: Site) -> Middleware:
    """An alias's path counts too, so that the URLs of a former domain keep working."""

    @web.middleware
    async def find_route(request: web.Request, handler: Handler) -> web.StreamResponse:
        route = below(map(path_of, request.app[SETTINGS].domains), request.rel_url.raw_path)
        if route is None:
            return site.elsewhere()
        request[ROUTE] = route or "/"
        return await handler(request)

    return find_route


@web.middleware
async def _preflight(request: web.Request, handler: Handler) -> web.StreamResponse:
    return web.Response(status=204) if request.method == "OPTIONS" else await handler(request)


async def _allow_any_origin(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(CORS)
