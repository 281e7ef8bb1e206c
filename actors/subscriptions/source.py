"""The `subscribe` method, typed so that a subscription yields just the classes asked for."""

from typing import Any, TypeVar, overload

from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.messages.notices import Notice

# Type checkers cannot make a union of `*classes`, so there is a variable for each sort of notice.
N0 = TypeVar("N0", bound=Notice)
N1 = TypeVar("N1", bound=Notice)
N2 = TypeVar("N2", bound=Notice)
N3 = TypeVar("N3", bound=Notice)
N4 = TypeVar("N4", bound=Notice)
N5 = TypeVar("N5", bound=Notice)
N6 = TypeVar("N6", bound=Notice)
N7 = TypeVar("N7", bound=Notice)
N8 = TypeVar("N8", bound=Notice)
N9 = TypeVar("N9", bound=Notice)


class NoticeSource:
    @overload
    def subscribe(
        self,
        n0: type[N0],
        n1: type[N1] = ...,
        n2: type[N2] = ...,
        n3: type[N3] = ...,
        n4: type[N4] = ...,
        n5: type[N5] = ...,
        n6: type[N6] = ...,
        n7: type[N7] = ...,
        n8: type[N8] = ...,
        n9: type[N9] = ...,
        /,
        *,
        backlog: int = ...,
        after: int | None = ...,
    ) -> Subscription[N0 | N1 | N2 | N3 | N4 | N5 | N6 | N7 | N8 | N9]: ...

    @overload
    def subscribe(
        self, *kinds: type[Notice], backlog: int = ..., after: int | None = ...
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
