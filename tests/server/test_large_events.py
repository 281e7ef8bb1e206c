"""What large events may cost: the store's only writer, and memory."""

import asyncio
import json
import time
from concurrent.futures import Future
from types import SimpleNamespace

import msgspec
import pytest

from purgatorio import Settings
from purgatorio.errors import Refused
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.server.relay.publishing import Publishing, Submissions
from purgatorio.server.relay.rates import Allowance, EventRates
from purgatorio.web.clients import Traffic


def topics(count):
    return [("t", str(number)) for number in range(count)]


class Stalled:
    """An engine that answers only when told to, and its clients."""

    def __init__(self):
        self.asked = asyncio.Queue()
        self._submissions = Submissions(self)

    async def ask_async(self, request, timeout):
        self.asked.put_nowait((request.submissions, answer := Future()))
        return await asyncio.wrap_future(answer)

    async def answer(self):
        submissions, answer = await self.asked.get()
        answer.set_result([Receipt(one.event.id, Standing.SERVED, "") for one in submissions])

    def connect(self, events_per_minute=300):
        outbox = SimpleNamespace(send=lambda *_: None)
        allowance = Allowance(EventRates(lambda: events_per_minute), "127.0.0.1", time.monotonic())
        publishing = Publishing(Settings(), self._submissions, outbox, Traffic(), allowance)
        return lambda event: asyncio.create_task(publishing.publish(msgspec.Raw(event.to_json())))


def test_an_event_may_have_as_many_indexed_tags_as_are_advertised(server, client, alice, url):
    stated = json.loads(server.get("/", {"Accept": "application/nostr+json"}).data)["limitation"]
    tags = [("a", alice.coordinate("demo")), *topics(stated["max_event_tags"])]
    refusal = "invalid: the event has more than 16384 single-letter tags"
    assert tuple(client.publish(alice.event(1621, *tags))) == (False, refusal)
    assert client.publish(alice.event(1621, *tags[:-1], ("alt", "not indexed")))[0]


def test_many_tags_count_as_several_events(alice):
    async def run():
        engine = Stalled()
        publish = engine.connect(events_per_minute=5)
        await asyncio.gather(publish(alice.event(1, *topics(5000))), engine.answer())
        with pytest.raises(Refused, match="events-per-minute"):
            await publish(alice.event(1))

    asyncio.run(run())


def test_few_large_events_are_judged_at_a_time_and_small_ones_pass_them(alice):
    async def run():
        engine = Stalled()
        large = [engine.connect()(alice.event(1, content="x" * 300_000)) for _ in range(8)]
        await engine.connect()(alice.event(1))
        await asyncio.sleep(0)  # Small events are gathered for one turn of the loop.
        assert engine.asked.qsize() == 4 + 1
        await asyncio.gather(*large, *(engine.answer() for _ in range(9)))

    asyncio.run(run())
