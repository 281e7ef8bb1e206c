"""Who uses what. It reads the directory, and needs no engine."""

from msgspec import Struct

from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.store.bans import load_bans
from purgatorio.store.changes import Hidden
from purgatorio.store.database import reading
from purgatorio.store.inspection import find_event, why_hidden
from purgatorio.store.usage import hosted_repositories, usage_by_repository


class Listed(Struct, frozen=True):
    """These fields are the keys of `repos --json`."""

    owner: str
    identifier: str
    status: str
    bytes: int
    events: int
    last_push: int | None


def inventory(data: DataDirectory) -> list[Listed]:
    """The largest first."""
    found = []
    with reading(data.database) as database:
        hosted, usage = hosted_repositories(database), usage_by_repository(database)
        bans = load_bans(database)

        def status(repo: RepoAddress) -> str:
            if repo in hosted:
                return "held" if hosted[repo] else "served"
            announcement = find_event(database, repo.coordinate)
            why = why_hidden(database, announcement.id) if announcement else None
            is_banned = repo in bans or why is Hidden.BANNED
            return "banned" if is_banned else "withdrawn"

        withdrawn = (one for one in data.everywhere() if data.withdrawn(one).exists())
        for repo in {*hosted, *(one for one in withdrawn if not one.contributor)}:
            place = data.wherever(repo)
            events, size = usage.get(repo.coordinate, (0, 0))
            about = (status(repo), place.size() + size, events, _last_push(place))
            found.append(Listed(repo.npub, repo.identifier, *about))
    return sorted(found, key=lambda one: (-one.bytes, one.owner, one.identifier))


def _last_push(repository: Repository) -> int | None:
    try:
        return int((repository.path / "packed-refs").stat().st_mtime)
    except FileNotFoundError:
        return None
