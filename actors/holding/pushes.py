"""Pushes: authorised once before the upload, and again when their refs are set."""

import itertools

from purgatorio.actors.flows import Flows
from purgatorio.actors.holding.rounds import Rounds
from purgatorio.actors.holding.rules import pull_refs, pushing
from purgatorio.counting import adjust
from purgatorio.errors import PurgatorioError
from purgatorio.git.quarantine import Quarantine
from purgatorio.messages.base import Failure
from purgatorio.messages.reports import PushPermit
from purgatorio.messages.repositories import PublishPush
from purgatorio.messages.requests import BeginPush
from purgatorio.messages.store import Write
from purgatorio.nostr.event import EventId, is_hex32
from purgatorio.nostr.nip34.address import ZERO_OID, Oid, RepoAddress, is_oid
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.nip34.push import PushRefused, RefUpdate
from purgatorio.store.changes import Mark
from purgatorio.store.feed import DropReason


class Pushes:
    def __init__(self, flows: Flows, rounds: Rounds) -> None:
        self.running: dict[RepoAddress, int] = {}
        self._flows = flows
        self._rounds = rounds
        self._uploading: dict[int, BeginPush] = {}
        self._permits = itertools.count()

    async def begin(self, push: BeginPush) -> PushPermit:
        refs = dict(push.refs)
        changes = tuple(u for u in push.updates if refs.get(u.name, ZERO_OID) != u.new)
        async with self._rounds.visit(push.repo.identifier, _event_ids(push)) as round:
            pushing.authorise(round.facts(), push)
            vouched = any(not c.event_id or c.event_id in round.family.requests for c in changes)
        limit = "max_pack_bytes" if vouched else "max_placeholder_pack_bytes"
        permit = PushPermit(next(self._permits), changes, limit)
        self._uploading[permit.id] = push
        adjust(self.running, push.repo, +1)
        return permit

    def abort(self, permit: int) -> None:
        if push := self._uploading.pop(permit, None):
            adjust(self.running, push.repo, -1)

    async def finish(self, permit: int, quarantine: Quarantine) -> None:
        """After `PushRefused`, the caller discards what is left of the quarantine."""
        push = self._uploading.pop(permit)
        try:
            await self._publish(push, quarantine)
        except Failure as failure:
            raise PushRefused(str(failure)) from None
        finally:
            adjust(self.running, push.repo, -1)

    async def _publish(self, push: BeginPush, quarantine: Quarantine) -> None:
        repo, ids = push.repo, _event_ids(push)
        async with (visit := self._rounds.visit(repo.identifier, ids)) as round:
            state = pushing.authorise_again(round.facts(), push)
            round.look([repo])
            round.realign([repo])
            if repo.contributor:  # Publishing creates it, and a kill must not leave it astray.
                await self._flows.ask(Write((Mark(repo, dirty=True),)))
            tips = frozenset(one.new for one in push.updates if one.event_id and not one.deletes)
            await self._flows.ask(PublishPush(repo.identifier, quarantine, tips))
            facts = round.facts()
            round.apply(pushing.commit(facts, push), facts.policy.settings.sync_delay)
            requests = filter(None, map(round.family.requests.get, ids))
            waiting = {
                request.identifier for request in requests if repo in request.homes_elsewhere
            }
        outcome = await visit.outcome
        if state and (refusal := outcome.refusals.get(state.event.id)):
            raise PushRefused(f"its state was refused: {refusal}")
        if state and outcome.removed.get(state.event.id) is DropReason.CLEARED:
            raise PushRefused("its state was dropped meanwhile; publish it again")
        # A pull request for another identifier may have waited for its commit to arrive here.
        for identifier in sorted(waiting):
            async with self._rounds.visit(identifier) as round:
                round.look()

    async def hold_placeholder(self, repo: RepoAddress, event_id: EventId, oid: Oid) -> None:
        if not (is_hex32(event_id) and is_oid(oid)):
            raise PurgatorioError("a placeholder needs an event id and an object id, in hex")
        async with self._rounds.visit(repo.identifier, [event_id]) as round:
            pushing.check_pull_refs(round.facts(), repo, [RefUpdate(NOSTR_REFS + event_id, oid)])
            round.apply(pull_refs.place(round.facts(), repo, event_id, oid))


def _event_ids(push: BeginPush) -> list[EventId]:
    return [update.event_id for update in push.updates if update.event_id]
