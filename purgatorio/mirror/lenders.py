"""What `--from` names: places that may have git objects. Their refs count for nothing."""

import os
import re
import select
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError
from purgatorio.git.command import GitError, run_git, spawn_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.settings import Settings
from purgatorio.text import printable

Lent = Mapping[RepoAddress, Sequence[Path]]
"""The `objects` directories to look in for each repository, if any."""

_URL = re.compile(r"[^/]+:")
"""As git tells one from a path."""
_MOST_COMPARED = 32
_FETCH = (
    *("-c", f"core.hooksPath={os.devnull}", "fetch", "--progress", "--prune", "--no-tags"),
    *("--no-auto-maintenance", "--no-recurse-submodules", "--no-write-commit-graph", "--"),
)


class Lender(Protocol):
    name: str

    def lend(self, repos: Sequence[RepoAddress], cancel: Cancel) -> Lent:
        """Raises `PurgatorioError`."""

    def close(self) -> None: ...


def lender_at(text: str, settings: Settings) -> Lender:
    """Raises `PurgatorioError` for a path with no repository."""
    if os.path.isdir(text):
        return LocalRepository(text)
    if os.path.isfile(text):  # A bundle.
        return RemoteRepository(os.path.abspath(text), settings)
    if _URL.match(text):
        return RemoteRepository(text, settings)
    raise PurgatorioError(f"cannot use --from {printable(text)}: no such directory, and not a URL")


class LocalRepository:
    """Read in place, so objects that no ref reaches are found too."""

    def __init__(self, text: str) -> None:
        self.name = text
        path = Path(os.path.abspath(text))
        try:
            env = {"GIT_DIR": ".git" if (path / ".git").exists() else "."}
            found = run_git(path, "rev-parse", "--git-path", "objects", env=env)
        except (GitError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise PurgatorioError(f"cannot use --from {printable(text)}: {cause}") from None
        self._objects = path / os.fsdecode(found.removesuffix(b"\n"))

    def lend(self, repos: Sequence[RepoAddress], cancel: Cancel) -> Lent:
        return dict.fromkeys(repos, (self._objects,))

    def close(self) -> None:
        pass


class RemoteRepository:
    """Fetched into a scratch repository by the user's own git, with its keys and settings."""

    def __init__(self, url: str, settings: Settings) -> None:
        self.name = re.sub(r"(?i)^(https?://)[^/]*@", r"\1", url)
        self._url, self._idle_seconds = url, settings.fetch_idle_seconds
        self._data = DataDirectory(settings.data)
        self._scratch: Path | None = None
        self._compared: dict[Path, None] = {}

    def lend(self, repos: Sequence[RepoAddress], cancel: Cancel) -> Lent:
        if self._scratch is None:
            self._scratch = self._data.scratch()
            Repository(self._scratch).create()
        objects = self._scratch / "objects"
        try:
            self._spare_what_is_here(objects, repos)
            self._fetch(self._scratch, cancel)
        except BaseException:
            self.close()
            raise
        return dict.fromkeys(repos, (objects,))

    def close(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch, self._compared = None, {}

    def _spare_what_is_here(self, objects: Path, repos: Sequence[RepoAddress]) -> None:
        """Git does not fetch what its alternates have."""
        for repository in map(self._data.repository, repos):
            if len(self._compared) < _MOST_COMPARED and repository.packs():
                self._compared[repository.path / "objects"] = None
        paths = (os.fsencode(os.path.relpath(path, objects)) for path in self._compared)
        (objects / "info").mkdir(exist_ok=True)
        (objects / "info/alternates").write_bytes(b"\n".join(p for p in paths if b"\n" not in p))

    def _fetch(self, scratch: Path, cancel: Cancel) -> None:
        arguments, said = (*_FETCH, self._url, "+refs/*:refs/*"), b""
        with spawn_git(scratch, arguments, cancel, _users_environment(scratch)) as git:
            assert git.stderr is not None
            # An ssh that stays on for later connections keeps the pipe open after git has ended.
            while git.poll() is None or select.select([git.stderr], [], [], 0)[0]:
                if not select.select([git.stderr], [], [], self._idle_seconds)[0]:
                    if git.poll() is None:
                        raise GitError("it went silent (fetch-idle-seconds)")
                elif more := os.read(git.stderr.fileno(), 1 << 16):
                    said = (said + more)[-4096:]
                else:
                    break
            if git.wait() != 0:
                cancel.check()
                raise GitError(_cause(said).replace(self._url, self.name))


def _users_environment(repository: Path) -> dict[str, str | None]:
    """All of it, but for what would point git at another repository, as in a hook."""
    ours = ("GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_PARAMETERS")
    local = run_git(repository, "rev-parse", "--local-env-vars").decode().split()
    return {
        **dict.fromkeys(ours),
        **os.environ,
        **dict.fromkeys(name for name in local if not name.startswith("GIT_CONFIG_")),
        "GIT_DIR": ".",
        "GIT_TERMINAL_PROMPT": "0",
        "LC_ALL": "C",
    }


def _cause(said: bytes) -> str:
    """Git's verdict, after ssh's reason for it and without the general advice that follows."""
    lines = said.decode(errors="replace").strip().splitlines()
    last = next((n for n, line in enumerate(lines) if line.startswith("fatal:")), len(lines) - 1)
    return printable("; ".join(filter(None, lines[max(0, last - 2) : last + 1]))) or "git failed"
