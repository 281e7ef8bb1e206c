"""What a private server shows instead of its list of repositories."""

from aiohttp import web
from aiohttp.typedefs import Handler

from purgatorio.settings import Settings
from purgatorio.web.render import Renderer


def private_front(settings: Settings) -> Handler:
    """Made from the settings alone, so it cannot tell of anything that is stored."""
    renderer = Renderer(settings)

    async def front(_: web.Request) -> web.Response:
        return renderer.page("private.html")

    return front
