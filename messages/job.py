"""One fetch, as it travels from purgatory through a throttle and the pool to a worker."""

from dataclasses import dataclass
from typing import NamedTuple

from purgatorio.cancel import Cancel
from purgatorio.git.fetch.contract import FetchRequest
from purgatorio.nostr.nip34.address import Oid


class JobId(NamedTuple):
    """Every message about a fetch has this, so a trace can say what each one concerns."""

    number: int
    """Never used twice, so that a late result cannot be taken for a new one."""
    identifier: str
    domain: str


@dataclass(frozen=True, slots=True)
class FetchJob:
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
