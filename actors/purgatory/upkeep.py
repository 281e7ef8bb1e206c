"""Repacks repositories, one at a time, and tidies the store."""

from collections import OrderedDict
from functools import partial

from purgatorio.actors.purgatory.context import Context, log
from purgatorio.actors.purgatory.edit import Edit
from purgatorio.actors.purgatory.family import Family
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.actors.purgatory.pushes import Pushes
from purgatorio.actors.purgatory.rounds import Rounds
from purgatorio.git.repack import Repacked
from purgatorio.messages.base import Ticket
from purgatorio.messages.chores import PurgeWithdrawn, Repack
from purgatorio.messages.purgatory import Failure, Result
from purgatorio.messages.store import Write
from purgatorio.nip34.address import Oid, RepoAddress
from purgatorio.store.changes import Tidy
from purgatorio.text import printable

FIRST_SWEEP_SECONDS = 3600.0
SWEEP_SECONDS = 24 * 3600.0


class Upkeep:
    def __init__(self, context: Context, ledger: Ledger, rounds: Rounds, pushes: Pushes) -> None:
        self._context = context
        self._ledger = ledger
        self._rounds = rounds
        self._pushes = pushes
        self._queue: OrderedDict[RepoAddress, None] = OrderedDict()
        self._busy = False
        self._waiting: list[Ticket | None] = []

    def begin(self) -> None:
        self._context.set_alarm(self._context.after(FIRST_SWEEP_SECONDS), self.sweep, None)

    def sweep(self, ticket: Ticket | None) -> None:
        context = self._context
        context.set_alarm(context.after(SWEEP_SECONDS), self.sweep, None)
        context.send(PurgeWithdrawn())
        # Former states must go first, since each keeps its objects.
        token = context.expect(partial(self._queue_all, ticket))
        context.send(Write(token, (Tidy(context.wall),)))

    def _queue_all(self, ticket: Ticket | None, _: Result) -> None:
        self._waiting.append(ticket)
        for family in self._ledger.families.values():
            pushed_to = (repo for pins in family.pins.values() for repo in pins if repo.contributor)
            self._queue.update(dict.fromkeys([*family.hosted(), *pushed_to]))
        self._next()

    def repack_soon(self, repo: RepoAddress) -> None:
        self._queue[repo] = None
        self._queue.move_to_end(repo, last=False)
        self._next()

    def _next(self) -> None:
        if self._busy:
            return
        if not self._queue:
            while self._waiting:
                self._context.answer(self._waiting.pop(), None)
            return
        self._busy = True
        repo, _ = self._queue.popitem(last=False)
        # After a round, memory and disk agree on what is needed.
        self._rounds.run(
            repo.identifier,
            partial(self._retry_if_incomplete, repo),
            partial(self._start, repo),
            patient=True,
        )

    def _retry_if_incomplete(self, repo: RepoAddress, edit: Edit) -> None:
        if repo in self._ledger.incomplete:
            edit.dirty.add(repo)

    def _start(self, repo: RepoAddress, _: Exception | None) -> None:
        family = self._ledger.family(repo.identifier)
        token = self._context.expect(partial(self._repacked, repo, family.version))
        self._context.send(Repack(token, repo, _objects_in_use(family)))

    def _repacked(self, repo: RepoAddress, version: int, result: Result) -> None:
        if isinstance(result, Repacked):
            self._rounds.run(
                repo.identifier, partial(self._swap, result, version), self._done, patient=True
            )
            return
        if isinstance(result, Failure):
            log.warning("could not repack %s: %s", printable(str(repo)), result.reason)
        self._done(None)

    def _swap(self, repacked: Repacked, version: int, edit: Edit) -> None:
        family, repo = edit.family, repacked.repo
        listing = family.listings.get(repo.owner)
        # A repository whose state was deleted keeps its objects, in case it is signed again.
        served = repo.contributor or (listing is not None and family.is_served(listing))
        quiet = family.version == version and repo not in self._pushes.running
        edit.swap = (repacked, served and quiet)

    def _done(self, _: Exception | None) -> None:
        self._busy = False
        self._next()


def _objects_in_use(family: Family) -> frozenset[Oid]:
    states = (*family.served_states.values(), *family.held_states.values())
    tips = (request.tip for request in family.pull_requests.values())
    pinned = (pin.oid for pins in family.pins.values() for pin in pins.values())
    return frozenset((*tips, *pinned)).union(*(state.oids for state in states))
