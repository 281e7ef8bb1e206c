"""Rebuilding purgatory's memory from what was saved."""

from collections import defaultdict
from collections.abc import Callable

from purgatorio.actors.purgatory import pins, removal
from purgatorio.actors.purgatory.context import Context, log
from purgatorio.actors.purgatory.edit import Edit
from purgatorio.actors.purgatory.family import Listing
from purgatorio.actors.purgatory.ledger import Ledger
from purgatorio.errors import Refused
from purgatorio.nip34.address import RepoAddress
from purgatorio.nip34.announcement import Announcement
from purgatorio.nip34.git_event import identifier_of, parse_git_event
from purgatorio.nostr.event import Event, EventId
from purgatorio.store.changes import Host
from purgatorio.store.records import Saved


def restore(
    context: Context, ledger: Ledger, saved: Saved
) -> tuple[set[str], Callable[[Edit], None]]:
    """Fill the ledger. Return the identifiers that a kill left half-way, and the job for them."""
    hosts = {host.repo: host for host in saved.hosts}
    erased: defaultdict[str, list[Event]] = defaultdict(list)
    held = sorted(saved.held, key=lambda hold: hold.arrived)
    for event, hold in (*((e, None) for e in saved.served), *((h.event, h) for h in held)):
        try:
            parsed = parse_git_event(event)
        except (Refused, ValueError) as error:
            log.error("skipped a damaged event; `purgatorio verify` lists it: %s", error)
            continue
        if parsed is None:
            continue
        edit = Edit(context, ledger, ledger.family(identifier_of(parsed)))
        if isinstance(parsed, Announcement):
            host = hosts.get(parsed.address) or Host(parsed.address, None, False)
            edit.remember(event, Listing(parsed, host.hosting, host.was_served), hold)
        else:
            edit.remember(event, parsed, hold)
        if event.id in saved.erased:
            erased[edit.family.identifier].append(event)
        edit.family.close()

    unsettled: defaultdict[str, list[EventId]] = defaultdict(list)
    for pin in saved.pins:
        Edit(context, ledger, ledger.family(pin.repo.identifier)).pin(pin, save=False)
        if not pins.is_settled(pin, ledger.pull_request(pin.id)):
            unsettled[pin.repo.identifier].append(pin.id)
    dirty: defaultdict[str, set[RepoAddress]] = defaultdict(set)
    ledger.incomplete.update(saved.incomplete)
    for repo in (*saved.dirty, *saved.incomplete):
        dirty[repo.identifier].add(repo)

    def catch_up(edit: Edit) -> None:
        identifier = edit.family.identifier
        edit.dirty |= dirty[identifier]
        edit.survey = edit.recovering = True
        for event in erased[identifier]:
            removal.retract(edit, event.id, event.pubkey)
        for event_id in unsettled[identifier]:
            pins.review(edit, event_id)

    return {*dirty, *erased, *unsettled}, catch_up
