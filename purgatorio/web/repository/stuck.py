"""What keeps a state or a pull request from being served, and what would mend it."""

import shlex
import time

from msgspec import Struct

from purgatorio.admin.held import missing_refs
from purgatorio.messages.reports import Explanation
from purgatorio.nostr import kinds
from purgatorio.nostr.event import EventId, Pubkey, newest_first
from purgatorio.nostr.nip34.address import is_oid
from purgatorio.nostr.nip34.state import State
from purgatorio.store.bans import load_bans
from purgatorio.store.changes import Departure
from purgatorio.store.lookups import held_events
from purgatorio.store.overview import held_ids
from purgatorio.store.records import departures
from purgatorio.text import printable
from purgatorio.web.links import NotFound
from purgatorio.web.render import Answer
from purgatorio.web.repository.visit import PageVisit
from purgatorio.web.served import MAX_EVENTS, where

MAX_COMMAND_LENGTH = 100_000
"""A shell takes no more than 128 KiB as one argument."""
SIGN_AGAIN = "ngit repo edit --defaults --force"
"""Publishes the announcement, and the maintainers' last state, with a new date."""

_DEPARTURES_READ = 200


class HeldState(Struct, frozen=True):
    why: Explanation
    state: State
    overtaken: bool
    missing: list[str]
    """The refs whose objects are not here."""
    push: str | None
    lost: list[str]
    """The refs that it would have brought, and the state that has overtaken it does not."""

    @property
    def needs_attention(self) -> bool:
        return not self.overtaken or bool(self.lost)


class ExpiredState(Struct, frozen=True):
    gone: Departure
    refs: list[str]
    """Those that it would have moved."""


class OrphanedState(Struct, frozen=True):
    """The current refs were signed by somebody who has since left. ngit ignores that state."""

    signer: Pubkey
    refs: list[str]
    """Those that differ from the last state of a present maintainer."""
    keep: str | None
    undo: str


class HeldRequest(Struct, frozen=True):
    """Nothing that it says is shown while it is held."""

    id: EventId
    kind: int
    author: Pubkey


def held_states(visit: PageVisit) -> list[HeldState]:
    """The newest first."""
    held = [(why, State.parse(event)) for why, event in visit.held if why.kind == kinds.STATE]
    held.sort(key=lambda pair: newest_first(pair[1].event))
    rivals = filter(None, (visit.info.state, *(state for _, state in held)))
    newest = min(rivals, key=lambda state: newest_first(state.event), default=None)
    found = []
    for why, state in held:
        missing = list(missing_refs(why, state.event))
        if newest and newest.event != state.event:
            found.append(HeldState(why, state, True, missing, None, _lost(state, missing, newest)))
        else:
            push = _push(visit, state) if missing and all(map(is_oid, why.missing)) else None
            found.append(HeldState(why, state, False, missing, push, []))
    return found


def _lost(state: State, missing: list[str], newest: State) -> list[str]:
    """The refs that `newest` lacks, or sets otherwise without its signer having seen ours.

    A maintainer who moves their own ref twice means the second, so that loses nothing.
    """
    kept = dict(newest.refs)
    unseen = set(missing) if newest.event.pubkey != state.event.pubkey else set()
    return [
        name
        for name, oid in state.refs
        if name not in kept or (name in unseen and kept[name] != oid)
    ]


def _push(visit: PageVisit, state: State) -> str | None:
    """A push is taken only if it arrives at the whole state, so it names every ref that differs.

    It names objects by their ids, since a clone may know a branch under another name, or none.
    """
    signed = dict(state.refs)
    moved = [f"{oid}:{name}" for name, oid in state.refs if visit.refs.get(name) != oid]
    gone = [f":{name}" for name in visit.refs if name not in signed and name not in state.symbolic]
    # Git alone cannot prove membership to a private server, so there it goes through ngit.
    remote = "origin" if visit.settings.private else visit.order.public.clone_url(visit.repo)
    return _if_usable(shlex.join(["git", "push", "--force", remote, *moved, *gone]))


def _if_usable(command: str) -> str | None:
    """Not if it is too long, or has a name that the page must spell differently."""
    return command if printable(command, MAX_COMMAND_LENGTH) == command else None


def expired_state(visit: PageVisit, held: list[HeldState]) -> ExpiredState | None:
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


def orphaned_state(visit: PageVisit) -> OrphanedState | None:
    current, team = visit.info.state, visit.info.maintainers
    if current is None or current.event.pubkey in team:
        return None
    last = visit.events.read(where([kinds.STATE], team, d=[visit.repo.identifier]))[:1]
    before, now = dict(State.parse(last[0]).refs if last else ()), dict(current.refs)
    differing = sorted({name for name, _ in before.items() ^ now.items()})
    # Git skips a ref that the server has already, and ngit then signs its old value. So the
    # refs must go back before they can be pushed again.
    oids = dict.fromkeys(now[name] for name in differing if name in now)
    fetch = ["git", "fetch", visit.order.public.clone_url(visit.repo), *oids]
    push = ["git", "push", "--force", "origin", *(f"{now.get(n, '')}:{n}" for n in differing)]
    keep = f"{shlex.join(fetch)} && {SIGN_AGAIN} && {shlex.join(push)}"
    usable = _if_usable(keep) if differing else None
    return OrphanedState(current.event.pubkey, differing, usable, SIGN_AGAIN)


def held_requests(visit: PageVisit) -> list[HeldRequest]:
    """The pull requests and updates that wait for their commits, the oldest first."""
    found, here = [], set(visit.coordinates)
    for event_id in held_ids(visit.database, visit.repo.identifier, MAX_EVENTS):
        for event in held_events(visit.database, [event_id]):
            if event.kind in kinds.PULL_REQUESTS and not here.isdisjoint(event.values("a")):
                found.append(HeldRequest(event.id, event.kind, event.pubkey))
    return found


def held_request(visit: PageVisit) -> Answer:
    if not visit.held:
        raise NotFound("No such pull request is held. It may be served by now.", visit.order.path)
    why, _ = visit.held[0]
    return visit.page("request", why=why, now=time.time())
