"""The report with which `mirror` ends."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from purgatorio.admin.snapshot import Snapshot
from purgatorio.config import FIELDS, is_list, is_switch
from purgatorio.git.align import Layout
from purgatorio.git.directory import DataDirectory
from purgatorio.git.fetch.contract import FetchResult
from purgatorio.mirror.outcome import Outcome, Waiting
from purgatorio.mirror.summary import Changed, ChangeKind
from purgatorio.nostr import kinds
from purgatorio.nostr.nip34.address import RepoAddress, is_oid
from purgatorio.nostr.nip34.state import is_branch_or_tag
from purgatorio.settings import FETCHING, STORAGE, Settings
from purgatorio.store.database import reading
from purgatorio.text import count_of, printable

_REFS_SHOWN = 10


def print_outcome(outcome: Outcome, settings: Settings, quiet: bool) -> None:
    """If `quiet`, only what has changed or gone wrong."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    data = DataDirectory(settings.data)
    layouts = {} if quiet else _layouts(outcome, data)
    if layouts:
        console.print(_table(layouts, outcome), soft_wrap=False)
    for changed in outcome.changes.repositories:
        console.print(_describe(changed))
    if layouts and not outcome.changes.repositories:
        console.print("No repository or ref has changed.")
    for line in (*_remarks(outcome, quiet), *_problems(outcome)):
        console.print(line)
    console.print(_totals(outcome), style="bold")

    if stuck := next((one for one in outcome.held if one.missing_refs), None):
        console.print(f"To see why: {_own_command(settings, 'why', stuck.event.id)}")
        console.print(_how_to_fetch_again(stuck, settings))
    for repo, layout in layouts.items():
        if layout.served and layout.state and repo not in outcome.damaged:
            path = data.repository(repo).path
            place = str(path) if str(path).isprintable() else path.as_uri()
            console.print(f"Try: git clone {shlex.quote(place)}")
            break


def _layouts(outcome: Outcome, data: DataDirectory) -> dict[RepoAddress, Layout]:
    """Those of the repositories that the run's events concern."""
    events = [*outcome.released, *(waiting.event for waiting in outcome.held)]
    identifiers = {event.value("d") or "" for event in events if event.kind in kinds.REPOSITORY}
    with reading(data.database) as database:
        layouts = Snapshot.take(database, only=identifiers).layouts
    repos = (repo for repo in layouts if not repo.contributor)
    return {repo: layouts[repo] for repo in sorted(repos, key=lambda one: (one.identifier, one))}


