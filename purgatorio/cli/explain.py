"""`why`, `retry` and `history`, and what they tell a person."""

import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import click

from purgatorio.admin.control import ask
from purgatorio.admin.explain import Announced, Departed, FormerStates, Why
from purgatorio.admin.held import HeldEvent
from purgatorio.admin.retry import Retried
from purgatorio.admin.targets import Target
from purgatorio.cli.bans import describe_bans
from purgatorio.cli.options import command, json_switch
from purgatorio.cli.terminal import minute, show, show_json
from purgatorio.messages.reports import RepoStatus, Standing
from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import encode_npub
from purgatorio.settings import FETCHING, POLICY, STORAGE, Settings
from purgatorio.text import count_of, duration

_target = click.argument(
    "text", metavar="TARGET", help="An event id, an identifier or NPUB/IDENTIFIER."
)


@command()
@_target
@json_switch
def why(settings: Settings, text: str, as_json: bool) -> None:
    """Explain why an event is held, or why it expired or was refused."""
    target = Target.parse(text)
    answer = ask(settings, "why", Why, text=text)
    if as_json:
        show_json(answer)
    elif answer.is_empty:
        show([f"Nothing is known of {target}: it is not served or held, and did not leave lately."])
    else:
        show(_describe_why(answer))
    sys.exit(1 if answer.is_empty else 0)


@command(FETCHING, STORAGE, POLICY)
@_target
def retry(settings: Settings, text: str) -> None:
    """Hunt for git data now, reviving what has expired. A running engine uses its own settings."""
    target = Target.parse(text)
    retried = ask(settings, "retry", Retried, text=text)
    if retried.revivals or retried.hunted:
        show(_describe_retry(retried))
    else:
        show([f"There is nothing to retry: {target} is not held, and did not expire lately."])
    sys.exit(0 if retried.went_well else 1)


@command()
@_target
def history(settings: Settings, text: str) -> None:
    """List a repository's former states. A command gets each back."""
    target = Target.parse(text)
    found = ask(settings, "history", list[FormerStates], text=text)
    if not found:
        show([f"No repository here goes by {target}."])
        sys.exit(1)
    for one in found:
        show(_describe_history(one))


def _describe_why(answer: Why) -> Iterator[str]:
    about_event = ["That event is served."] if answer.served else []
    if answer.author:
        about_event.append(f"Its author is {answer.author}.")
    blocks = [
        about_event,
        list(describe_bans(answer.bans, answer.hidden)),
        [
            f"{one.repository} is withdrawn: nothing of it is served. It is kept until"
            f" {minute(one.kept_until)} UTC at least, and returns if it is announced in public."
            for one in answer.withdrawn
        ],
        [line for one in answer.repositories for line in _announced(one)],
        *(list(_held(held)) for held in answer.held),
        *(list(_departed(gone)) for gone in answer.departed),
    ]
    if answer.truncated:
        blocks.append(["There is more; ask for one event by its id."])
    if answer.repositories and not answer.held:
        blocks.append(["Nothing is held."])
    for number, block in enumerate(filter(None, blocks)):
        if number:
            yield ""
        yield from block


def _describe_retry(retried: Retried) -> Iterator[str]:
    for revival in retried.revivals:
        receipt = revival.receipt
        event = f"{kinds.noun(revival.kind)} {receipt.id}"
        if receipt.standing in (Standing.HELD, Standing.SERVED):
            yield f"Revived {event}"
        else:
            yield f"Could not revive {event}: {receipt.message}"
    if retried.released is None:
        for identifier in retried.hunted:
            yield f"Hunting for {identifier} now, under the running engine's settings."
        yield "`purgatorio why` shows how it goes."
        return
    yield from (f"Released {event_id}" for event_id in retried.released)
    yield f"{len(retried.released)} released, {len(retried.held)} still held"
    if retried.held:
        yield "`purgatorio why` shows what each source answered."


def _describe_history(history: FormerStates) -> Iterator[str]:
    yield f"{history.repository}: {count_of(len(history.states), 'former state')}"
    for state in history.states:
        until = state.kept_until
        kept = "for good" if until is None else f"for another {duration(until - time.time())}"
        replaced = datetime.fromtimestamp(state.replaced_at, UTC)
        yield ""
        yield f"State {state.id} by {encode_npub(state.author)}"
        yield f"  Replaced {replaced:%Y-%m-%d %H:%M:%S} UTC, and kept {kept}."
        for name, oid in state.refs:
            note = " (in no branch or tag now)" if oid in state.dropped else ""
            yield f"  {name} was {oid}{note}"
        if state.command:
            yield "  To get it back, run this in a clone:"
            yield f"    {state.command}"
        elif state.refs:
            yield "  Its objects are not here."
        else:
            yield "  The current state has all of its branches and tags."


def _announced(one: Announced) -> Iterator[str]:
    if one.status is RepoStatus.DORMANT:
        yield f"{one.repository} has expired; a state for it would bring it back."
    elif not one.hosted:
        yield f"{one.repository} is a maintainer's announcement, with no repository here."
    elif one.status is RepoStatus.HELD:
        yield f"{one.repository} is not served yet."
    else:
        state = f"at state {one.state}" if one.state else "without a state"
        yield f"{one.repository} is served, {state}."
        if one.signer_has_left:
            yield "  Its refs were signed by somebody who has since left. They stay until a"
            yield "  maintainer pushes or signs them anew, and a new copy cannot take them."
        if one.missing:
            lost = count_of(len(one.missing), "signed object")
            yield f"  It lacks {lost}; run `purgatorio verify --repair`."


def _held(held: HeldEvent) -> Iterator[str]:
    yield f"Held: {kinds.noun(held.kind)} {held.id} of {held.identifier}"
    yield from (f"  {line}" for line in held.findings())
    yield f"  {held.outlook}"
    yield f"  What its author, {encode_npub(held.author)}, can do:"
    yield from (f"    {advice}" for advice in held.advice)


def _departed(gone: Departed) -> Iterator[str]:
    verb, ago = "Expired" if gone.expired else "Refused", duration(time.time() - gone.at)
    of = f" of {gone.identifier}" if gone.identifier else ""
    yield f"{verb} {ago} ago: {kinds.noun(gone.kind)} {gone.id}{of}"
    yield f"  {gone.reason}"
    if gone.revivable:
        yield f"  To revive it: purgatorio retry {gone.id}"
