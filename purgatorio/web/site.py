"""The handlers for pages."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Self
from urllib.parse import unquote

from aiohttp import web

from purgatorio.actors.system import System
from purgatorio.admin.reload import on_policy_change
from purgatorio.messages.reports import Explanation
from purgatorio.nostr.event import is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.peers.peer_status import PeerStatus
from purgatorio.web import questions
from purgatorio.web.builder import Archive, Builder, Order
from purgatorio.web.clients import ROUTE
from purgatorio.web.links import NotFound, PublicUrls, page_of
from purgatorio.web.projects import PAGE_SIZE, best_first, list_projects, page_from, search
from purgatorio.web.questions import NO_ANSWER, Pacer
from purgatorio.web.render import Renderer, clip

_NO_STORE = {"Cache-Control": "no-store"}


class Site:
    """Use it in an `async with` block, for as long as the server listens."""

    def __init__(self, system: System, peers: Callable[[], Sequence[PeerStatus]]) -> None:
        self._system = system
        self._peers = peers
        self._renderer = Renderer(system.settings)
        self._builder = Builder(system.settings)
        self._running = AsyncExitStack()
        # One each, so that a crowd on one route does not starve the other.
        self._for_landing, self._for_repositories = Pacer(), Pacer()

    async def __aenter__(self) -> Self:
        self._running.push_async_callback(self._builder.close)
        # What is banned must not be shown from an earlier answer.
        await self._running.enter_async_context(
            on_policy_change(self._system, self._for_landing.forget, self._for_repositories.forget)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._running.aclose()

    async def landing(self, request: web.Request) -> web.Response:
        try:
            listed = await self._for_landing.get(asyncio.to_thread, list_projects, self._system)
            work, busiest = await self._for_landing.get(questions.throttles, self._system)
        except NO_ANSWER:
            return self._renderer.busy().response()
        query = request.query
        text, by_name = clip(query.get("q", ""), 1000), query.get("order") == "name"
        found = search(listed.by_name, text) if by_name else best_first(listed.by_change, text)
        link = partial(self._renderer.link, q=text)
        try:
            if by_name:
                page = page_from(found, query.get("start", ""), partial(link, order="name"))
            else:
                page = page_of(found, PAGE_SIZE, query.get("page", "1"), link)
        except NotFound as error:
            return self._renderer.not_found(error, text).response()
        return self._renderer.page(
            "landing.html",
            page=page,
            text=text,
            by_name=by_name,
            found=len(found),
            total=len(listed.by_name),
            work=work,
            busiest=busiest,
            peers=len(self._peers()),
            public=PublicUrls.of(request),
        )

    async def repository(
        self, request: web.Request, repo: RepoAddress, rest: str
    ) -> web.StreamResponse | Archive:
        """`rest` is the path below the repository, still percent-encoded."""
        section, _, path = unquote(rest, errors="surrogateescape").partition("/")
        ask = self._for_repositories.get
        try:
            hosted = await ask(questions.hosted, self._system, repo)
            if hosted is None:
                return await self.not_found(request)
            held: tuple[Explanation, ...] = ()
            if not section:
                held = await ask(questions.held, self._system, repo, hosted.info.maintainers)
            elif section == "held" and is_hex32(path):
                held = await ask(questions.held_request, self._system, repo, path)
            order = Order(hosted, held, PublicUrls.of(request), section, path, dict(request.query))
            return await self._builder.answer(request, order)
        except NO_ANSWER:
            return self._renderer.busy().response()

    async def not_found(self, request: web.Request) -> web.Response:
        """It depends on the address alone, so what is banned looks like what never was."""
        path = request[ROUTE]
        owner, _, below = path.removeprefix("/").partition("/")
        name = clip(unquote(below.partition("/")[0] or owner).removesuffix(".git"), 100)
        why = (
            "Nothing is hosted at this address. A repository is here only if its"
            " announcement was accepted, and its commits came in time."
        )
        is_repository = owner.startswith("npub1") and bool(below)
        error = NotFound(why, unquote(path))
        return self._renderer.not_found(error, name, is_repository).response()

    def elsewhere(self) -> web.Response:
        """For any address outside the server's path."""
        text = f"This server answers only under {self._renderer.link()}."
        return self._renderer.notice(404, "Not found", text).response()

    def private_front(self, is_refusal: bool = False) -> web.Response:
        """Made from the settings alone, so it cannot tell of anything that is stored."""
        # An empty link leads to the address that was refused, where the browser asks again.
        sign_in = "" if is_refusal else f"{self._renderer.link()}login"
        return self._renderer.page("private.html", sign_in=sign_in)

    async def login(self, request: web.Request) -> web.Response:
        """A private server's gate has the browser ask for a token on the way here."""
        return web.Response(status=303, headers={"Location": self._renderer.link(), **_NO_STORE})

    async def robots(self, request: web.Request) -> web.Response:
        """History has no end of pages, and each search is another."""
        home = self._renderer.link()
        endless = ("tree", "raw", "log", "commit", "archive")
        closed = ("*?", *(f"*/*/{section}/" for section in endless))
        rules = "".join(f"Disallow: {home}{pattern}\n" for pattern in closed)
        return web.Response(text=f"User-agent: *\nAllow: {home}?page=\n{rules}Crawl-delay: 2\n")
