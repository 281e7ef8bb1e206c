"""What a run has changed, summed up from the change feed."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

from purgatorio.git.command import GitError, run_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.store import feed
from purgatorio.store.database import reading


class ChangeKind(StrEnum):
    CREATED = "created"
    MOVED = "moved"
    FORCED = "forced"
    DELETED = "deleted"


@dataclass(frozen=True, slots=True)
class Update:
    ref: str
    old: str | None
    new: str | None
    change: ChangeKind


@dataclass(frozen=True, slots=True)
class Changed:
    repo: RepoAddress
    change: ChangeKind
    """MOVED if it is served both before and after."""
    updates: list[Update]


@dataclass(slots=True)
class RunChanges:
    repositories: list[Changed] = field(default_factory=list)
    added: set[str] = field(default_factory=set)
    """The ids of the events that have come to be served."""
    removed: int = 0
    """How many events their authors have deleted."""

    def __bool__(self) -> bool:
        return bool(self.repositories or self.added or self.removed)


def changes_since(
    data: DataDirectory, seq: int, before: Set[RepoAddress], after: Set[RepoAddress]
) -> RunChanges:
    """`before` and `after` are the repositories that were served then, and are now."""
    changes = RunChanges()
    moves: defaultdict[RepoAddress, dict[str, feed.RefChange]] = defaultdict(dict)
    with reading(data.database) as database:
        for entry in _entries_after(database, seq):
            match entry:
                case feed.Released(event):
                    changes.added.add(event.id)
                case feed.Dropped(reason=feed.DropReason.DELETED):
                    changes.removed += 1
                case feed.RefsChanged(repo, updates):
                    for update in updates:
                        first = moves[repo].get(update.ref, update)
                        moves[repo][update.ref] = feed.RefChange(update.ref, first.old, update.new)

    touched = (before ^ after) | (moves.keys() & after)
    for repo in sorted(touched, key=lambda one: (one.identifier, one.owner)):
        net = [move for _, move in sorted(moves[repo].items()) if move.old != move.new]
        if repo in before and repo in after:
            if net:
                judged = [_judged(data.repository(repo), move) for move in net]
                changes.repositories.append(Changed(repo, ChangeKind.MOVED, judged))
        else:
            change = ChangeKind.CREATED if repo in after else ChangeKind.DELETED
            refs = [Update(one.ref, one.old, one.new, change) for one in net if one.ref != "HEAD"]
            changes.repositories.append(Changed(repo, change, refs))
    return changes


def _entries_after(database: sqlite3.Connection, seq: int) -> Iterator[object]:
    try:
        page = feed.entries_after(database, seq)
    except feed.FeedGap:  # The run has followed for longer than the feed remembers.
        page = feed.entries_after(database, 0)
    while page:
        yield from page
        page = feed.entries_after(database, page[-1].seq)


def _judged(repository: Repository, move: feed.RefChange) -> Update:
    if move.old is None:
        change = ChangeKind.CREATED
    elif move.new is None:
        change = ChangeKind.DELETED
    elif move.ref == "HEAD" or _fast_forwards(repository, move.ref, move.old, move.new):
        change = ChangeKind.MOVED
    else:
        change = ChangeKind.FORCED
    return Update(move.ref, move.old, move.new, change)


def _fast_forwards(repository: Repository, ref: str, old: str, new: str) -> bool:
    """As git sees it, a tag can only be forced."""
    with suppress(GitError, OSError):
        if not ref.startswith("refs/tags/"):
            run_git(repository.path, "merge-base", "--is-ancestor", old, new)
            return True
    return False
