"""A server learns of damage when a clone fails. A mirror has no clients, so it has to look.

Reading every object every night would take too long. So a repository whose files have the sizes
and times that they had when it was last found whole is passed over, and any other gets the checks
of `verify`. A bit that flips without a change of either is for the daily upkeep to find.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.admin.snapshot import Snapshot, compare, pack_faults
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.align import Layout
from purgatorio.git.directory import HOSTED
from purgatorio.git.repository import Repository
from purgatorio.git.salvage import readable_refs, unreadable
from purgatorio.mirror.ledger import Checked, Files, Ledger, digest
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.state import State, is_branch_or_tag
from purgatorio.store import overview
from purgatorio.store.audit import check_rows, damage_to
from purgatorio.store.records import former_objects, history
from purgatorio.text import count_of

FORGOTTEN = (
    "the database has lost its events and former states; if no source has it, move it out of git/"
)


class Damage(Struct, frozen=True):
    problem: str
    needs: frozenset[Oid]
    """What the repository should have, with former states."""
    needs_salvage: bool = False
    """Its packs or its own files are at fault, so fetching what is missing would not do."""
    may_realign: bool = True


class Inspection:
    """It only reads the repositories. `on_turn` is called before each slow step, and may raise."""

    def __init__(
        self,
        system: System,
        is_wanted: Callable[[sqlite3.Connection, RepoAddress], bool],
        on_turn: Callable[[], object],
    ) -> None:
        self.ledger = Ledger.load(system.data)
        self.files: dict[RepoAddress, Files] = {}
        """Of every repository that the database knows, as last seen."""
        self.wanted: set[RepoAddress] = set()
        """Those of them that are not left out."""
        self.damaged: dict[RepoAddress, Damage] = {}
        self.mended: dict[RepoAddress, str] = {}
        """With what was wrong."""
        self.losses: dict[RepoAddress, str] = {}
        """Repositories that may be whole today, but can no longer give a former state back."""
        self.in_database: str | None = None
        """What is wrong with the stored events."""
        self._system, self._data = system, system.data
        self._is_wanted, self._on_turn = is_wanted, on_turn
        self._began_ns = time.time_ns()

    @property
    def served(self) -> set[RepoAddress]:
        marked = {repo for repo, files in self.files.items() if "git-daemon-export-ok" in files}
        return {repo for repo in marked | self.damaged.keys() if not repo.contributor}

    def problems(self, database: sqlite3.Connection) -> dict[RepoAddress, str]:
        """All that is wrong now, with what the engine has found by itself."""
        lacking = self.wanted.intersection(overview.incomplete(database, sys.maxsize))
        found = dict.fromkeys(lacking, "it lacks objects") | self.losses
        found |= {repo: damage.problem for repo, damage in self.damaged.items()}
        return dict(sorted(found.items()))

    def with_lost_states(self) -> list[RepoAddress]:
        checked = self.ledger.checked
        keys = {key for key in checked if checked[key].lost}
        return [repo for repo in self.wanted if digest(repo) in keys] if keys else []

    def crowded(self, max_packs: int) -> list[RepoAddress]:
        return [
            repo
            for repo, files in self.files.items()
            if sum(name.endswith(".pack") for name in files) >= max_packs
            and repo not in self.damaged
        ]

    def look_at_all(self, trust_new_packs: bool, moved: Container[str] | None = None) -> None:
        """Packs that came during this run have just passed the quarantine, and can be trusted.

        Given the identifiers under which refs have `moved`, it keeps its last list of the others'
        files. Any change to those is left for the next run to find.
        """
        earlier = self.files
        self._list_files(moved)
        before, self.ledger.checked = self.ledger.checked, {}
        changed = []
        for repo, files in self.files.items():
            key = digest(repo)
            if known := before.pop(key, None):
                self.ledger.checked[key] = known
            elif trust_new_packs and repo not in earlier and self._has_made(files):
                known = self.ledger.checked[key] = Checked(files)
            is_in_doubt = known is None or known.files != files or repo in self.damaged
            if is_in_doubt and repo in self.wanted:
                changed.append(repo)
        if before:
            self._note_forgotten(before)
        self._examine(changed, trust_new_packs, self._on_turn)

    def look_once_more(self, at_refs: bool) -> None:
        """For a run whose time is up: check what was damaged, or has refs that look wrong."""
        self._list_files()
        suspects = self._with_wrong_refs() if at_refs else []
        self._examine({*self.damaged, *suspects}, False, lambda: None)

    def look_at_database(self) -> None:
        """It checks every signature, so once a day is enough."""
        with self._system.reading() as database:
            if faults := damage_to(database):
                self.in_database = f"the database is damaged: {faults[0]}"
            elif rows := check_rows(database)[1]:
                damaged = count_of(len(rows), "damaged event")
                self.in_database = f"the database has {damaged}; run verify --repair, then mirror"

    def _with_wrong_refs(self) -> Iterator[RepoAddress]:
        """Far quicker than reading their packs."""
        known = self.ledger.checked
        changed = [
            repo
            for repo in self.wanted
            if digest(repo) not in known or known[digest(repo)].files != self.files[repo]
        ]
        with self._system.reading() as database:
            snapshot = Snapshot.take(database, only={repo.identifier for repo in changed})
        for repo in snapshot.layouts.keys() & changed:
            if any(self._problem(snapshot, repo, trust_packs=True)):
                yield repo

    def _has_made(self, files: Files) -> bool:
        """Whether this run has made a repository, and not just brought a withdrawn one back."""
        return "git-daemon-export-ok" in files and self._has_only_added_packs({}, files)

    def _has_only_added_packs(self, before: Files, now: Files) -> bool:
        return all(
            now.get(name) == before[name] if name in before else now[name][1] >= self._began_ns
            for name in before.keys() | now.keys()
            if name.endswith((".pack", ".idx"))
        )

    def _list_files(self, moved: Container[str] | None = None) -> None:
        with self._system.reading() as database:
            repos = overview.repositories(database)
            self.wanted = {repo for repo in repos if self._is_wanted(database, repo)}
        earlier, self.files = self.files, {}
        for repo in repos:
            is_as_before = moved is not None and repo.identifier not in moved and repo in earlier
            files = earlier[repo] if is_as_before else _files_of(self._data.repository(repo))
            self.files[repo] = files
        self.damaged = {repo: one for repo, one in self.damaged.items() if repo in self.files}

    def _note_forgotten(self, unknown: dict[str, Checked]) -> None:
        """The database no longer knows these. If they had been withdrawn, they would have moved."""
        with self._system.reading() as database:
            for repo in filter(None, self._data.repositories_in(HOSTED).values()):
                if (key := digest(repo)) in unknown and self._is_wanted(database, repo):
                    self.ledger.checked[key] = unknown[key]
                    self.losses[repo] = FORGOTTEN

    def _examine(
        self, repos: Collection[RepoAddress], trust_new_packs: bool, on_turn: Callable[[], object]
    ) -> None:
        if not repos:
            return
        with self._system.reading() as database:
            snapshot = Snapshot.take(database, only={repo.identifier for repo in repos})
            for repo in repos:
                on_turn()
                # A dormant announcement has no layout, and the engine is changing a dirty one.
                if repo in snapshot.layouts and repo not in snapshot.dirty:
                    self._judge(database, snapshot, repo, trust_new_packs)

    def _judge(
        self, database: sqlite3.Connection, snapshot: Snapshot, repo: RepoAddress, trust: bool
    ) -> None:
        repository, layout = self._data.repository(repo), snapshot.layouts[repo]
        files, known = self.files[repo], self.ledger.checked.get(digest(repo), Checked({}))
        trust = trust and repo not in self.damaged
        trust = trust and self._has_only_added_packs(known.files, files)
        fault, difference = self._problem(snapshot, repo, trust)
        problem = fault or difference

        if problem is None:
            lost = [] if trust and not known.lost else _lost_states(database, repository, repo)
            if new := set(lost).difference(known.lost):
                self.losses[repo] = f"the objects of {count_of(len(new), 'former state')} are lost"
            self.ledger.checked[digest(repo)] = Checked(files, lost)
            if damage := self.damaged.pop(repo, None):
                self.mended.setdefault(repo, damage.problem)
        elif _files_of(repository) == files:  # Else a fetch or a repack has come between.
            earlier = self.damaged.get(repo)
            self.damaged[repo] = Damage(
                earlier.problem if earlier else problem,
                layout.oids | former_objects(database, repo),
                needs_salvage=fault is not None and repository.exists(),
                may_realign=not _would_lose_branches(repository, layout),
            )

    def _problem(
        self, snapshot: Snapshot, repo: RepoAddress, trust_packs: bool
    ) -> tuple[str | None, str | None]:
        """A fault in its own files, or else how it differs from what is signed."""
        repository = self._data.repository(repo)
        try:
            fault = unreadable(repository) or (None if trust_packs else _fault_in_packs(repository))
            if fault:
                return fault, None
            return None, _difference(repository, snapshot.layouts[repo], snapshot.promised(repo))
        except (OSError, PurgatorioError) as error:
            return cause_of(error), None


def _files_of(repository: Repository) -> Files:
    """Directories are listed too, since git needs even the empty ones."""
    files: Files = {}
    directories = [""]
    for directory in directories:
        with suppress(OSError), os.scandir(f"{repository.path}/{directory}") as entries:
            for entry in entries:
                name = ascii(directory + entry.name)[1:-1]  # JSON cannot hold every file name.
                if entry.is_dir(follow_symlinks=False):
                    directories.append(f"{directory}{entry.name}/")
                    files[name] = (0, 0)
                else:
                    status = entry.stat()
                    files[name] = (status.st_size, status.st_mtime_ns)
    return files


def _fault_in_packs(repository: Repository) -> str | None:
    indexed = repository.packs()
    for file in repository.pack_directory.glob("pack-*.pack"):
        if file.stem not in indexed:
            return f"{file.stem} has lost its index"
    return _first(pack_faults(repository))


def _difference(repository: Repository, layout: Layout, promised: frozenset[Oid]) -> str | None:
    if layout.served and not repository.was_served():
        return "git-daemon-export-ok is missing"
    return _first(compare(repository, layout, promised))


def _first(findings: Iterable[tuple[str, str]]) -> str | None:
    return min(findings, default=(None, None))[1]


def _lost_states(
    database: sqlite3.Connection, repository: Repository, repo: RepoAddress
) -> list[str]:
    states = [State.parse(former.state) for former in history(database, repo)]
    here = repository.present(oid for state in states for oid in state.oids)
    return [state.event.id for state in states if not state.oids <= here]


def _would_lose_branches(repository: Repository, layout: Layout) -> bool:
    """If it is the database that has lost the state, the branches are all that is left of it."""
    if layout.state or not repository.exists():
        return False
    return any(map(is_branch_or_tag, readable_refs(repository)))
