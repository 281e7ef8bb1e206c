"""One fetch, as it travels from purgatory through a throttle and the pool to a worker."""

from msgspec import Struct

from purgatorio.cancel import Cancel
from purgatorio.git.fetch.contract import FetchRequest
from purgatorio.messages.base import JobId
from purgatorio.nostr.nip34.address import Oid


class FetchJob(Struct, frozen=True):
    id: JobId
    request: FetchRequest
    haves: tuple[Oid, ...]
    """Objects that may be here although no ref points at them yet."""
    trusted: bool
    """A maintainer's own URL, asked for a state."""
    cancel: Cancel

    @property
    def identifier(self) -> str:
        return self.id.identifier

    @property
    def domain(self) -> str:
        return self.id.domain
