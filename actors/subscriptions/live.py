"""A subscription to what happens from now on."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from purgatorio.errors import PurgatorioError, Stopped
from purgatorio.messages.checks import BadArgument

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Event

N = TypeVar("N")


class FellBehind(PurgatorioError):
    """The subscriber left too many notices unread, and was cut off."""


class Subscription(Generic[N]):
    """Read it with `get`, `for` or `async for`. Loops end when it is closed or the system stops."""

    _look_every: float | None = None
    """Seconds between looks, where nothing tells of a notice."""

    def __init__(self, kinds: tuple[type[N], ...], backlog: int) -> None:
        if not (isinstance(backlog, int | float) and backlog >= 0):
            raise BadArgument(f"backlog must be a number, zero or more, not {backlog!r}")
        self.closed = False
        self._kinds = kinds
        self._backlog = backlog
        self._notices: SimpleQueue[N | PurgatorioError] = SimpleQueue()
        self._waiter: deque[tuple[AbstractEventLoop, Event]] = deque(maxlen=1)

    def get(self, timeout: float | None = None) -> N:
        """Wait for the next notice. Raises `TimeoutError`, `Stopped` or `FellBehind`."""
        try:
            notice = self._notices.get(timeout=timeout)
        except Empty:
            raise TimeoutError("no notice came in time") from None
        if isinstance(notice, PurgatorioError):
            self._notices.put(notice)  # For the next reader too.
            raise notice
        return notice

    def drain(self) -> list[N]:
        """The notices that have come so far. Raises `FellBehind` only once none are left."""
        notices = []
        try:
            while True:
                notices.append(self.get(timeout=0))
        except (TimeoutError, Stopped):
            pass
        except FellBehind:
            if not notices:
                raise
        return notices

    def close(self) -> None:
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> N:
        try:
            return self.get()
        except Stopped:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> N:
        import asyncio  # It is slow to load, and most programs never need it.

        while True:
            try:
                return self.get(timeout=0)
            except Stopped:
                raise StopAsyncIteration from None
            except TimeoutError:
                arrived = asyncio.Event()
            self._waiter.append((asyncio.get_running_loop(), arrived))
            if self._notices.empty():
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._look_every):
                        await arrived.wait()
            self._waiter.clear()

    def _offer(self, notices: Sequence[object]) -> None:
        """Called by the `PurgatoryActor`, which must never wait for a reader."""
        for notice in notices:
            if isinstance(notice, self._kinds) and not self.closed:
                if self._notices.qsize() > self._backlog:
                    self._end(FellBehind(f"more than {self._backlog} notices were left unread"))
                else:
                    self._put(notice)

    def _end(self, reason: PurgatorioError | None = None) -> None:
        if not self.closed:
            self.closed = True
            self._put(reason or Stopped("the subscription has ended"))

    def _put(self, notice: N | PurgatorioError) -> None:
        self._notices.put(notice)
        if self._waiter:  # It is woken once, not by each notice of a burst.
            with suppress(IndexError, RuntimeError):  # It has left meanwhile, or its loop has.
                loop, arrived = self._waiter.pop()
                loop.call_soon_threadsafe(arrived.set)
