"""Turns a template into a response that can run only our script, and load only our images."""

import base64
import hashlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from importlib.resources import files

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from msgspec import Struct

from purgatorio.admin import held
from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import encode_npub
from purgatorio.settings import Settings
from purgatorio.text import count_of, printable, size, spelled_out
from purgatorio.web.links import Links, NotFound

CAUTIOUS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

_LONGEST_VALUE = 4096
_END_OF_9999 = 253_402_300_799
_FOREIGN_WORD = re.compile(r"[^\x00-\x7f]([0-9A-Za-z_.-]*[^\x00-\x7f])*")
_ISOLATE, _END_ISOLATE = "\u2068", "\u2069"


class Answer(Struct, frozen=True):
    """A response that can travel between processes."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    def response(self) -> web.Response:
        return web.Response(status=self.status, headers=self.headers, body=self.body)


class Renderer:
    def __init__(self, settings: Settings) -> None:
        style = _asset("style.css") + _asset("repository.css")
        script, logo = _asset("script.js"), _asset("logo.svg")
        self.settings, self.link = settings, Links.of(settings)
        self._headers = CAUTIOUS | {
            "Content-Type": "text/html; charset=utf-8",
            "Content-Security-Policy": f"default-src 'none'; style-src {_hash(style)};"
            f" script-src {_hash(script)}; img-src 'self' data:; base-uri 'none';"
            " form-action 'self'; frame-ancestors 'none'",
        }
        self._environment = Environment(
            loader=PackageLoader("purgatorio.web"),
            autoescape=True,
            auto_reload=False,
            finalize=_finalized,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._environment.filters.update(
            arguments=_arguments,
            clip=clip,
            count_of=count_of,
            day=_day,
            isolated=_isolated,
            moment=_moment,
            noun=kinds.noun,
            npub=encode_npub,
            size=size,
        )
        self._environment.globals.update(
            settings=settings,
            link=self.link,
            words=held,
            style=Markup(style),
            script=Markup(script),
            logo=f"data:image/svg+xml;base64,{base64.b64encode(logo.encode()).decode()}",
            version=version("purgatorio"),
        )
        # The server's own are compiled now, so that its event loop never reads the disk.
        for name in self._environment.list_templates(["html"]):
            if "/" not in name:
                self._environment.get_template(name)

    def answer(self, template: str, status: int = 200, **values: object) -> Answer:
        text = self._environment.get_template(template).render(values)
        return Answer(status, self._headers, text.encode())

    def page(self, template: str, status: int = 200, **values: object) -> web.Response:
        return self.answer(template, status, **values).response()

    def notice(self, status: int, heading: str, text: str) -> Answer:
        return self.answer("notice.html", status, heading=heading, text=text)

    def not_found(self, error: NotFound, search: str, is_repository: bool = False) -> Answer:
        return self.answer(
            "missing.html", 404, error=error, search=search, is_repository=is_repository
        )

    def busy(self) -> Answer:
        text = "The server has too much to do just now. Try again in a few seconds."
        body = self.notice(503, "Busy", text).body
        return Answer(503, self._headers | {"Retry-After": "5"}, body)


def _asset(name: str) -> str:
    return (files("purgatorio.web") / "templates" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _finalized(value: object) -> object:
    """Escaping stops markup, but not control characters or those that reverse a line."""
    return printable(value, _LONGEST_VALUE) if type(value) is str else value


def clip(text: str, limit: int) -> str:
    return printable(" ".join(text.split(maxsplit=limit)), limit)


def _isolated(text: str) -> Markup:
    """Does what <bdi> does, where there can be no element."""
    return Markup(f"{_ISOLATE}{{}}{_END_ISOLATE}").format(spelled_out(text))


def _arguments(command: str) -> Markup:
    """Whole, however long. Right-to-left names would otherwise change places on the screen."""
    return Markup(_FOREIGN_WORD.sub(r"<bdi>\g<0></bdi>", str(escape(spelled_out(command)))))


def _moment(unix_time: int) -> str:
    moment = datetime.fromtimestamp(min(unix_time, _END_OF_9999), UTC)
    return f"{_day(unix_time)}, {moment:%H:%M}\N{NO-BREAK SPACE}UTC"


def _day(unix_time: int) -> str:
    moment = datetime.fromtimestamp(min(unix_time, _END_OF_9999), UTC)
    return f"{moment.day} {moment:%b %Y}".replace(" ", "\N{NO-BREAK SPACE}")
