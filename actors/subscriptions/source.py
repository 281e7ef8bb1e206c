"""The `subscribe` method, typed so that a subscription yields just the classes asked for."""

from typing import Any, TypedDict, TypeVar, Unpack, overload

from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.messages.notices import Notice

A = TypeVar("A", bound=Notice)
B = TypeVar("B", bound=Notice)
C = TypeVar("C", bound=Notice)


class _Options(TypedDict, total=False):
    backlog: int
    after: int | None


class NoticeSource:
    @overload
    def subscribe(self, a: type[A], /, **options: Unpack[_Options]) -> Subscription[A]: ...

    @overload
    def subscribe(
        self, a: type[A], b: type[B], /, **options: Unpack[_Options]
    ) -> Subscription[A | B]: ...

    @overload
    def subscribe(
        self, a: type[A], b: type[B], c: type[C], /, **options: Unpack[_Options]
    ) -> Subscription[A | B | C]: ...

    @overload
    def subscribe(
        self, *kinds: type[Notice], **options: Unpack[_Options]
    ) -> Subscription[Notice]: ...

    def subscribe(
        self, *kinds: type[Any], backlog: int = 100_000, after: int | None = None
    ) -> Subscription[Any]:
        """Receive notices of these classes, or of all: from now on, or `after` a `seq`."""
        return self._subscribe(kinds, backlog, after)

    def _subscribe(
        self, kinds: tuple[type[Any], ...], backlog: int, after: int | None
    ) -> Subscription[Any]:
        raise NotImplementedError
