"""The one thing that two threads share: a worker blocked on a socket cannot read its inbox."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from purgatorio.errors import PurgatorioError


class Cancelled(PurgatorioError):
    def __init__(self) -> None:
        super().__init__("cancelled")


class Cancel:
    """A one-shot signal."""

    __slots__ = ("_interrupts", "cancelled")

    def __init__(self) -> None:
        self.cancelled = False
        self._interrupts: list[Callable[[], object]] = []

    def cancel(self) -> None:
        self.cancelled = True
        for interrupt in self._interrupts.copy():
            interrupt()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Call `interrupt` if cancelled before or during the block; in a race, perhaps twice."""
        self._interrupts.append(interrupt)
        try:
            if self.cancelled:
                interrupt()
            yield
        finally:
            self._interrupts.remove(interrupt)
