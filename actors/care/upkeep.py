"""Repacks repositories, looks for damage in them, and tidies the store."""

import math
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Container, Iterable
from contextlib import asynccontextmanager, suppress
from sqlite3 import Connection

from msgspec.structs import replace

from purgatorio.actors.flows import Flow, Flows, Promise, log
from purgatorio.actors.holding.expiry import Expiry
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.messages.base import Failure
from purgatorio.messages.packer import DeleteWithdrawn, Examine, Repack
from purgatorio.messages.reports import RepoStatus
from purgatorio.messages.repositories import SwapPacks
from purgatorio.messages.store import Maintain, Write
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, Pubkey
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.reserves import GUEST, OPERATOR, Claim, reserve_of
from purgatorio.settings import DAY, GIB
from purgatorio.store.changes import Tidy
from purgatorio.store.database import empty_log, shrink
from purgatorio.store.families import pulled_objects
from purgatorio.store.overview import repositories
from purgatorio.store.records import former_objects
from purgatorio.store.usage import bytes_in_packs, claim_of
from purgatorio.text import printable

FIRST_SWEEP_SECONDS = 3600.0
SWEEP_SECONDS = 24 * 3600.0
MOST_DAYS_UNCHECKED = 30

_CHECKED_A_DAY = GIB
_TRUST_AFTER_SECONDS = 3600.0


