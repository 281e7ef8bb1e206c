"""On an event loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
import selectors

import pytest

from purgatorio.web.clients import Busy
from purgatorio.web.questions import ANSWER_SECONDS, MAX_QUESTIONS, Pacer


class JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


def run(main):
    selector = JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(main)


class Engine:
    def __init__(self, seconds):
        self.seconds = seconds
        self.asked_at = []

    async def answer(self, *_):
        self.asked_at.append(round(asyncio.get_running_loop().time(), 3))
        await asyncio.sleep(self.seconds)
        return len(self.asked_at)


def test_a_crowd_shares_one_answer_until_it_is_old():
    async def main():
        pacer, engine = Pacer(), Engine(0.1)
        assert set(await asyncio.gather(*(pacer.get(engine.answer) for _ in range(500)))) == {1}
        await asyncio.sleep(1.9)
        assert await pacer.get(engine.answer) == 1
        await asyncio.sleep(0.2)
        assert await pacer.get(engine.answer) == 2

    run(main())


def test_an_answer_on_its_way_is_not_shared_with_those_who_ask_after_forgetting():
    async def main():
        pacer, engine = Pacer(), Engine(0.1)
        early = asyncio.create_task(pacer.get(engine.answer))
        await asyncio.sleep(0.05)
        pacer.forget()
        assert (await pacer.get(engine.answer), await early) == (2, 1)
        await asyncio.sleep(1.8)  # The first answer's time is up, and the second's is not.
        assert await pacer.get(engine.answer) == 2

    run(main())


def test_different_questions_take_a_quarter_of_the_time_even_if_their_askers_leave():
    async def main():
        pacer, engine = Pacer(), Engine(0.1)
        leavers = [asyncio.create_task(pacer.get(engine.answer, n)) for n in range(3)]
        await asyncio.sleep(0.01)
        for leaver in leavers:
            leaver.cancel()
        await pacer.get(engine.answer, "patient")
        assert engine.asked_at == [0, 0.4, 0.8, 1.2]

    run(main())


def test_the_line_is_bounded_and_clears():
    async def main():
        pacer, engine = Pacer(), Engine(0.001)
        asked = (pacer.get(engine.answer, n) for n in range(MAX_QUESTIONS + 1))
        *answers, last = await asyncio.gather(*asked, return_exceptions=True)
        assert answers == list(range(1, MAX_QUESTIONS + 1))
        assert isinstance(last, Busy)
        assert await pacer.get(engine.answer, "later") == MAX_QUESTIONS + 1

    run(main())


def test_silence_is_a_timeout_that_is_not_remembered():
    async def main():
        pacer, engine = Pacer(), Engine(ANSWER_SECONDS + 1)
        with pytest.raises(TimeoutError):
            await pacer.get(engine.answer)
        engine.seconds = 0.1
        await asyncio.sleep(0.01)
        assert await pacer.get(engine.answer) == 2

    run(main())