def _table(layouts: dict[RepoAddress, Layout], outcome: Outcome) -> Table:
    table = Table("Repository", "Owner", "Result", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for repo, layout in layouts.items():
        if not layout.served:
            result = Text("held", "yellow")
        elif repo in outcome.damaged:
            result = Text("damaged", "red")
        elif layout.state is None:
            result = Text("released, empty: no valid state", "green")
        else:
            result = Text(f"released, {count_of(len(layout.state.refs), 'ref')}", "green")
        table.add_row(Text(printable(repo.identifier)), f"{repo.npub[:16]}…", result)
    return table


def _remarks(outcome: Outcome, quiet: bool) -> Iterator[Text]:
    """What is worth knowing, and no failure."""
    for repo, problem in outcome.mended.items():
        yield _line("Mended", "green", f"{repo}: {problem}")
    for one in outcome.skipped_refs:
        if not quiet or one.id in outcome.changes.added:
            yield _line("Skipped", "yellow", f"{one.ref} of {one.identifier}: {one.reason}")
    if not quiet:
        counts = Counter(one.source for one in outcome.unseen if not one.is_alarming)
        for source, count in counts.items():
            text = f"in {source}: {count} of the repositories that it gave before; the copies stay"
            yield _line("Not seen", "yellow", text)


def _problems(outcome: Outcome) -> Iterator[Text]:
    behind = Counter(waiting.behind.id for waiting in outcome.held if not waiting.is_own)
    for waiting in sorted(outcome.held, key=lambda one: (one.behind.identifier, one.event.kind)):
        if waiting.is_own:
            yield _explain(waiting, behind[waiting.event.id])
    for entry in outcome.rejected:
        where = entry.source if entry.line is None else f"{entry.source}, line {entry.line}"
        yield _line("Rejected", "red", f"{where}: {entry.problem}")
    for one in outcome.unseen:
        if one.is_alarming:
            yield _line("Not seen", "red", f"in {one.source}: {one.repo}; the copy stays")


def _line(word: str, colour: str, text: str) -> Text:
    return Text.assemble((word, colour), " ", printable(text, 600))


def _totals(outcome: Outcome) -> str:
    totals = (
        f"{len(outcome.released)} released, {len(outcome.held)} held,"
        f" {len(outcome.rejected)} rejected, {len(outcome.ignored)} ignored"
    )
    if outcome.unsubmitted:
        totals += f", {outcome.unsubmitted} not reached"
    if changes := outcome.changes:
        totals += f"; {len(changes.added)} new, {changes.removed} deleted"
    return totals


def _how_to_fetch_again(stuck: Waiting, settings: Settings) -> str:
    """`retry` knows no `--from`, and would be forbidden the same URLs."""
    answers = [source.last.result for source in stuck.behind.sources if source.last]
    if stuck.lenders or FetchResult.FORBIDDEN in answers:
        return "To fetch again, mend the cause and repeat this command."
    retry = _own_command(settings, "retry", stuck.event.id, *_flags_for_retry(settings))
    return f"To fetch again: {retry}"


def _own_command(settings: Settings, *words: str) -> str:
    """Spelled so that it works when it is pasted into any shell, in any directory."""
    script = os.path.abspath(sys.argv[0])
    program = [sys.executable, script] if script.endswith(".py") else [script]
    return shlex.join([*program, *words, "--data", str(DataDirectory(settings.data).root)])


def _flags_for_retry(settings: Settings) -> Iterator[str]:
    for name, field in FIELDS.items():
        flag, value = name.replace("_", "-"), getattr(settings, name)
        if field.metadata["group"] not in (FETCHING, STORAGE) or value == field.default:
            continue
        if is_switch(name):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            yield f"--{flag}={','.join(value) if is_list(name) else value}"


def _describe(changed: Changed) -> Text:
    name = f"{printable(changed.repo.identifier)} of {changed.repo.npub[:16]}…"
    if changed.change is not ChangeKind.MOVED:
        word = ("New ", "green") if changed.change is ChangeKind.CREATED else ("Withdrawn ", "red")
        own = sum(is_branch_or_tag(update.ref) for update in changed.updates)
        return Text.assemble(word, f"{name}, with {count_of(own, 'ref')}")
    lines = [name]
    # What loses history comes first, so that a crowd of new refs cannot hide it.
    order = (ChangeKind.FORCED, ChangeKind.DELETED, ChangeKind.MOVED, ChangeKind.CREATED)
    updates = sorted(changed.updates, key=lambda update: order.index(update.change))
    for update in updates[:_REFS_SHOWN]:
        values = (v if update.ref == "HEAD" else v[:12] for v in (update.old, update.new) if v)
        lines.append(printable(f"  {update.change:<7} {update.ref} {' -> '.join(values)}"))
    if more := Counter(update.change for update in updates[_REFS_SHOWN:]):
        lines.append(f"  and more: {', '.join(f'{n} {change}' for change, n in more.items())}")
    return Text.assemble(("Changed ", "green"), "\n".join(lines))


def _explain(waiting: Waiting, dependants: int) -> Text:
    held = waiting.behind
    lines = [f"{kinds.noun(held.kind)} {held.id[:12]} of {printable(held.identifier)}"]
    if held.kind == kinds.ANNOUNCEMENT:
        lines[0] += ": waits for its state"
    else:
        refs = waiting.missing_refs
        for name, oid in refs[:_REFS_SHOWN]:
            lines.append(f"  missing {printable(oid, 64)} for {printable(name)}")
        if more := refs[_REFS_SHOWN:]:
            lines.append(f"  and {len(more)} more")
        lines += [f"  {printable(url)} {answer}" for url, answer in waiting.attempts]
        if not all(map(is_oid, held.missing)):
            lines.append("  a value that is not 40 lowercase hex digits can never be fetched")
        elif not (held.sources or waiting.lenders):
            lines.append("  no source: only http(s) clone URLs without a password are fetched")
            lines.append("  name a clone or a remote of your own with --from")
    if dependants:
        lines.append(
            f"  held with it: {count_of(dependants, 'related event')}; mirror again to store"
        )
    return Text.assemble(("Held ", "yellow"), "\n".join(lines))
