"""Relays for a server to sync from. They page their answers and know no negentropy."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self

import msgspec
from aiohttp import web

from purgatorio.nostr.event import Event, newest_first
from purgatorio.nostr.filter import Filter

_PORT = 17335
_PAGE = 500


def peer_url(number: int) -> str:
    return f"ws://127.0.4.{number + 1}:{_PORT}"


class Peers:
    """Inside a `with` block, the relay at each URL serves its events."""

    def __init__(self, events: Mapping[str, Sequence[Event]]) -> None:
        self.asked: set[str] = set()
        """The relays that have been sent a query."""
        self._events = {url: sorted(own, key=newest_first) for url, own in events.items()}
        self._tagged: defaultdict[tuple[str, str, str], list[Event]] = defaultdict(list)
        for url, own in self._events.items():
            for event in own:
                for name, value in event.indexed_tags:
                    self._tagged[url, f"#{name}", value].append(event)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._loop.run_until_complete(self._listen())
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self) -> None:
        app = web.Application()
        app.router.add_get("/", self._talk)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        for url in self._events:
            host = url.removeprefix("ws://").removesuffix(f":{_PORT}")
            await web.TCPSite(self._runner, host, _PORT).start()

    async def _talk(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(compress=False)
        if not socket.can_prepare(request):
            return web.json_response({"supported_nips": [1, 11]})
        await socket.prepare(request)
        with suppress(ConnectionResetError):  # A server is stopped without warning.
            async for message in socket:
                for answer in self._answer(f"ws://{request.host}", *message.json()):
                    await socket.send_str(msgspec.json.encode(answer).decode())
        return socket

    def _answer(self, url: str, verb: str, name: Any, *filters: Any) -> list[list[object]]:
        if verb == "NEG-OPEN":
            return [["NEG-ERR", name, "blocked: negentropy is not supported"]]
        if verb != "REQ":
            return []
        self.asked.add(url)
        found: list[Event] = []
        for wanted in filters:
            if limit := min(_PAGE, wanted.get("limit", _PAGE)):
                found += islice(
                    filter(Filter.parse(wanted).matches, self._near(url, wanted)), limit
                )
        return [*(["EVENT", name, event] for event in found), ["EOSE", name]]

    def _near(self, url: str, wanted: dict[str, Any]) -> list[Event]:
        """By an index where there is one, so that a server does not pay for asking often."""
        tag = next((key for key in wanted if key.startswith("#")), None)
        if tag is None:
            return self._events[url]
        tagged = {e for value in wanted[tag] for e in self._tagged.get((url, tag, value), ())}
        return sorted(tagged, key=newest_first)
