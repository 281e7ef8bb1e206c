"""The old server's git directory. It is only read, and git never runs in it.

<npub>/<identifier>.git                   an owner's repository
prs/<hex key>/<identifier>.git            a contributor's
.grasp/families/sha1/<identifier>.git     the objects of both, since ngit-grasp 3
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory, identifier_at
from purgatorio.mirror.lenders import Lent
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.nip34.address import RepoAddress

_FAMILIES = ".grasp/families/sha1"
_MOST_LENT = 32
"""Directories for one repository."""


class GitDirectory:
    """A `Lender`. Raises `PurgatorioError` for a path that cannot be one."""

    def __init__(self, path: Path, data: DataDirectory) -> None:
        self.name = str(path)
        self.root = Path(os.path.realpath(path))
        ours = Path(os.path.realpath(data.root)), Path(os.path.realpath(data.root / "git"))
        if any(self.root.is_relative_to(one) or one.is_relative_to(self.root) for one in ours):
            raise PurgatorioError(
                f"--from {path} and the data directory {data.root} overlap;"
                " choose another directory with --data"
            )
        self._holders: defaultdict[str, list[Path]] = defaultdict(list)
        """By identifier, the `objects` directories that are not empty."""
        try:
            self.repositories = dict(self._scan())
            """None where the path is not one that a repository has."""
            families = _repositories_in(self.root / _FAMILIES)
            for one in (*families, *self.repositories):
                if _holds_objects(one / "objects"):
                    self._holders[identifier_at(one)].append(one / "objects")
        except OSError as error:
            raise PurgatorioError(f"cannot read {error.filename}: {error.strerror}") from None
        is_new = all(name.startswith(".") for name in os.listdir(self.root))
        if not (any(self.repositories.values()) or families or is_new):
            raise PurgatorioError(
                f"cannot use --from {path}: it has no NPUB/IDENTIFIER.git;"
                " name the old server's git data, by default data/git"
            )

    def lend(self, repos: Sequence[RepoAddress], cancel: Cancel) -> Lent:
        """Not by a repository's `alternates`, whose absolute path is stale in a copy."""
        return {repo: self._objects_for(repo) for repo in repos}

    def close(self) -> None:
        pass

    def _objects_for(self, repo: RepoAddress) -> list[Path]:
        def is_anothers(objects: Path) -> bool:
            return self.repositories.get(objects.parent, repo) != repo

        return sorted(self._holders.get(repo.identifier, ()), key=is_anothers)[:_MOST_LENT]

    def _scan(self) -> Iterator[tuple[Path, RepoAddress | None]]:
        owners = (one for one in sorted(self.root.iterdir()) if not one.name.startswith("."))
        for home in (*owners, *_inside(self.root / "prs")):
            for path in _repositories_in(home):
                yield path, _address(path, contributor=home.parent != self.root)


def _address(path: Path, contributor: bool) -> RepoAddress | None:
    with suppress(ValueError):
        owner = path.parent.name if contributor else decode_npub(path.parent.name)
        return RepoAddress(owner, identifier_at(path), contributor)
    return None


def _inside(directory: Path) -> list[Path]:
    """Unlike a glob, it does not pass over what may not be read."""
    try:
        return sorted(directory.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _repositories_in(directory: Path) -> list[Path]:
    return [path for path in _inside(directory) if path.name.endswith(".git") and path.is_dir()]


def _holds_objects(objects: Path) -> bool:
    return any(_inside(one) for one in _inside(objects) if one.name != "info")
