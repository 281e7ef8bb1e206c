"""What keeps a maintainer's state from being served, and what would mend it."""

import shlex
from dataclasses import dataclass

from purgatorio.messages.reports import Explanation
from purgatorio.nostr import kinds
from purgatorio.nostr.event import newest_first
from purgatorio.nostr.nip34.address import is_oid
from purgatorio.nostr.nip34.state import State
from purgatorio.store.bans import load_bans
from purgatorio.store.changes import Departure
from purgatorio.store.lookups import held_events
from purgatorio.store.records import departures
from purgatorio.text import printable
from purgatorio.web.repository.visit import Visit

MAX_COMMAND_LENGTH = 2000

_DEPARTURES_READ = 200


@dataclass(frozen=True, slots=True)
class HeldState:
    why: Explanation
    state: State
    overtaken: bool
    missing: list[str]
    """The refs whose objects are not here."""
    push: str | None


@dataclass(frozen=True, slots=True)
class ExpiredState:
    gone: Departure
    refs: list[str]
    """Those that it would have moved."""


def held_states(visit: Visit) -> list[HeldState]:
    """The newest first."""
    explained = {one.id: one for one in visit.order.held if one.kind == kinds.STATE}
    events = sorted(held_events(visit.database, explained), key=newest_first)
    current = visit.info.state
    found: list[HeldState] = []
    for state in map(State.parse, events):
        why = explained[state.event.id]
        overtaken = bool(found or (current and current.event.outranks(state.event)))
        lacking = set(why.missing)
        missing = [name for name, oid in state.refs if oid in lacking]
        push = _push(visit, state) if missing and all(map(is_oid, lacking)) else None
        found.append(HeldState(why, state, overtaken, missing, push))
    return found


def _push(visit: Visit, state: State) -> str:
    """A push is taken only if it arrives at the whole state, so it names every ref that differs."""
    signed = dict(state.refs)
    moved = [f"{oid}:{name}" for name, oid in state.refs if visit.refs.get(name) != oid]
    gone = [f":{name}" for name in visit.refs if name not in signed and name not in state.symbolic]
    start = ["git", "push", "--force", visit.order.public.clone_url(visit.repo)]
    command = shlex.join([*start, *moved, *gone])
    if printable(command, MAX_COMMAND_LENGTH) == command:
        return command
    return shlex.join([*start, "--prune", "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"])


def expired_state(visit: Visit, held: list[HeldState]) -> ExpiredState | None:
    """The last state that was given up on, unless it has come back or a newer one has come."""
    known = [one.event for one in (visit.info.state, *(one.state for one in held)) if one]
    for gone in departures(visit.database, visit.repo.identifier, _DEPARTURES_READ):
        is_ours = gone.kind == kinds.STATE and gone.author in visit.info.maintainers
        if is_ours and gone.expired and gone.event and all(map(gone.event.outranks, known)):
            if gone.event in load_bans(visit.database):
                continue
            signed = State.parse(gone.event).refs
            return ExpiredState(gone, [name for name, oid in signed if visit.refs.get(name) != oid])
    return None
