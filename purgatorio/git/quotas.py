"""Each quota is two allowances: one for what maintainers sign, and one for everybody else."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.settings import Settings
from purgatorio.text import size


class Discussed(NamedTuple):
    """The bytes of events, which count against the guests' allowance too."""

    in_repository: int = 0
    with_owner: int = 0


def room_left(
    settings: Settings, repo: RepoAddress, guest: bool, discussed: Discussed
) -> Iterator[tuple[int, str]]:
    """The bytes that each quota still allows, and what to say when more come."""
    data = DataDirectory(settings.data)
    if quota := settings.max_repo_bytes:
        left = _left(quota, [data.repository(repo)], guest) - guest * discussed.in_repository
        yield left, _passing("the repository", "its", quota, "max-repo-bytes", guest)
    if quota := settings.max_owner_bytes:
        left = _left(quota, data.owned_by(repo), guest) - guest * discussed.with_owner
        yield left, _passing("the owner", "their", quota, "max-owner-bytes", guest)


def _left(quota: int, repositories: Iterable[Repository], guest: bool) -> int:
    total = guests = 0
    for repository in repositories:
        total += repository.size()
        guests += repository.size(repository.guest_packs())
    # Merging a pull request moves it to the other allowance unchecked, so the sum has a bound too.
    return min(quota - guests, 2 * quota - total) if guest else quota - (total - guests)


def _passing(who: str, whose: str, quota: int, setting: str, guest: bool) -> str:
    part = "the guests' share of " if guest else ""
    return f"{who} would pass {part}{whose} quota of {size(quota)} ({setting})"
