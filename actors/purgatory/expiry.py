"""The alarms that end an event's stay."""

from functools import partial

from purgatorio.actors.purgatory import removal
from purgatorio.actors.purgatory.context import Context
from purgatorio.actors.purgatory.edit import Edit
from purgatorio.actors.purgatory.hunts import Hunts
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.actors.purgatory.pushes import Pushes
from purgatorio.actors.purgatory.rounds import Rounds
from purgatorio.actors.purgatory.upkeep import SWEEP_SECONDS
from purgatorio.nip34.address import RepoAddress
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.store.changes import Change, Hold, Pin, Remove, Serve, Tidy, Unpin


class Expiry:
    """Follows what is written, so that no rule has to remember an alarm."""

    def __init__(
        self, context: Context, ledger: Ledger, rounds: Rounds, hunts: Hunts, pushes: Pushes
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._rounds = rounds
        self._hunts = hunts
        self._pushes = pushes
        self._lapsing: dict[EventId, Pubkey] = {}

    def round_ended(self, edit: Edit) -> None:
        for change in (*edit.changes, *map(Serve, edit.to_serve.values())):
            self.watch(change)
        for event_id in edit.replaced:
            self.watch(Remove(event_id))
        if edit.newly_lacking:
            until = self._context.after(self._context.settings.hold_seconds)
            self._context.set_alarm(until, self._stop_repairing, edit.family.identifier)

    def watch(self, change: Change) -> None:
        context = self._context
        match change:
            case Hold(event, _, _, expires):
                context.set_alarm(expires, self._event_due, event.id)
                self._watch_expiration_tag(event)
            case Serve(event):
                context.cancel_alarm(self._event_due, event.id)
                self._watch_expiration_tag(event)
            case Remove(event_id):
                context.cancel_alarm(self._event_due, event_id)
                context.cancel_alarm(self._lapsed, event_id)
                self._lapsing.pop(event_id, None)
            case Pin(repo, event_id, _, _, expires) if expires is not None:
                context.set_alarm(expires, self._placeholder_due, (repo, event_id))
            case Pin(repo, event_id) | Unpin(repo, event_id):
                context.cancel_alarm(self._placeholder_due, (repo, event_id))

    def watch_discussion(self, event: Event) -> None:
        """One alarm a minute at most, and none for what the daily upkeep will reach first."""
        context, expiration = self._context, event.expiration
        if expiration is not None and expiration < context.wall + SWEEP_SECONDS:
            minute = expiration // 60 + 1
            context.set_alarm(context.after(minute * 60 - context.wall), self._sweep, minute)

    def _sweep(self, _: int) -> None:
        self._context.record(Tidy(self._context.wall))

    def _watch_expiration_tag(self, event: Event) -> None:
        if (expiration := event.expiration) is not None:
            self._lapsing[event.id] = event.pubkey
            at = self._context.after(expiration - self._context.wall)
            self._context.set_alarm(at, self._lapsed, event.id)

    def _lapsed(self, event_id: EventId) -> None:
        retract = partial(removal.retract, event_id=event_id, author=self._lapsing.pop(event_id))
        if identifier := self._ledger.identifier_of.get(event_id):
            self._rounds.run(identifier, retract)

    def _event_due(self, event_id: EventId) -> None:
        if identifier := self._ledger.identifier_of.get(event_id):
            self._rounds.run(identifier, partial(self._expire, event_id))

    def _expire(self, event_id: EventId, edit: Edit) -> None:
        awaited = self._hunts.awaited_repos(edit.family.identifier)
        removal.expire_event(edit, event_id, awaited.union(self._pushes.running))

    def _placeholder_due(self, ref: tuple[RepoAddress, EventId]) -> None:
        self._rounds.run(
            ref[0].identifier,
            lambda edit: removal.expire_placeholder(edit, *ref, self._pushes.running),
        )

    def _stop_repairing(self, identifier: str) -> None:
        if self._hunts.awaited_repos(identifier):
            later = self._context.after(removal.REPRIEVE_SECONDS)
            self._context.set_alarm(later, self._stop_repairing, identifier)
        else:
            self._rounds.run(identifier, _forget_lacking)


def _forget_lacking(edit: Edit) -> None:
    """The repository stays marked incomplete, so upkeep and the next start try again."""
    edit.family.lacking.clear()
    edit.survey = True
