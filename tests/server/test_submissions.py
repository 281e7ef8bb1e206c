"""Clients' events reach the engine in batches."""

import asyncio
from concurrent.futures import Future

from purgatorio import Reason, Standing
from purgatorio.errors import Stopped
from purgatorio.messages.reports import Receipt
from purgatorio.server.relay.publishing import Submissions


class Engine:
    """Answers only when told to."""

    def __init__(self):
        self.batches, self.answers = [], []

    async def ask_async(self, request, timeout):
        self.batches.append([one.event for one in request.submissions])
        self.answers.append(Future())
        return await asyncio.wrap_future(self.answers[-1])


async def submit_all(engine, events, alone=()):
    """Return a future of each one's receipt."""
    submissions, receipts = Submissions(engine), [asyncio.Future() for _ in events]
    for event, receipt in zip(events, receipts, strict=True):
        await submissions.submit(event, False, receipt.set_result, alone=event in alone)
    await asyncio.sleep(0)
    return receipts


def test_a_batch_keeps_its_order_and_does_not_wait_for_a_slow_event(alice):
    first, slow, last = events = [alice.event(1, content=text) for text in "abc"]

    async def run():
        engine = Engine()
        receipts = await submit_all(engine, events, alone=[slow])
        assert engine.batches == [[first, last], [slow]]
        engine.answers[0].set_result([Receipt(e.id, Standing.SERVED, "") for e in (first, last)])
        assert [(await receipts[0]).id, (await receipts[2]).id] == [first.id, last.id]

    asyncio.run(run())


def test_each_event_of_a_batch_is_told_of_a_stop(alice):
    events = [alice.event(1, content=text) for text in "ab"]

    async def run():
        engine = Engine()
        receipts = await submit_all(engine, events)
        engine.answers[0].set_exception(Stopped("the system has stopped"))
        return [(one.id, one.reason) for one in await asyncio.gather(*receipts)]

    assert asyncio.run(run()) == [(event.id, Reason.ERROR) for event in events]


def test_the_engine_is_not_waited_for_once_the_loop_has_closed(alice, caplog):
    engine = Engine()
    asyncio.run(submit_all(engine, [alice.event(1)]))
    assert engine.answers[0].cancelled() and not caplog.records
