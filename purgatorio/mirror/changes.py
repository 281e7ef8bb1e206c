"""What a run has changed: the served repositories after it, compared with those before."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from purgatorio.admin.verify.snapshot import HOSTED, repositories_in
from purgatorio.errors import PurgatorioError
from purgatorio.git.command import GitError, run_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import RepoAddress

Served = dict[RepoAddress, dict[str, str]]


class Change(StrEnum):
    CREATED = "created"
    MOVED = "moved"
    FORCED = "forced"
    DELETED = "deleted"


@dataclass(frozen=True, slots=True)
class Update:
    ref: str
    old: str | None
    new: str | None
    change: Change


@dataclass(frozen=True, slots=True)
class Changed:
    repo: RepoAddress
    change: Change
    """MOVED if it is served both before and after."""
    updates: list[Update]


def served_refs(data: DataDirectory) -> Served:
    """A repository with refs has a `HEAD` too, whose value is a branch."""
    served: Served = {}
    for repo in filter(None, repositories_in(data, HOSTED).values()):
        repository = data.repository(repo)
        with suppress(OSError, PurgatorioError):  # Damage is for `verify` to tell of.
            if repository.was_served():
                refs = repository.ref_table().under("refs/")
                served[repo] = refs and refs | {"HEAD": repository.head()}
    return served


def changes_since(before: Served, data: DataDirectory) -> list[Changed]:
    after, changes = served_refs(data), []
    for repo in sorted(before.keys() | after.keys(), key=lambda one: (one.identifier, one.owner)):
        old, new = before.get(repo), after.get(repo)
        if old != new:
            updates = list(_updates(data.repository(repo), old or {}, new or {}))
            changes.append(Changed(repo, _change(old, new), updates))
    return changes


def _updates(
    repository: Repository, before: dict[str, str], after: dict[str, str]
) -> Iterator[Update]:
    for ref in sorted({ref for ref, _ in before.items() ^ after.items()}):
        old, new = before.get(ref), after.get(ref)
        if old and new and ref != "HEAD" and not _fast_forwards(repository, ref, old, new):
            yield Update(ref, old, new, Change.FORCED)
        elif ref != "HEAD" or (old and new):
            yield Update(ref, old, new, _change(old, new))


def _change(old: object, new: object) -> Change:
    return Change.CREATED if old is None else Change.DELETED if new is None else Change.MOVED


def _fast_forwards(repository: Repository, ref: str, old: str, new: str) -> bool:
    """As git sees it, a tag can only be forced."""
    with suppress(GitError):
        if not ref.startswith("refs/tags/"):
            run_git(repository.path, "merge-base", "--is-ancestor", old, new)
            return True
    return False
