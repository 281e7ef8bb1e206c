"""Who may be here, and who is."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager

from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.bans import key_target
from purgatorio.nostr.nip34.policy import Policy


class Members:
    """The policy's members, and the private peers that those name. For the event loop alone."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._peers: Mapping[Pubkey, Set[Pubkey]] = {}
        self._visits: dict[object, tuple[Pubkey, Callable[[], None]]] = {}

    def __contains__(self, key: Pubkey) -> bool:
        if key_target(key) in self._policy.bans.targets:
            return False
        return any(map(self._policy.is_member, (key, *self._peers.get(key, ()))))

    def replace_peers(self, named_by: Mapping[Pubkey, Set[Pubkey]]) -> None:
        """Each private peer's key, with the owners whose served announcements name it."""
        self._peers = named_by
        self.cut_off_outsiders()

    @contextmanager
    def visiting(self, key: Pubkey, cut_off: Callable[[], None]) -> Iterator[None]:
        """`cut_off` is called if the key stops being a member within the block."""
        visit = object()
        self._visits[visit] = key, cut_off
        try:
            yield
        finally:
            del self._visits[visit]

    def cut_off_outsiders(self) -> None:
        for key, cut_off in list(self._visits.values()):
            if key not in self:
                cut_off()
