"""Whether signed states allow a push to branches and tags."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from purgatorio.errors import PurgatorioError
from purgatorio.nostr.event import EventId, is_hex32
from purgatorio.nostr.nip34.address import ZERO_OID, Oid
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.nip34.state import State, is_branch_or_tag, is_legal_ref
from purgatorio.text import printable

_DIFFERENCES_SHOWN = 5


class PushRefused(PurgatorioError):
    """The text is shown in the pusher's terminal."""


class RefUpdate(Struct, frozen=True):
    """One command of a push. `new` is all zeros to delete the ref."""

    name: str
    new: Oid

    @property
    def deletes(self) -> bool:
        return self.new == ZERO_OID

    @property
    def event_id(self) -> EventId | None:
        """The pull request that this ref belongs to, if it is such a ref."""
        rest = self.name.removeprefix(NOSTR_REFS)
        return rest if rest != self.name and is_hex32(rest) else None


def check_names(updates: Sequence[RefUpdate], contributor: bool) -> None:
    if len({update.name for update in updates}) < len(updates):
        raise PushRefused("the push names one ref twice")
    for update in updates:
        name = update.name
        if update.event_id is None and (
            contributor or not (is_branch_or_tag(name) and is_legal_ref(name))
        ):
            others = "" if contributor else "branches, tags and "
            raise PushRefused(f"{printable(name)}: only {others}refs/nostr/<event id> are accepted")


def check_signed(
    refs: Mapping[str, Oid], updates: Sequence[RefUpdate], states: Sequence[State]
) -> State | None:
    """Refuse unless the push changes no branch or tag, or arrives at one of `states`. Return that.

    The first of `states` is the one that a refusal is explained against.
    """
    before = {name: oid for name, oid in refs.items() if is_branch_or_tag(name)}
    after = before | {u.name: u.new for u in updates if is_branch_or_tag(u.name)}
    after = {name: oid for name, oid in after.items() if oid != ZERO_OID}
    if after == before:
        return None
    if not states:
        raise PushRefused(
            "no maintainer has signed a state for this repository;"
            " publish one first, or push through a nostr:// remote, which does"
        )
    ordered = tuple(sorted(after.items()))
    for state in states:
        is_reached = _signed(before, state) == after if state.symbolic else state.refs == ordered
        if is_reached:
            return state
    signed = _signed(before, states[0])
    differing = sorted({name for name, _ in after.items() ^ signed.items()})
    shown = [
        f"{printable(name)} would be {after.get(name, 'absent')}"
        f" but is signed as {printable(signed.get(name, 'absent'), 64)}"
        for name in differing[:_DIFFERENCES_SHOWN]
    ]
    if more := differing[_DIFFERENCES_SHOWN:]:
        shown.append(f"and {len(more)} more")
    state_id = states[0].event.id[:12]
    raise PushRefused(
        f"the push differs from the signed state {state_id}: {'; '.join(shown)}."
        " Pushing through a nostr:// remote signs a new state first"
    )


def _signed(before: Mapping[str, Oid], state: State) -> dict[str, Oid]:
    return dict(state.refs) | {name: before[name] for name in state.symbolic if name in before}
