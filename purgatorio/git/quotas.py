"""Each quota is two allowances: one for what maintainers sign, and one for everybody else."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.reserves import reserve_of
from purgatorio.settings import Settings
from purgatorio.text import size


class Usage(NamedTuple):
    """What the database knows of the room that a transfer has."""

    in_repository: int = 0
    with_owner: int = 0
    """The bytes of events, which count against the guests' allowance too."""
    reserved: int = 0
    """The bytes above the disk's floor that it must leave to others."""


def room_left(
    settings: Settings,
    repo: RepoAddress,
    guest: bool,
    usage: Usage,
    taken: Callable[[], int] | None = None,
) -> Iterator[tuple[int, str]]:
    """The bytes that each quota still allows, and what to say when more come.

    The guests' allowance has a reserve, for guests who have `taken` little. Packs bear no name.
    """
    data = DataDirectory(settings.data)

    def left(quota: int, repositories: list[Repository], discussed: int) -> int:
        room = _left(quota, repositories, guest)
        if not guest:
            return room
        reserve, room = reserve_of(quota), room - discussed
        return int(room - (min(taken(), reserve) if taken and room < 2 * reserve else reserve))

    if quota := settings.max_repo_bytes:
        room = left(quota, [data.repository(repo)], usage.in_repository)
        yield room, _passing("the repository", "its", quota, "max-repo-bytes", guest)
    if quota := settings.max_owner_bytes:
        room = left(quota, data.owned_by(repo), usage.with_owner)
        yield room, _passing("the owner", "their", quota, "max-owner-bytes", guest)


def _left(quota: int, repositories: Iterable[Repository], guest: bool) -> int:
    sizes = [repository.measure() for repository in repositories]
    signed, guests = sum(own for own, _ in sizes), sum(foreign for _, foreign in sizes)
    # Merging a pull request moves it to the other allowance unchecked, so the sum has a bound too.
    return min(quota - guests, 2 * quota - signed - guests) if guest else quota - signed


def _passing(who: str, whose: str, quota: int, setting: str, guest: bool) -> str:
    part = "the guests' share of " if guest else ""
    return f"{who} would pass {part}{whose} quota of {size(quota)} ({setting})"
