"""What one run of `mirror` leaves for the next, in `mirror.json`.

It is a cache. Without it a run checks every repository in full, and cannot say what a source used
to give. Repositories and sources stand in it as digests, so that a purge leaves no name behind.
"""

import hashlib
import logging

import msgspec

from purgatorio.errors import cause_of
from purgatorio.git.directory import DataDirectory, DirectoryInUse
from purgatorio.git.files import replace_file
from purgatorio.nostr.event import EventId
from purgatorio.nostr.nip34.address import RepoAddress

log = logging.getLogger("purgatorio.mirror")

_SOURCE_SECONDS = 90 * 86400

Files = dict[str, tuple[int, int]]
"""By path within a repository: the size, and the time of the last change."""


class Checked(msgspec.Struct):
    """A repository as it was when it was last found whole."""

    files: Files
    lost: list[EventId] = []
    """Former states whose objects are gone, as a run has said already."""


class Source(msgspec.Struct):
    repos: dict[str, bool] = {}
    """Those that it has given, each with whether it still did when it was last read."""
    read_at: float = 0.0


class Ledger(msgspec.Struct):
    checked: dict[str, Checked] = {}
    sources: dict[str, Source] = {}
    swept_at: float | None = None

    @classmethod
    def load(cls, data: DataDirectory) -> "Ledger":
        try:
            return msgspec.json.decode((data.root / "mirror.json").read_bytes(), type=cls)
        except FileNotFoundError:
            return cls()
        except (OSError, ValueError) as error:
            log.warning("cannot read mirror.json: %s; starting a new one", error)
            return cls()

    def save(self, data: DataDirectory) -> None:
        """Call it when the engine has stopped."""
        # Dumps that come under a new name every night would pile up.
        latest = max((source.read_at for source in self.sources.values()), default=0.0)
        oldest = latest - _SOURCE_SECONDS
        self.sources = {key: one for key, one in self.sources.items() if one.read_at >= oldest}
        try:
            with data.locked():
                replace_file(data.root / "mirror.json", msgspec.json.encode(self))
        except (OSError, DirectoryInUse) as error:
            log.warning("cannot write mirror.json: %s", cause_of(error))


def digest(name: str | RepoAddress) -> str:
    text = name if isinstance(name, str) else f"{name.coordinate} {name.contributor}"
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
