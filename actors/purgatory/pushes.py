"""Authorising pushes: once before the upload, and again when its refs are set."""

import itertools
from collections import Counter
from dataclasses import replace
from functools import partial

from purgatorio.actors.purgatory import admission, pins
from purgatorio.actors.purgatory.context import Context
from purgatorio.actors.purgatory.edit import Edit
from purgatorio.actors.purgatory.family import Family
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.actors.purgatory.rounds import Rounds
from purgatorio.counting import adjust
from purgatorio.errors import PurgatorioError
from purgatorio.git.quarantine import Quarantine
from purgatorio.messages.base import Ticket
from purgatorio.messages.purgatory import Failure, Result
from purgatorio.messages.reports import PushPermit
from purgatorio.messages.repository import PublishPush
from purgatorio.messages.requests import BeginPush, HoldPlaceholder
from purgatorio.nip34.address import ZERO_OID, RepoAddress, is_oid
from purgatorio.nip34.pull_request import NOSTR_REFS
from purgatorio.nip34.push import PushRefused, RefUpdate, check_names, check_signed
from purgatorio.nip34.state import State
from purgatorio.nostr.event import EventId, is_hex32

MAX_PLACEHOLDERS_PER_PUSH = 32


class Pushes:
    def __init__(self, context: Context, ledger: Ledger, rounds: Rounds) -> None:
        self.running: Counter[RepoAddress] = Counter()
        self._context = context
        self._ledger = ledger
        self._rounds = rounds
        self._uploading: dict[int, BeginPush] = {}
        self._finishing: dict[int, BeginPush] = {}
        """Handed over, and dropped from here if their objects go with a removed repository."""
        self._permits = itertools.count()

    def begin(self, push: BeginPush, ticket: Ticket | None) -> None:
        def decide(trouble: Exception | None) -> None:
            try:
                self._context.answer(ticket, trouble or self._permit(push))
            except PushRefused as refusal:
                self._context.answer(ticket, refusal)

        # Between rounds, since one under way may be dropping objects that the push builds on.
        self._rounds.run(push.repo.identifier, lambda _: None, decide, optional=True)

    def _permit(self, push: BeginPush) -> PushPermit:
        changes = self._authorise(push)
        known = self._ledger.pull_request
        vouched = any(not change.event_id or known(change.event_id) for change in changes)
        limit = "max_pack_bytes" if vouched else "max_placeholder_pack_bytes"
        permit = PushPermit(next(self._permits), changes, limit)
        self._uploading[permit.id] = push
        adjust(self.running, push.repo, +1)
        return permit

    def abort(self, permit: int) -> None:
        if push := self._uploading.pop(permit, None):
            adjust(self.running, push.repo, -1)

    def finish(self, permit: int, quarantine: Quarantine, ticket: Ticket | None) -> None:
        """If this raises, the quarantine is still the caller's to discard."""
        self._authorise_again(self._uploading[permit])
        push = self._finishing[permit] = self._uploading.pop(permit)
        token = self._context.expect(partial(self._published, permit, push, ticket))
        self._context.send(PublishPush(push.repo.identifier, token, quarantine))

    def round_ended(self, edit: Edit) -> None:
        if edit.removed:
            self._finishing = {
                n: p for n, p in self._finishing.items() if p.repo not in edit.removed
            }

    def hold_placeholder(self, edit: Edit, request: HoldPlaceholder) -> None:
        if not (is_hex32(request.event_id) and is_oid(request.oid)):
            raise PurgatorioError("a placeholder needs an event id and an object id, in hex")
        self._check_pull_refs(request.repo, [RefUpdate(NOSTR_REFS + request.event_id, request.oid)])
        pins.place(edit, request.repo, request.event_id, request.oid)

    def _published(
        self, permit: int, push: BeginPush, ticket: Ticket | None, result: Result
    ) -> None:
        def done(error: Exception | None) -> None:
            self._finishing.pop(permit, None)
            adjust(self.running, push.repo, -1)
            self._context.answer(ticket, error)

        if isinstance(result, Failure):
            done(PushRefused(result.reason))
            if push.repo.contributor:  # It may have been created, and must go again.
                self._rounds.run(push.repo.identifier, lambda edit: edit.dirty.add(push.repo))
        else:
            self._rounds.run(push.repo.identifier, partial(self._commit, permit, push), done)

    def _commit(self, permit: int, push: BeginPush, edit: Edit) -> None:
        # Even if the push is refused now, its objects are here and its repository may be new.
        edit.dirty |= {push.repo, *edit.family.lacking}
        edit.survey = True
        if permit not in self._finishing:
            raise PushRefused("the repository was removed during the push; push again")
        for change in self._authorise_again(push):
            if change.event_id is None:
                continue
            if change.deletes:
                edit.unpin(push.repo, change.event_id)
            else:
                pins.place(edit, push.repo, change.event_id, change.new)
        signed = any(update.event_id is None for update in push.updates)
        if signed and (listing := edit.family.listings.get(push.repo.owner)):
            admission.keep_alive(edit, listing, self._context.settings.sync_delay)

    def _authorise_again(self, push: BeginPush) -> list[RefUpdate]:
        """The refs may have moved during the upload. Return what would change them now."""
        family = self._ledger.families.get(push.repo.identifier)
        layout = family.layouts().get(push.repo) if family else None
        refs = (*layout.pull_refs, *(layout.state.refs if layout.state else ())) if layout else ()
        try:
            self._authorise(replace(push, refs=refs))
        except PushRefused:
            self._authorise(push)  # The disk may have lagged behind the state.
        now = dict(refs)
        return [update for update in push.updates if now.get(update.name, ZERO_OID) != update.new]

    def _authorise(self, push: BeginPush) -> tuple[RefUpdate, ...]:
        """Return the commands that change something, or raise `PushRefused`."""
        repo, settings = push.repo, self._context.settings
        family = self._ledger.families.get(repo.identifier) or Family(repo.identifier)
        if settings.read_only:
            raise PushRefused("this server is a read-only archive")
        hosted = settings.contributor_repos if repo.contributor else family.is_hosted(repo.owner)
        if not hosted or self._context.policy.denies(repo):
            raise PushRefused("this server does not host the repository; announce it first")
        check_names(push.updates, repo.contributor)
        refs = dict(push.refs)
        check_signed(refs, push.updates, _states_in_force(family, repo))
        self._check_pull_refs(repo, [update for update in push.updates if update.event_id])
        return tuple(u for u in push.updates if refs.get(u.name, ZERO_OID) != u.new)

    def _check_pull_refs(self, repo: RepoAddress, updates: list[RefUpdate]) -> None:
        placeholders = 0
        for update in updates:
            event_id: EventId = update.name.removeprefix(NOSTR_REFS)
            request = self._ledger.pull_request(event_id)
            if request is None:
                placeholders += not update.deletes
            elif update.new != request.tip:
                raise PushRefused(f"{update.name} must be the commit in its pull request's c tag")
            elif repo.contributor and self._context.policy.contributor_repo(request) != repo:
                raise PushRefused(
                    f"{update.name} belongs to a pull request whose author, identifier"
                    " or clone URL is not this repository's"
                )
        if placeholders > MAX_PLACEHOLDERS_PER_PUSH:
            raise PushRefused(
                f"one push may have {MAX_PLACEHOLDERS_PER_PUSH} refs whose pull requests are"
                " not published yet; publish the events first"
            )
        limit = self._context.settings.max_held_events
        if placeholders > max(0, limit - self._ledger.placeholder_count):
            raise PushRefused(
                f"{limit} refs here await their pull request already (max-held-events);"
                " publish the event first"
            )


def _states_in_force(family: Family, repo: RepoAddress) -> list[State]:
    """The held states that are newer than the current one, the newest first, and then that."""
    if repo.contributor:
        return []
    held, current = family.held_states_for(repo.owner), family.current_state(repo.owner)
    if current is None:
        return held
    return [*(state for state in held if state.event.outranks(current.event)), current]
