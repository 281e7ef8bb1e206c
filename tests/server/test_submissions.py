"""Clients' events reach the engine in batches."""

import asyncio
from concurrent.futures import Future

from purgatorio import Reason, Standing
from purgatorio.errors import Stopped
from purgatorio.messages.reports import Receipt
from purgatorio.server.relay.submissions import Submissions


class Engine:
    """Answers only when told to."""

    def __init__(self):
        self.batches, self.answers = [], []

    def ask_later(self, request):
        self.batches.append([one.event for one in request.submissions])
        self.answers.append(Future())
        return self.answers[-1]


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
        assert engine.batches == [[slow], [first, last]]
        engine.answers[1].set_result([Receipt(e.id, Standing.SERVED, "") for e in (first, last)])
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


def test_an_answer_that_comes_after_the_loop_has_closed_is_dropped_quietly(alice, caplog):
    engine = Engine()
    asyncio.run(submit_all(engine, [alice.event(1)]))
    engine.answers[0].set_exception(Stopped("the system has stopped"))
    assert not caplog.records