class Upkeep:
    def __init__(
        self,
        flows: Flows,
        rounds: Rounds,
        expiry: Expiry,
        pushing: Container[RepoAddress],
        mend: Callable[[RepoAddress, str], Flow],
    ) -> None:
        self._flows = flows
        self._rounds = rounds
        self._expiry = expiry
        self._pushing = pushing
        self._mend = mend
        self._repacking: set[RepoAddress] = set()
        self._is_packer_busy = False
        self._in_line: dict[Promise[None], tuple[Claim, Pubkey]] = {}
        self._seconds_taken: Counter[Pubkey] = Counter()
        """Of the packer's time, since the last sweep."""
        self._wall_offset = math.inf
        """How far the wall clock is ahead of running time, as far as we believe it."""
        self._ahead_since: float | None = None

    def start(self) -> None:
        self._wall_offset = self._flows.wall - self._flows.now
        self._sweep_after(FIRST_SWEEP_SECONDS)

    def _sweep_after(self, seconds: float) -> None:
        self._flows.set_alarm(self._flows.after(seconds), Upkeep.sweep, self)

    def _trusted_wall(self) -> float:
        """A clock that has jumped ahead may be wrong, so it destroys nothing until that lasts."""
        wall, now = self._flows.wall, self._flows.now
        if wall > now + self._wall_offset + 1:
            if self._ahead_since is None:
                self._ahead_since = now
            if now < self._ahead_since + _TRUST_AFTER_SECONDS:
                return now + self._wall_offset
        self._wall_offset, self._ahead_since = wall - now, None
        return wall

    async def sweep(
        self,
        crowded: Iterable[RepoAddress] = (),
        everything: bool = True,
        not_after: float = math.inf,
    ) -> None:
        flows, wall = self._flows, min(self._trusted_wall(), not_after)
        self._seconds_taken.clear()
        self._sweep_after(SWEEP_SECONDS)
        deleting = flows.ask(DeleteWithdrawn(wall))
        with suppress(Failure):  # It is in the log. Former states go first: each keeps its objects.
            await self._expiry.follow(await flows.ask(Write((Tidy(wall),))))
            await self.give_back_room(empty_log)
        for repo in crowded:
            await self.repack(repo)
        if everything:
            days = math.ceil((1 + await flows.read(bytes_in_packs)) / _CHECKED_A_DAY)
            for repo in await flows.read(repositories):
                turn = zlib.crc32(str(repo).encode()) + int(wall // DAY)
                if turn % min(days, MOST_DAYS_UNCHECKED) or await self._is_sound(repo):
                    await self.repack(repo, crowded=False)
        await flows.until(lambda: not self._repacking)
        await deleting

    async def give_back_room(self, finish: Callable[[Connection], bool]) -> bool:
        """Return whether the log could be emptied too. Until then it has what was erased."""
        while await self._flows.ask(Maintain(shrink)):
            pass
        return await self._flows.ask(Maintain(finish))

    def watch_discussion(self, event: Event) -> None:
        """One alarm a minute at most, and none for what the daily upkeep will reach first."""
        flows, expiration = self._flows, event.expiration
        if event.kind in kinds.GIT:  # Its family ends it.
            return
        if expiration is not None and expiration < flows.wall + SWEEP_SECONDS:
            minute = expiration // 60 + 1
            flows.set_alarm(flows.after(minute * 60 - flows.wall), self._tidy, minute)

    async def _tidy(self, _: int) -> None:
        await self._expiry.follow(await self._flows.ask(Write((Tidy(self._trusted_wall()),))))

    @asynccontextmanager
    async def packer_for(self, repo: RepoAddress | None) -> AsyncIterator[None]:
        """The best claim is next, and among equals the first. None is for the operator."""
        flows, owner = self._flows, repo.owner if repo else ""
        claim = GUEST if repo else OPERATOR
        if self._is_packer_busy and repo and not repo.contributor:
            claim = await flows.read(claim_of, owner, flows.wall)
        if self._is_packer_busy:
            self._in_line[turn := flows.promise()] = claim, owner
            await turn
        self._is_packer_busy, began = True, flows.now
        try:
            yield
        finally:
            self._seconds_taken[owner] += round(flows.now - began)
            self._is_packer_busy = bool(self._in_line)
            if self._in_line:
                del self._in_line[turn := min(self._in_line, key=self._place_in_line)]
                turn.keep(None)

    def _place_in_line(self, turn: Promise[None]) -> float:
        claim, owner = self._in_line[turn]
        if claim is not OPERATOR:
            claim = replace(claim, taken=self._seconds_taken[owner])
        return claim.must_leave(reserve_of(SWEEP_SECONDS))

    async def _is_sound(self, repo: RepoAddress) -> bool:
        try:
            async with self.packer_for(repo):
                damage = await self._flows.ask(Examine(repo))
        except Failure as failure:
            damage = str(failure)
        if damage:
            self._flows.start(self._mend(repo, damage))
        return not damage

    async def repack(self, repo: RepoAddress, crowded: bool = True) -> None:
        """Siblings that show one state share the packs of its author's, so that goes first."""
        family = (await self._rounds.load([repo.identifier]))[repo.identifier]
        lender = _lender_of(family, repo)
        if lender in self._repacking or (lender != repo and not crowded):
            return
        self._repacking.add(lender)
        borrowers = (one for one in family.layouts() if _lender_of(family, one) == lender)
        try:
            for one in dict.fromkeys([lender, *borrowers]):
                await self._repack_or_examine(one, lender if one != lender else None)
        finally:
            self._repacking.remove(lender)

    async def _repack_or_examine(self, repo: RepoAddress, lender: RepoAddress | None) -> None:
        try:
            await self._repack(repo, lender)
        except Failure as failure:
            log.warning("could not repack %s: %s", printable(str(repo)), failure)
            async with self._rounds.visit(repo.identifier, patient=True) as round:
                round.realign(round.family.layouts().keys() & {repo})  # Aligning finds damage.

    async def _repack(self, repo: RepoAddress, lender: RepoAddress | None) -> None:
        flows = self._flows
        async with self._rounds.visit(repo.identifier, patient=True) as round:
            round.realign(round.family.incomplete & {repo})
        family, began = round.family, self._trusted_wall()
        states = filter(
            None, [family.current_state(repo.owner), *family.held_states_for(repo.owner)]
        )
        signed = frozenset(oid for state in states for oid in state.oids if not repo.contributor)
        keep = await objects_in_use(flows, family)

        async with self.packer_for(repo):
            repacked = await flows.ask(Repack(repo, keep, signed, lender))

        if repacked is None:
            return
        async with self._rounds.visit(repo.identifier, patient=True) as round:
            # A repository whose state was deleted keeps its objects, in case it is signed again.
            prune = repo.contributor or repo in round.family.hosted(RepoStatus.SERVED)
            try:
                needed = await objects_in_use(flows, round.family)
                needed |= await flows.read(former_objects, repo, began)
                prune = prune and needed <= keep and repo not in self._pushing
            except Failure:
                prune = False
            await flows.ask(SwapPacks(repo.identifier, repacked, prune))


async def objects_in_use(flows: Flows, family: Family) -> frozenset[Oid]:
    subjects = (*family.events.values(), *family.current_states().values())
    named = [one.oids for one in subjects if not isinstance(one, Announcement)]
    pushed = [ref.oid for refs in family.pull_refs.values() for ref in refs.values()]
    return (await flows.read(pulled_objects, family.identifier)).union(pushed, *named)


def _lender_of(family: Family, repo: RepoAddress) -> RepoAddress:
    layouts = family.layouts()
    state = layouts[repo].state if repo in layouts else None
    authors = family.host(state.event.pubkey).repo if state else repo
    return authors if authors in layouts and layouts[authors].state is state else repo
