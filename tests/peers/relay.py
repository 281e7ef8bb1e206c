"""A relay with the faults that real ones have. It runs in a thread, on loopback."""

import asyncio
import threading
from contextlib import suppress

import msgspec
from aiohttp import web

from purgatorio.nostr.event import newest_first
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.negentropy import Items, respond


class OddRelay:
    """`quirk(frame)` may return frames to send instead of the usual answer.

    `negentropy` is True, or what happens to NEG-OPEN: "notice", "error" or "silence".
    """

    def __init__(self, events=(), cap=500, negentropy="notice", quirk=None, tls=None, **more):
        self.events = list(events)
        self.cap, self.negentropy, self.quirk = cap, negentropy, quirk
        self.greeting = more.pop("greeting", [])
        self.pages = more.pop("pages", {})
        """By path: a function that returns the response."""
        self.longest = more.pop("longest", 1 << 22)
        """It hangs up over a longer message."""
        self.limitation = more
        self.frames = []
        self.connections = self.most_open = 0
        self._tls = tls
        self._subscriptions = {}
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self.hang_up()
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def publish(self, *events):
        async def broadcast():
            self.events += events
            for socket, subscriptions in list(self._subscriptions.items()):
                for name, filters in list(subscriptions.items()):
                    for event in events:
                        if any(one.matches(event) for one in filters):
                            await _send(socket, ["EVENT", name, event])

        self._call(broadcast())

    def hang_up(self):
        for socket in list(self._subscriptions):
            self._call(socket.close())

    def requests(self, live):
        """The filters of the live requests, or of those for history."""
        filters = [one for frame in list(self.frames) if frame[0] == "REQ" for one in frame[2:]]
        return [one for one in filters if (one.get("limit") == 0) == live]

    def watched(self, tag):
        """The values that open subscriptions ask for."""

        async def read():
            requests = (one for each in self._subscriptions.values() for one in each.values())
            tags = (dict(wanted.tags) for filters in requests for wanted in filters)
            return {value for one in tags for value in one.get(tag, ())}

        return self._call(read())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _start(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.ws = f"{'wss' if self._tls else 'ws'}://127.0.0.1:{self.port}"

    async def _handle(self, request):
        if request.path in self.pages:
            return self.pages[request.path]()
        socket = web.WebSocketResponse(timeout=0.1, max_msg_size=self.longest + 1)
        if not socket.can_prepare(request):
            return web.json_response({"limitation": self.limitation})
        await socket.prepare(request)
        self.connections += 1
        subscriptions = self._subscriptions[socket] = {}
        exchanges = {}
        with suppress(ConnectionError):
            for frame in self.greeting:
                await _send(socket, frame)
            async for message in socket:
                if message.type is web.WSMsgType.ERROR:
                    break
                self.frames.append(frame := message.json())
                answers = self.quirk(frame) if self.quirk else None
                if answers is None:
                    answers = self._answer(frame, subscriptions, exchanges)
                for answer in answers:
                    await _send(socket, answer)
        del self._subscriptions[socket]
        return socket

    def stored(self, raw):
        wanted = Filter.parse(raw)
        found = sorted(filter(wanted.matches, self.events), key=newest_first)
        return found[: min(self.cap, raw.get("limit", self.cap))]

    def _answer(self, frame, subscriptions, exchanges):
        match frame:
            case ["REQ", name, *filters]:
                if len(subscriptions) >= self.limitation.get("hidden_subscriptions", 10**6):
                    return [["CLOSED", name, "error: too many subscriptions"]]
                subscriptions[name] = [Filter.parse(one) for one in filters]
                self.most_open = max(self.most_open, len(subscriptions))
                found = [event for one in filters for event in self.stored(one)]
                return [*(["EVENT", name, event] for event in found), ["EOSE", name]]
            case ["CLOSE", name]:
                subscriptions.pop(name, None)
            case ["NEG-OPEN", name, wanted, text] if self.negentropy is True:
                found = filter(Filter.parse(wanted).matches, self.events)
                exchanges[name] = Items((e.created_at, bytes.fromhex(e.id)) for e in found)
                return self._answer(["NEG-MSG", name, text], subscriptions, exchanges)
            case ["NEG-MSG", name, text]:
                return [["NEG-MSG", name, respond(exchanges[name], bytes.fromhex(text)).hex()]]
            case ["NEG-OPEN", *_] if self.negentropy == "notice":
                return [["NOTICE", "unknown message type"]]
            case ["NEG-OPEN", name, *_] if self.negentropy == "error":
                return [["NEG-ERR", name, "blocked: too many records"]]
        return []


async def _send(socket, frame):
    await socket.send_str(frame if isinstance(frame, str) else msgspec.json.encode(frame).decode())
