"""Turns a template into a response that can load nothing and run nothing."""

import base64
import hashlib
from datetime import UTC, datetime
from importlib.metadata import version
from importlib.resources import files

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import encode_npub
from purgatorio.ops.explain import words
from purgatorio.settings import Settings
from purgatorio.text import printable

_LONGEST_VALUE = 4096


class Renderer:
    def __init__(self, settings: Settings) -> None:
        assets = files("purgatorio.web") / "templates"
        style, logo = ((assets / name).read_text("utf-8") for name in ("style.css", "logo.svg"))
        digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
        self._headers = {
            "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{digest}';"
            " img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-cache",
        }
        environment = Environment(
            loader=PackageLoader("purgatorio.web"),
            autoescape=True,
            auto_reload=False,
            finalize=_spelled_out,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters.update(clip=clip, day=_day, noun=kinds.noun, npub=encode_npub)
        environment.globals.update(
            settings=settings,
            words=words,
            style=Markup(style),
            logo=f"data:image/svg+xml;base64,{base64.b64encode(logo.encode()).decode()}",
            version=version("purgatorio"),
        )
        # Compiled now, so that no request reads the disk.
        self._templates = {
            name: environment.get_template(name) for name in environment.list_templates(["html"])
        }

    def page(self, template: str, status: int = 200, **values: object) -> web.Response:
        text = self._templates[template].render(values)
        return web.Response(
            text=text, status=status, content_type="text/html", headers=self._headers
        )


def _spelled_out(value: object) -> object:
    """Escaping stops markup, but not control characters or those that reverse a line."""
    return printable(value, _LONGEST_VALUE) if type(value) is str else value


def clip(text: str, limit: int) -> str:
    return printable(" ".join(text.split(maxsplit=limit)), limit)


def _day(unix_time: int) -> str:
    moment = datetime.fromtimestamp(unix_time, UTC)
    return f"{moment.day} {moment:%b %Y}"
