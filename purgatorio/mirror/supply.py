"""Brings what is missing from the lenders. It enters by quarantine, as any pack does."""

import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self

from purgatorio.actors.library import receive_pack
from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Stopped, cause_of
from purgatorio.git.building import stream_pack
from purgatorio.git.command import GitError, lines, run_git
from purgatorio.git.fetch.contract import FetchResult, describe
from purgatorio.git.repository import Repository
from purgatorio.messages.reports import Explanation
from purgatorio.messages.requests import Explain, GetRepositories, ListDamaged
from purgatorio.mirror.lenders import Lender, Lent
from purgatorio.nostr import kinds
from purgatorio.nostr.event import EventId
from purgatorio.nostr.nip34.address import Oid, RepoAddress, is_oid

log = logging.getLogger("purgatorio.mirror")

_STOP_SECONDS = 2.0
_MOST_DAMAGED = 1000
_COPIES_AT_ONCE = 8

Want = tuple[RepoAddress, Collection[Oid]]


class Supply:
    """It works on a thread of its own, for the length of a `with` block."""

    def __init__(
        self, system: System, lenders: Sequence[Lender], again_seconds: float = 60.0
    ) -> None:
        self.answers: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """By identifier, the last of each lender."""
        self._system, self._lenders, self._again_seconds = system, lenders, again_seconds
        self._tried: set[EventId] = set()
        self._warned: set[tuple[str, str]] = set()
        self._cancel = Cancel()
        self._asked: SimpleQueue[tuple[Future[None], Sequence[Want]]] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cancel.cancel()
        self.ask_later()
        self._thread.join(_STOP_SECONDS)

    def ask_later(self, ahead: Sequence[Want] = ()) -> "Future[None]":
        """Done when the lenders have been asked about everything that is newly held.

        `ahead` is what events will need that have not been submitted yet.
        """
        self._asked.put((done := Future[None](), ahead))
        return done

    def _work(self) -> None:
        again_at = time.monotonic() + self._again_seconds
        while not self._cancel.cancelled:
            done = Future[None]()
            ahead: Sequence[Want] = ()
            with suppress(Empty):
                done, ahead = self._asked.get(timeout=max(0.0, again_at - time.monotonic()))
            if is_due := time.monotonic() >= again_at:  # A state often comes before its push.
                self._tried.clear()
            try:
                self._ask_all(ahead)
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)
            if is_due:
                again_at = time.monotonic() + self._again_seconds
        for lender in self._lenders:
            lender.close()

    def _ask_all(self, ahead: Sequence[Want]) -> None:
        asked: set[EventId] = set()
        for lender in self._lenders:
            self._cancel.check()
            if ahead:
                self._ask(lender, ahead)
            if new := [want for want in self._wants() if want[0] not in self._tried]:
                self._ask(lender, [(repo, missing) for _, repo, missing in new])
            asked.update(event_id for event_id, _, _ in new)
        self._tried |= asked

    def _wants(self) -> Iterator[tuple[EventId, RepoAddress, Collection[Oid]]]:
        """States first, served ones before held: the rest mostly builds on their history."""
        ask = self._system.ask
        for name in {repo.identifier for repo in ask(ListDamaged(_MOST_DAMAGED))}:
            for info in ask(GetRepositories(name)):
                if info.damaged and info.state:
                    yield info.state.event.id, info.address, info.state.oids
        for held in sorted(ask(Explain()), key=lambda one: one.kind != kinds.STATE):
            if held.kind != kinds.ANNOUNCEMENT and not held.parked:
                yield from ((held.id, repo, held.missing) for repo in _destinations(held))

    def _ask(self, lender: Lender, wants: Sequence[Want]) -> None:
        try:
            lent = lender.lend(list(dict.fromkeys(repo for repo, _ in wants)), self._cancel)
        except (PurgatorioError, OSError) as error:
            answer = self._failure(lender, error)
            for repo, _ in wants:
                self.answers[repo.identifier][lender.name] = answer
            return
        # One after the other under an identifier, where each copy may spare the next one work.
        families: defaultdict[str, list[Want]] = defaultdict(list)
        for want in wants:
            families[want[0].identifier].append(want)
        with ThreadPoolExecutor(_COPIES_AT_ONCE, thread_name_prefix="supply") as pool:
            list(pool.map(partial(self._borrow, lender, lent), families.values()))

    def _borrow(self, lender: Lender, lent: Lent, wants: Sequence[Want]) -> None:
        for repo, missing in wants:
            self._cancel.check()
            try:
                objects = lent.get(repo)
                result = self._copy(objects, repo, missing) if objects else FetchResult.MISSING
                if result is not FetchResult.FETCHED:
                    self.answers[repo.identifier][lender.name] = result.summary
            except (PurgatorioError, OSError) as error:
                self.answers[repo.identifier][lender.name] = self._failure(lender, error)

    def _copy(
        self, objects: Sequence[Path], repo: RepoAddress, missing: Collection[Oid]
    ) -> FetchResult:
        data = self._system.data
        repository = data.repository(repo)
        if not repository.exists():  # A contributor's is made by its first pack.
            repository = data.empty_repository
        wanted = set(filter(is_oid, missing))
        wanted -= repository.present(wanted)
        if not wanted:
            return FetchResult.FETCHED
        # Git runs in our repository and only reads the lender's objects, so that none of the
        # lender's settings, hooks or grafts apply.
        env = {
            "GIT_OBJECT_DIRECTORY": str(objects[0]),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join([*map(_quoted, objects[1:]), "objects"]),
        }
        check = ("cat-file", "--batch-check=%(objectname)")
        listing = run_git(repository.path, *check, stdin=lines(sorted(wanted)), env=env)
        if found := sorted(wanted.intersection(listing.decode().splitlines())):
            with closing(_pack(repository, found, env, self._cancel)) as pack:
                receive_pack(self._system, repo, pack)
        if len(found) == len(wanted):
            return FetchResult.FETCHED
        return FetchResult.PARTIAL if found else FetchResult.MISSING

    def _failure(self, lender: Lender, error: Exception) -> str:
        self._cancel.check()
        if isinstance(error, Stopped):
            raise error
        answer = describe(FetchResult.FAILED, cause_of(error))
        if (lender.name, answer) not in self._warned:
            self._warned.add((lender.name, answer))
            log.warning("%s %s", lender.name, answer)
        return answer


def _destinations(held: Explanation) -> Sequence[RepoAddress]:
    """The author's own is enough: the engine copies from there to the others."""
    return [repo for repo in held.repositories if repo.owner == held.author] or held.repositories


def _quoted(path: Path) -> str:
    """For a list of git's, which a colon in an identifier would split."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'


def _pack(
    repository: Repository, oids: list[Oid], env: dict[str, str], cancel: Cancel
) -> Generator[bytes, None, None]:
    """The history of `oids`, less what the repository's branches and tags have."""
    haves = repository.present(repository.branches_and_tags().values())
    try:
        yield from stream_pack(repository, oids, haves, "--thin", cancel=cancel, env=env)
    except GitError as error:
        cause = f"its history is not whole, as in a shallow or partial clone: {error}"
        raise GitError(cause) from None
