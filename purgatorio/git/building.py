"""Building new packs out of a repository's own. The journal then puts them in place."""

import os
import shutil
import signal
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from purgatorio.cancel import Cancel
from purgatorio.git.bounds import limit_repack
from purgatorio.git.command import failure_of, lines, spawn_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import Oid

_PACK_OBJECTS = ("pack-objects", "-q", "--delta-base-offset", "--window-memory=64m")


class ShareUsedUp(Exception):
    """Git was stopped, since other repositories wait for their turn and share the disk."""


@contextmanager
def workshop(data: DataDirectory, keep: bool = False) -> Iterator[Repository]:
    """An empty scratch repository. With `keep`, it outlives a block that ends well."""
    with ExitStack() as cleanup:
        repository = Repository(data.scratch())
        cleanup.callback(shutil.rmtree, repository.path, ignore_errors=True)
        repository.create()
        yield repository
        if keep:
            cleanup.pop_all()


def build_packs(
    source: Repository,
    target: Repository,
    wanted: Iterable[str],
    *options: str,
    cancel: Cancel,
    stored_bytes: int | None = None,
) -> frozenset[str]:
    """Pack objects, or with `--revs` histories. Return the new names: none if nothing was left.

    With `stored_bytes`, git may work only as much as a repository of that size deserves.
    """
    arguments = (*_PACK_OBJECTS, "--non-empty", *options, str(target.pack_directory / "pack"))
    with spawn_git(source.path, arguments, cancel) as git:
        if stored_bytes is not None:
            limit_repack(git.pid, stored_bytes)
        names, complaint = git.communicate(lines(list(wanted)))
    cancel.check()
    if stored_bytes is not None and -git.returncode in (signal.SIGXCPU, signal.SIGXFSZ):
        raise ShareUsedUp
    if git.returncode != 0:
        raise failure_of(git.returncode, complaint)
    return frozenset(f"pack-{name}" for name in names.decode().split())


def stream_pack(
    source: Repository,
    tips: Iterable[Oid],
    beyond: Iterable[Oid],
    *options: str,
    cancel: Cancel,
    env: Mapping[str, str] | None = None,
) -> Generator[bytes, None, None]:
    """The history of `tips`, less that of `beyond`, for a quarantine."""
    arguments = (*_PACK_OBJECTS, "--revs", "--stdout", *options)
    with (
        open(os.memfd_create("log"), "w+b") as log,  # A pipe that nobody reads could fill up.
        spawn_git(source.path, arguments, cancel, env, log) as git,
    ):
        assert git.stdin is not None and git.stdout is not None
        with suppress(BrokenPipeError), git.stdin:
            git.stdin.write(lines([*tips, "--not", *beyond]))
        while chunk := git.stdout.read(1 << 16):
            yield chunk
        if git.wait() != 0:
            log.seek(0)
            raise failure_of(git.returncode, log.read())
