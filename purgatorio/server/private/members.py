"""Who may be here, and who is."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager

from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import Pubkey


class Members:
    """The listed keys, and the private peers that those name. For the event loop alone."""

    def __init__(self, npubs: Iterable[str]) -> None:
        self._peers: Mapping[Pubkey, Set[Pubkey]] = {}
        self._visits: dict[object, tuple[Pubkey, Callable[[], None]]] = {}
        self.replace(npubs)

    def __contains__(self, key: Pubkey) -> bool:
        return key in self._listed or not self._listed.isdisjoint(self._peers.get(key, ()))

    def replace(self, npubs: Iterable[str]) -> None:
        """Cuts off those who are removed, and the peers that only they named."""
        self._listed = frozenset(map(decode_npub, npubs))
        self._cut_off_outsiders()

    def replace_peers(self, named_by: Mapping[Pubkey, Set[Pubkey]]) -> None:
        """Each private peer's key, with the owners whose served announcements name it."""
        self._peers = named_by
        self._cut_off_outsiders()

    @contextmanager
    def visiting(self, key: Pubkey, cut_off: Callable[[], None]) -> Iterator[None]:
        """`cut_off` is called if the key stops being a member within the block."""
        visit = object()
        self._visits[visit] = key, cut_off
        try:
            yield
        finally:
            del self._visits[visit]

    def _cut_off_outsiders(self) -> None:
        for key, cut_off in list(self._visits.values()):
            if key not in self:
                cut_off()
