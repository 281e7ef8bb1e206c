"""Keeps anonymous visitors from keeping the actors busy."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from purgatorio.errors import PurgatorioError

T = TypeVar("T")

MAX_QUESTIONS = 256
ANSWER_SECONDS = 10.0

# Multiples of the time that an answer took, each with its ceiling in seconds.
_REST, _LONGEST_REST = 3, 1.0
_REUSE, _LONGEST_REUSE = 20, 10.0


class Busy(PurgatorioError):
    """Too many different questions are waiting."""


class Pacer:
    """Asks one question at a time, rests after each, and shares the answer for a while.

    Rest and reuse grow with the time that the answer took, so a small or idle server is
    always up to date, and a large or busy one is left alone.
    """

    def __init__(self) -> None:
        self._answers: dict[Hashable, asyncio.Task[Any]] = {}
        self._turn = asyncio.Lock()
        self._era = 0

    async def get(self, question: Callable[..., Awaitable[T]], *arguments: Hashable) -> T:
        """Raises `Busy`, `TimeoutError` or what `question` raised."""
        key = (self._era, question, arguments)
        if key not in self._answers:
            if len(self._answers) >= MAX_QUESTIONS:
                raise Busy("too many requests are waiting")
            self._answers[key] = asyncio.create_task(self._ask(key, question, arguments))
            # Marks a failure as seen, in case every visitor has left by then.
            self._answers[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        # A visitor who hangs up must not free the turn: the question is in an inbox already.
        answer: T = await asyncio.shield(self._answers[key])
        return answer

    def forget(self) -> None:
        """Whoever asks from now on shares no earlier answer, not even one still on its way."""
        self._era += 1

    async def close(self) -> None:
        for task in self._answers.values():
            task.cancel()
        await asyncio.gather(*self._answers.values(), return_exceptions=True)

    async def _ask(
        self, key: Hashable, question: Callable[..., Awaitable[T]], arguments: tuple[Hashable, ...]
    ) -> T:
        loop, reuse = asyncio.get_running_loop(), 0.0
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._turn.acquire()
                began = loop.time()
                try:
                    answer = await question(*arguments)
                finally:
                    took = loop.time() - began
                    loop.call_later(min(took * _REST, _LONGEST_REST), self._turn.release)
            reuse = min(took * _REUSE, _LONGEST_REUSE)
            return answer
        finally:
            loop.call_later(reuse, self._answers.pop, key)
