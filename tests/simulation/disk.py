"""Repositories as sets of commits, behind the methods that the real actors call."""

import errno
import hashlib
import itertools
from dataclasses import dataclass, field

from purgatorio.errors import PurgatorioError
from purgatorio.git import repack
from purgatorio.git.quarantine import BadPack
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.state import is_branch_or_tag


class History:
    """Every commit that anybody has made."""

    def __init__(self):
        self._ancestry = {}

    def commit(self, parent=None):
        oid = hashlib.sha1(b"%d" % len(self._ancestry)).hexdigest()
        self._ancestry[oid] = self.reachable([parent]) | {oid}
        return oid

    def reachable(self, tips):
        return frozenset().union(*(self._ancestry.get(tip, ()) for tip in tips))


@dataclass
class Files:
    packs: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)
    served: bool = False

    @property
    def objects(self):
        return frozenset().union(*self.packs.values())


class PackDirectory(dict):
    def __truediv__(self, name):
        return name, self[name]


class Repository:
    def __init__(self, disk, shelf, repo):
        self._disk, self._shelf, self._repo = disk, shelf, repo

    @property
    def files(self):
        return self._shelf.get(self._repo) or Files()

    @property
    def pack_directory(self):
        return PackDirectory(self.files.packs)

    def exists(self):
        return self._repo in self._shelf

    def packs(self):
        return frozenset(self.files.packs)

    def present(self, oids):
        return self.files.objects.intersection(oids)

    whole_and_present = present

    def awaits_bitmap(self):
        return False

    def check_packs(self):
        pass

    def size(self, packs):
        return sum(len(self.files.packs[name]) for name in packs) << 17

    def measure(self):
        return self.size(self.files.packs), 0

    def refs(self):
        return dict(self.files.refs)

    def survey(self, oids):
        return self.present(oids), frozenset()

    def branches_and_tags(self, also):
        refs = self.files.refs.items()
        return {name: oid for name, oid in refs if is_branch_or_tag(name) or name in also}

    def update(self, changes, head, served):
        if changes:
            refs = {name: oid for name, oid in (self.files.refs | changes).items() if oid}
            self._disk.before_write()
            self._disk.on_refs(self._repo, refs)
            self.files.refs = refs
        self.files.served |= served

    def head(self):
        return "refs/heads/main"

    def clear_debris(self):
        pass


class Disk:
    """`before_write` may fail a write or kill the process; `on_refs` sees each ref change."""

    def __init__(self, history, before_write, on_refs):
        self.history = history
        self.before_write = before_write
        self.on_refs = on_refs
        self.live, self.aside = {}, {}
        self.once_removed = set()
        self.quarantines = set()
        self.serials = itertools.count(1)

    def free_bytes(self):
        return 1 << 40

    def repository(self, repo):
        return Repository(self, self.live, repo)

    def withdrawn(self, repo):
        return Repository(self, self.aside, repo)

    def find(self, repo):
        return self.wherever(repo) if repo in self.live or repo in self.aside else None

    def wherever(self, repo):
        return self.repository(repo) if repo in self.live else self.withdrawn(repo)

    def objects_under(self, identifier):
        siblings = (files for repo, files in self.live.items() if repo.identifier == identifier)
        return frozenset().union(*(files.objects for files in siblings))

    def ensure(self, repo):
        if repo not in self.live:
            self.before_write()
            self.live[repo] = self.aside.pop(repo, None) or Files()
        return self.repository(repo)

    def remove(self, repo):
        if repo in self.live:
            self.before_write()
            self.once_removed.add(repo)
            if (files := self.live.pop(repo)).served:
                self.aside[repo] = files

    def discard_withdrawn(self, repo):
        self.before_write()
        self.aside.pop(repo, None)

    def change_packs(self, repo, add, drop=()):
        self.before_write()
        kept = {name: pack for name, pack in self.live[repo].packs.items() if name not in drop}
        self.live[repo].packs = kept | dict(add)

    def repack(self, repo, keep):
        files = self.repository(repo).files
        if not files.packs:
            return None
        roots = files.objects.intersection([*keep, *files.refs.values()])
        needed = self.history.reachable(roots)
        return Repacked(repo, None, frozenset(files.packs), needed, files.objects - needed, roots)


class Repacked(repack.Repacked, frozen=True):
    def swap(self, disk, prune):
        files = disk.repository(self.repo).files
        if self.old <= files.packs.keys():
            prune = prune and self.old == files.packs.keys()
            kept = [self.needed] if prune else [self.needed, self.spare]
            packs = [(next(disk.serials), pack) for pack in kept if pack]
            disk.change_packs(self.repo, packs, self.old)


class NothingShut:
    """The simulation has no git to ask which objects are out of reach."""

    def __init__(self, disk):
        self._disk = disk

    def has_nothing_of_its_own(self, copy, original):
        own = self._disk.withdrawn(copy)
        theirs = self._disk.wherever(RepoAddress(original, copy.identifier))
        has_requests = not all(map(is_branch_or_tag, own.refs()))
        return own.exists() and not has_requests and own.files.objects <= theirs.files.objects

    def is_shut(self, *_):
        return False

    hides_anything = check_guest = is_shut

    def barred(self, *_):
        return set()


class Quarantine:
    guest = False

    def __init__(self, disk, repo):
        self.repo = repo
        self._disk = disk
        self._pack = self._history = frozenset()
        disk.quarantines.add(self)

    def receive(self, tips):
        """Take a thin pack: only what the repository lacks."""
        self._history = self._disk.history.reachable(tips)
        self._pack = self._history - self._disk.repository(self.repo).files.objects

    def present(self, oids):
        return self._pack.intersection(oids) | self._disk.repository(self.repo).present(oids)

    def is_empty(self):
        return not self._pack

    def publish(self, may_create):
        disk, repo = self._disk, self.repo
        if self.is_empty():
            return
        repository = disk.ensure(repo) if repo.contributor else disk.repository(repo)
        if not (repository.exists() or may_create):
            raise PurgatorioError("the repository was removed during the transfer")
        if self.present(self._history) != self._history:
            raise BadPack("the repository changed during the transfer")
        pack = (next(disk.serials), self._pack)
        if repository.exists():
            disk.change_packs(repo, [pack])
        else:
            disk.before_write()
            disk.live[repo] = Files(dict([pack]))

    def discard(self):
        self._disk.quarantines.discard(self)


def no_space():
    return OSError(errno.ENOSPC, "No space left on device")
