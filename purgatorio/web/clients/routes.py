"""What is asked for, when the server may answer under a path."""

from aiohttp import web
from aiohttp.typedefs import Handler

from purgatorio.urls import below, path_of
from purgatorio.web.clients.proxies import SETTINGS

ROUTE = web.RequestKey("route", str)
"""The request's path without the domain's own, still percent-encoded. It starts with a slash."""


@web.middleware
async def under_our_path(request: web.Request, handler: Handler) -> web.StreamResponse:
    """An alias's path counts too, so that the URLs of a former domain keep working."""
    route = below(map(path_of, request.app[SETTINGS].domains), request.rel_url.raw_path)
    if route is None:
        return web.Response(status=404, text="nothing is served at this path\n")
    request[ROUTE] = route or "/"
    return await handler(request)
