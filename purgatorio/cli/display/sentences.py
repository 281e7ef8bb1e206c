"""What the commands tell a person, line by line."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from purgatorio.admin.backup.run import BackedUp
from purgatorio.admin.control.retry import Retried
from purgatorio.admin.explain.history import History
from purgatorio.admin.explain.why import Announced, Departed, Held, Why
from purgatorio.admin.explain.words import duration
from purgatorio.admin.verify.audit import Audit
from purgatorio.admin.verify.differences import Check, Difference
from purgatorio.cli.display.admin import describe_bans
from purgatorio.messages.reports import RepoStatus, Standing
from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import encode_npub
from purgatorio.text import count_of, printable, size

_ITEMS_SHOWN = 10
_REPAIR = "`purgatorio verify --repair`"
_WHEN_REPAIR_FAILS = {
    Check.DATABASE: "The database file is damaged; restore a backup.",
    Check.EVENT: f"Rows are mended only while the server is stopped; stop it and run {_REPAIR}.",
    Check.REFS: "Refs are left alone while their state is forged or gone; have it signed again.",
    Check.OBJECTS: (
        "`purgatorio why IDENTIFIER` shows what is missing. Check that the sources are up and"
        " allowed (--allow-private-hosts), have a maintainer push it, or restore a backup."
    ),
    Check.STRAY: "Stray repositories are never deleted; move them out of the data directory.",
}
_WHEN_REPAIR_FAILS[Check.AUTHORITY] = _WHEN_REPAIR_FAILS[Check.EVENT]


def describe_why(answer: Why) -> Iterator[str]:
    blocks = [
        ["That event is served."] * answer.served
        + [f"Its author is {answer.author}."] * bool(answer.author),
        list(describe_bans(answer.bans, answer.hidden)),
        [line for one in answer.repositories for line in _announced(one)],
        *(list(_held(held)) for held in answer.held),
        *(list(_departed(gone)) for gone in answer.departed),
        ["There is more; ask for one event by its id."] * answer.truncated,
        ["Nothing is held."] * (bool(answer.repositories) and not answer.held),
    ]
    for number, block in enumerate(filter(None, blocks)):
        yield from ["", *block] if number else block


def describe_retry(retried: Retried) -> Iterator[str]:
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


def describe_history(history: History) -> Iterator[str]:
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


def describe_audit(audit: Audit, repaired: list[Difference] | None) -> Iterator[str]:
    """`repaired` is None if no repair was tried."""
    left = audit.differences
    yield from (f"Repaired {one.subject}: {one.problem}" for one in repaired or ())
    yield from (f"{one.subject}: {one.problem}" for one in left)
    verdict = count_of(len(left), "difference") if left else "no differences"
    yield f"Checked {count_of(audit.events, 'event')} and {_repos(len(audit.layouts))}: {verdict}."
    if repaired is not None or audit.damage:
        # Refs cannot be set while their objects are missing, which is then the cause to name.
        lacking = {one.subject for one in left if one.check is Check.OBJECTS}
        causes = (one for one in left if one.check is not Check.REFS or one.subject not in lacking)
        yield from dict.fromkeys(_WHEN_REPAIR_FAILS[one.check] for one in causes)
    elif left:
        yield f"To realign refs and fetch what is missing, run {_REPAIR}."


def describe_backup(done: BackedUp, target: Path) -> Iterator[str]:
    for path in done.damaged:
        yield f"{path} is damaged; only its sound packs were added. Run {_REPAIR}."
    yield (
        f"Backed up the database and {_repos(done.repositories)} to {target}:"
        f" {done.changed} changed, {count_of(done.packs, 'new pack')}, {size(done.bytes)}."
    )


def _repos(number: int) -> str:
    return "1 repository" if number == 1 else f"{number} repositories"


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
            yield f"  It lacks {lost}; run {_REPAIR}."


def _held(held: Held) -> Iterator[str]:
    yield f"Held: {kinds.noun(held.kind)} {held.id} of {held.identifier}"
    yield f"  {held.reason}"
    yield from (f"    missing {printable(oid, 64)}" for oid in held.missing[:_ITEMS_SHOWN])
    if more := held.missing[_ITEMS_SHOWN:]:
        yield f"    and {len(more)} more"
    if held.sources:
        yield "  Sources:"
        yield from (f"    {source.url} {source.answer}" for source in held.sources)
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
