"""The handlers for pages, metrics and the health check."""

import asyncio
import math
import re
import shlex
import time
from collections.abc import Callable, Sequence
from typing import Self

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from purgatorio.actors.system import System
from purgatorio.clients.proxies import public_urls
from purgatorio.clients.traffic import Traffic
from purgatorio.errors import Stopped
from purgatorio.nip34.address import RepoAddress
from purgatorio.ops.webhooks.status import WebhookStatus
from purgatorio.sync.status import PeerStatus
from purgatorio.web import questions
from purgatorio.web.metrics import Metrics, take_reading
from purgatorio.web.pacing import Busy, Pacer
from purgatorio.web.render import Renderer
from purgatorio.web.view import RepositoryView, relay_hint

PAGE_SIZE = 30

_NO_ANSWER = (Busy, Stopped, TimeoutError)
_NO_STORE = {"Cache-Control": "no-store"}


class Site:
    """Use it in an `async with` block, for as long as the server listens."""

    def __init__(
        self,
        system: System,
        peers: Callable[[], Sequence[PeerStatus]],
        webhooks: Callable[[], Sequence[WebhookStatus]],
        traffic: Traffic,
    ) -> None:
        self._system = system
        self._peers = peers
        self._renderer = Renderer(system.settings)
        self._metrics = Metrics(system, peers, webhooks, traffic)
        # One each, so that a crowd on one route does not starve the others.
        self._pacers = Pacer(), Pacer(), Pacer(), Pacer()
        self._for_landing, self._for_repositories, self._for_metrics, self._for_health = (
            self._pacers
        )

    async def __aenter__(self) -> Self:
        self._counting = asyncio.create_task(self._metrics.count_notices())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._counting.cancel()
        await asyncio.wait([self._counting])
        await asyncio.gather(*(pacer.close() for pacer in self._pacers))

    async def landing(self, request: web.Request) -> web.Response:
        try:
            repositories = await self._for_landing.get(questions.catalogue, self._system)
            work, busiest = await self._for_landing.get(questions.throttles, self._system)
        except _NO_ANSWER:
            return self._unavailable()
        pages = max(1, math.ceil(len(repositories) / PAGE_SIZE))
        asked = request.query.get("page", "1")
        if not re.fullmatch(r"[1-9][0-9]{0,8}", asked) or (page := int(asked)) > pages:
            text = f"The list of repositories ends at page {pages}."
            return self._renderer.page("notice.html", 404, heading="No such page", text=text)
        _, relay = public_urls(request)
        return self._renderer.page(
            "landing.html",
            repositories=repositories[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
            changed_at=questions.changed_at,
            total=len(repositories),
            page=page,
            pages=pages,
            work=work,
            busiest=busiest,
            peers=len(self._peers()),
            relay=relay,
            init_command=shlex.join(["ngit", "init", "--grasp-server", relay_hint(relay)]),
        )

    async def repository(self, request: web.Request, repo: RepoAddress) -> web.Response:
        try:
            page = await self._for_repositories.get(self._render, repo, *public_urls(request))
        except _NO_ANSWER:
            return self._unavailable()
        if page is None:
            return await self.not_found(request)
        return web.Response(body=page.body, headers=page.headers)

    async def _render(self, repo: RepoAddress, http_base: str, ws_base: str) -> web.Response | None:
        """Paced as a whole, since a page with thousands of refs takes a while."""
        hosted = await questions.hosted(self._system, repo)
        if hosted is None:
            return None
        return self._renderer.page(
            "repository.html",
            view=RepositoryView(hosted, http_base, ws_base),
            held=hosted.held,
            more_held=hosted.more_held,
            now=time.time(),
        )

    async def not_found(self, request: web.Request) -> web.Response:
        text = (
            "Nothing is hosted at this address. A repository is here only if its"
            " announcement was accepted, and its commits came in time."
        )
        return self._renderer.page("notice.html", 404, heading="Not found", text=text)

    async def metrics(self, request: web.Request) -> web.Response:
        try:
            reading = await self._for_metrics.get(take_reading, self._system)
        except _NO_ANSWER as error:
            return self._failing(error)
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4, **_NO_STORE}
        return web.Response(body=self._metrics.exposition(reading), headers=headers)

    async def healthz(self, request: web.Request) -> web.Response:
        try:
            await self._for_health.get(questions.vitals, self._system)
        except _NO_ANSWER as error:
            return self._failing(error)
        return web.Response(text="ok\n", headers=_NO_STORE)

    def _unavailable(self) -> web.Response:
        text = "The server has too much to do just now. Try again in a few seconds."
        response = self._renderer.page("notice.html", 503, heading="Busy", text=text)
        response.headers["Retry-After"] = "5"
        return response

    def _failing(self, error: Exception) -> web.Response:
        # What an actor died of may name a repository.
        reason = "" if self._system.settings.private else str(error)
        text = f"{reason or 'the actors do not answer'}\n"
        return web.Response(status=503, text=text, headers=_NO_STORE)
