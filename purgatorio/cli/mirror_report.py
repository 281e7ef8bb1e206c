"""The report with which `mirror` ends."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator

from click import echo, style

from purgatorio.actors.system import System
from purgatorio.admin.snapshot import Snapshot
from purgatorio.cli.terminal import table
from purgatorio.git.align import Layout
from purgatorio.git.directory import DataDirectory
from purgatorio.git.fetch.contract import FetchResult
from purgatorio.mirror.report import Changed, ChangeKind, Report, Waiting
from purgatorio.nostr import kinds
from purgatorio.nostr.nip34.address import RepoAddress, is_oid
from purgatorio.nostr.nip34.state import is_branch_or_tag
from purgatorio.setting_types import Switch, Texts
from purgatorio.settings import FETCHING, SETTINGS, STORAGE, Settings
from purgatorio.text import count_of, printable

_REFS_SHOWN = 10


def print_report(report: Report, system: System, settings: Settings, quiet: bool) -> None:
    """`settings` are those that the user gave. If `quiet`, only what has changed or gone wrong."""
    for line in _lines(report, {} if quiet else _layouts(report, system), settings, quiet):
        echo(line)


def _lines(
    report: Report, layouts: dict[RepoAddress, Layout], settings: Settings, quiet: bool
) -> Iterator[str]:
    rows = (
        (repo.identifier, f"{repo.npub[:16]}…", _result(layout, repo in report.damaged))
        for repo, layout in layouts.items()
    )
    yield from table(("Repository", "Owner", "Result"), rows)
    yield from map(_describe, report.changes.repositories)
    if layouts and not report.changes.repositories:
        yield "No repository or ref has changed."
    yield from _remarks(report, quiet)
    yield from _problems(report)
    yield style(_totals(report), bold=True)

    if stuck := next((one for one in report.held if one.behind.missing_refs), None):
        yield f"To see why: {_own_command(settings, 'why', stuck.event.id)}"
        yield _how_to_fetch_again(stuck, settings)
    for repo, layout in layouts.items():
        if layout.served and layout.state and repo not in report.damaged:
            path = DataDirectory(settings.data).repository(repo).path
            place = str(path) if str(path).isprintable() else path.as_uri()
            yield f"Try: git clone {shlex.quote(place)}"
            break


def _layouts(report: Report, system: System) -> dict[RepoAddress, Layout]:
    """Those of the repositories that the run's events concern."""
    events = [*report.released, *(waiting.event for waiting in report.held)]
    identifiers = {event.value("d") or "" for event in events if event.kind in kinds.REPOSITORY}
    with system.reading() as database:
        layouts = Snapshot.take(database, only=identifiers).layouts
    repos = (repo for repo in layouts if not repo.contributor)
    return {repo: layouts[repo] for repo in sorted(repos, key=lambda one: (one.identifier, one))}


def _result(layout: Layout, is_damaged: bool) -> str:
    if not layout.served:
        return "held"
    if is_damaged:
        return "damaged"
    if layout.state is None:
        return "released, empty: no valid state"
    return f"released, {count_of(len(layout.state.refs), 'ref')}"


def _remarks(report: Report, quiet: bool) -> Iterator[str]:
    """What is worth knowing, and no failure."""
    for repo, problem in report.mended.items():
        yield _line("Mended", "green", f"{repo}: {problem}")
    for one in report.skipped_refs:
        if not quiet or one.id in report.changes.added:
            yield _line("Skipped", "yellow", f"{one.ref} of {one.identifier}: {one.reason}")
    if not quiet:
        counts = Counter(one.source for one in report.unseen if not one.is_alarming)
        for source, count in counts.items():
            text = f"in {source}: {count} of the repositories that it gave before; the copies stay"
            yield _line("Not seen", "yellow", text)


def _problems(report: Report) -> Iterator[str]:
    behind = Counter(waiting.behind.id for waiting in report.held if not waiting.is_own)
    for waiting in sorted(report.held, key=lambda one: (one.behind.identifier, one.event.kind)):
        if waiting.is_own:
            yield _explain(waiting, behind[waiting.event.id])
    for entry in report.rejected:
        where = entry.source if entry.line is None else f"{entry.source}, line {entry.line}"
        yield _line("Rejected", "red", f"{where}: {entry.problem}")
    for one in report.unseen:
        if one.is_alarming:
            yield _line("Not seen", "red", f"in {one.source}: {one.repo}; the copy stays")


