"""The data directory: where things are, and who may write there."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from purgatorio.errors import PurgatorioError
from purgatorio.git.files import move
from purgatorio.git.repository import Repository
from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.nip34.address import RepoAddress

HOSTED, WITHDRAWN, DAMAGED = "git", "withdrawn", "damaged"


class DirectoryInUse(PurgatorioError):
    """Another process is writing to the data directory."""


@dataclass(frozen=True, slots=True)
class DataDirectory:
    root: Path

    def __post_init__(self) -> None:
        is_normal = isinstance(self.root, Path) and self.root.is_absolute()
        if not is_normal or ".." in self.root.parts:
            object.__setattr__(self, "root", Path(os.path.abspath(self.root)))

    @property
    def database(self) -> Path:
        return self.root / "events.sqlite"

    @property
    def journal(self) -> Path:
        return self.root / "journal"

    @property
    def operator_key(self) -> Path:
        return self.root / "operator.key"

    @property
    def settings_copy(self) -> Path:
        """The settings file that it was last served with, for backups."""
        return self.root / "served-with.toml"

    @property
    def private_mark(self) -> Path:
        return self.root / "private"

    @property
    def is_private(self) -> bool:
        return os.path.exists(self.private_mark)

    @property
    def damaged(self) -> Path:
        return self.root / DAMAGED

    @property
    def empty_repository(self) -> Repository:
        """Stands in for repositories that do not exist yet."""
        return Repository(self.root / "tmp/empty.git")

    def repository(self, repo: RepoAddress) -> Repository:
        return _hosted(self.root, repo)

    def withdrawn(self, repo: RepoAddress) -> Repository:
        return Repository(_path_of(repo, f"{self.root}/{WITHDRAWN}"))

    def find(self, repo: RepoAddress) -> Repository | None:
        """Where it is right now: it can be withdrawn or brought back at any moment."""
        if (hosted := self.repository(repo)).exists():
            return hosted
        return withdrawn if (withdrawn := self.withdrawn(repo)).exists() else None

    def wherever(self, repo: RepoAddress) -> Repository:
        return self.find(repo) or self.repository(repo)

    def aside(self, repo: RepoAddress) -> Path:
        """Where its packs are kept when they are found damaged."""
        return _path_of(repo, str(self.damaged))

    def repositories_in(self, *homes: str) -> dict[Path, RepoAddress | None]:
        """What lies in these folders; None where the path is not one that a repository has."""
        patterns = (f"{home}/{depth}/*.git" for home in homes for depth in ("*", "prs/*"))
        return {path: _address_at(path) for one in patterns for path in self.root.glob(one)}

    def everywhere(self) -> set[RepoAddress]:
        """The repositories of which anything is on disk, in whatever place."""
        return set(filter(None, self.repositories_in(HOSTED, WITHDRAWN, DAMAGED).values()))

    def contributor_repos(self) -> list[RepoAddress]:
        return [repo for repo in self.repositories_in(HOSTED).values() if repo and repo.contributor]

    def scratch(self) -> Path:
        """A new directory on the same file system, which the next start-up removes."""
        return Path(tempfile.mkdtemp(dir=f"{self.root}/tmp"))

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def owned_by(self, repo: RepoAddress) -> list[Repository]:
        """All repositories of its owner, in whatever place."""
        homes = (f"git/{repo.npub}", f"withdrawn/{repo.npub}", f"git/prs/{repo.owner}")
        return [Repository(path) for home in homes for path in (self.root / home).glob("*.git")]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system lets go of the lock if the process dies."""
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise DirectoryInUse(
                    f"{self.root} is in use by another purgatorio process;"
                    " stop that one, or choose another directory with --data"
                ) from None
            yield

    def check_one_file_system(self) -> None:
        """Repositories and packs move between its folders by renames and hard links."""
        for name in ("git", "git/prs", "withdrawn", "damaged", "journal", "tmp"):
            folder = self.root / name
            if folder.exists() and folder.stat().st_dev != self.root.stat().st_dev:
                raise PurgatorioError(
                    f"{folder} is on another file system than {self.root};"
                    " move the whole data directory there instead"
                )

    def reset_scratch(self) -> None:
        # Only our own names go: the directory may have held a `tmp` before we came.
        for leftover in self.root.glob("tmp/tmp????????"):
            shutil.rmtree(leftover, ignore_errors=True)
        if not (empty := self.empty_repository).exists():
            empty.path.parent.mkdir(exist_ok=True)
            self.create(empty)

    def ensure(self, repo: RepoAddress) -> Repository:
        """Make the repository exist, bringing it back if it was withdrawn."""
        repository = self.repository(repo)
        if repository.exists():
            return repository
        if self.withdrawn(repo).exists():
            move(self.withdrawn(repo).path, repository.path)
        else:
            self.create(repository)
        return repository

    def remove(self, repo: RepoAddress) -> None:
        """Delete the repository, or put it aside if it was ever served."""
        repository = self.repository(repo)
        if not repository.exists():
            return
        if repository.was_served():
            self.discard_withdrawn(repo)
            now = time.time()  # The clock that later says how long ago this was.
            os.utime(repository.path, (now, now))
            move(repository.path, self.withdrawn(repo).path)
        else:
            self.delete(repository.path)

    def discard_withdrawn(self, repo: RepoAddress) -> None:
        self.delete(self.withdrawn(repo).path)

    def delete_put_aside(self, home: str, before: float, spared: Container[str]) -> None:
        """What went to `withdrawn` or `damaged` before that Unix time, bar these identifiers."""
        for path in self.repositories_in(home):
            with suppress(FileNotFoundError):  # It has just been announced again.
                if identifier_at(path) not in spared and path.stat().st_mtime < before:
                    self.delete(path)

    def create(self, repository: Repository, quarantine: Path | None = None) -> None:
        """It appears whole or not at all. A `quarantine` with nothing but its packs becomes it."""
        draft = quarantine or self.scratch()
        try:
            Repository(draft).create(f"{quarantine}/pack" if quarantine else None)
            draft.chmod(self.root.stat().st_mode & 0o777)
            move(draft, repository.path)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            raise

    def delete(self, path: Path) -> None:
        # Moved first, so that a kill or a power cut never leaves half a repository in place.
        if path.exists():
            grave = self.scratch()
            move(path, grave)
            shutil.rmtree(grave, ignore_errors=True)


def identifier_at(path: Path) -> str:
    name = path.name.removesuffix(".git")
    with suppress(UnicodeDecodeError):
        return os.fsencode(name).decode()
    return name


def _address_at(path: Path) -> RepoAddress | None:
    owner, is_contributed = path.parent.name, path.parent.parent.name == "prs"
    with suppress(ValueError):
        key = owner if is_contributed else decode_npub(owner)
        return RepoAddress(key, identifier_at(path), is_contributed)
    return None


@lru_cache(maxsize=2048)
def _hosted(root: Path, repo: RepoAddress) -> Repository:
    """Building its paths would cost more than most of what is then done with them."""
    return Repository(_path_of(repo, f"{root}/{HOSTED}"))


def _path_of(repo: RepoAddress, home: str) -> Path:
    """Names are in UTF-8. Earlier releases wrote them in the encoding of the locale."""
    folder = f"{home}/prs/{repo.owner}" if repo.contributor else f"{home}/{repo.npub}"
    name = os.fsdecode(repo.identifier.encode())
    if name != repo.identifier and os.path.exists(f"{folder}/{repo.identifier}.git"):
        name = repo.identifier
    return Path(f"{folder}/{name}.git")
