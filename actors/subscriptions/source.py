"""The `subscribe` method, typed so that a subscription yields just the classes asked for."""

from typing import Any, TypeVar, get_args, overload

from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.messages.checks import BadArgument
from purgatorio.messages.notices import Notice
from purgatorio.store.feed import Gone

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
        for kind in kinds:
            if not _covers_a_notice(kind):
                example = "subscribe(Held, Released)"
                raise BadArgument(f"expected classes of notices, as in {example}, not {kind!r}")
        return self._subscribe(kinds, backlog, after)

    def _subscribe(
        self, kinds: tuple[type[Any], ...], backlog: int, after: int | None
    ) -> Subscription[Any]:
        raise NotImplementedError


def _covers_a_notice(kind: type[Any]) -> bool:
    try:
        return any(issubclass(notice, kind) for notice in (*get_args(Notice), Gone))
    except TypeError:  # It is no class.
        return False