def _line(word: str, colour: str, text: str) -> str:
    return f"{style(word, colour)} {printable(text, 600)}"


def _totals(report: Report) -> str:
    totals = (
        f"{len(report.released)} released, {len(report.held)} held,"
        f" {len(report.rejected)} rejected, {len(report.ignored)} ignored"
    )
    if report.unsubmitted:
        totals += f", {report.unsubmitted} not reached"
    if changes := report.changes:
        totals += f"; {len(changes.added)} new, {changes.removed} deleted"
    return totals


def _how_to_fetch_again(stuck: Waiting, settings: Settings) -> str:
    """`retry` knows no `--from`, and would be forbidden the same URLs."""
    answers = [source.outcome for source in stuck.behind.sources]
    if stuck.has_lenders or FetchResult.FORBIDDEN in answers:
        return "To fetch again, mend the cause and repeat this command."
    retry = _own_command(settings, "retry", stuck.event.id, *_flags_for_retry(settings))
    return f"To fetch again: {retry}"


def _own_command(settings: Settings, *words: str) -> str:
    """Spelled so that it works when it is pasted into any shell, in any directory."""
    script = os.path.abspath(sys.argv[0])
    program = [sys.executable, script] if script.endswith(".py") else [script]
    return shlex.join([*program, *words, "--data", str(DataDirectory(settings.data).root)])


def _flags_for_retry(settings: Settings) -> Iterator[str]:
    for name, about in SETTINGS.items():
        flag, value = name.replace("_", "-"), getattr(settings, name)
        if about.group not in (FETCHING, STORAGE) or value == about.default:
            continue
        if isinstance(about.type, Switch):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            yield f"--{flag}={','.join(value) if isinstance(about.type, Texts) else value}"


def _describe(changed: Changed) -> str:
    name = f"{printable(changed.repo.identifier)} of {changed.repo.npub[:16]}…"
    if changed.change is not ChangeKind.MOVED:
        is_new = changed.change is ChangeKind.CREATED
        word = style("New", "green") if is_new else style("Withdrawn", "red")
        own = sum(is_branch_or_tag(update.ref) for update in changed.updates)
        return f"{word} {name}, with {count_of(own, 'ref')}"
    lines = [name]
    # What loses history comes first, so that a crowd of new refs cannot hide it.
    order = (ChangeKind.FORCED, ChangeKind.DELETED, ChangeKind.MOVED, ChangeKind.CREATED)
    updates = sorted(changed.updates, key=lambda update: order.index(update.change))
    for update in updates[:_REFS_SHOWN]:
        values = (v if update.ref == "HEAD" else v[:12] for v in (update.old, update.new) if v)
        lines.append(printable(f"  {update.change:<7} {update.ref} {' -> '.join(values)}"))
    if more := Counter(update.change for update in updates[_REFS_SHOWN:]):
        lines.append(f"  and more: {', '.join(f'{n} {change}' for change, n in more.items())}")
    return style("Changed ", "green") + "\n".join(lines)


def _explain(waiting: Waiting, dependants: int) -> str:
    held = waiting.behind
    name = f"{kinds.noun(held.kind)} {held.id[:12]} of {printable(held.identifier)}"
    lines = [_line("Held", "yellow", name)]
    if held.kind == kinds.ANNOUNCEMENT:  # What is missing is listed under its state.
        lines.append(held.reason)
    else:
        lines += held.findings()
        if not all(map(is_oid, held.missing)):
            lines.append("a value that is not 40 lowercase hex digits can never be fetched")
        elif all(one.outcome is FetchResult.SKIPPED for one in held.sources):
            lines.append("no source: only http(s) clone URLs without a password are fetched")
            lines.append("name a clone or a remote of your own with --from")
    if dependants:
        related = count_of(dependants, "related event")
        lines.append(f"held with it: {related}; mirror again to store")
    return "\n  ".join(lines)
