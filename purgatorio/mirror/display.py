"""What `mirror` shows a person: progress while it runs, and tables when it ends."""

from collections import Counter
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from purgatorio.actors.system import System
from purgatorio.git.directory import DataDirectory
from purgatorio.git.fetch.contract import FetchResult
from purgatorio.messages.notices import FetchBegan, FetchEnded, Released
from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.messages.requests import CountHeld, GetDomain, ListDomains
from purgatorio.mirror.changes import Change, Changed
from purgatorio.mirror.commands import own_command, shell_line
from purgatorio.mirror.outcome import Outcome, Waiting
from purgatorio.nostr import kinds
from purgatorio.nostr.nip34.address import is_oid
from purgatorio.nostr.nip34.state import is_branch_or_tag
from purgatorio.settings import FETCHING, STORAGE, Settings
from purgatorio.text import count_of, printable, size

_FETCHES_SHOWN = 8
_DOMAINS_ASKED = 50
_REFS_SHOWN = 10


class Progress:
    """Live on a terminal, silent elsewhere."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._spinner = Spinner("dots")
        self._fetching: dict[tuple[str, str], None] = {}
        self._released = self._received = 0

    def __enter__(self) -> Self:
        self._notices = self._system.subscribe(FetchBegan, FetchEnded, Released, backlog=1 << 30)
        if self.is_shown:
            self._live.start()
        else:
            self._notices.close()
        return self

    def __exit__(self, *_: object) -> None:
        self._notices.close()
        self._live.stop()

    @property
    def is_shown(self) -> bool:
        return self._console.is_terminal

    def refresh(self, relays: tuple[str, ...]) -> None:
        for notice in self._notices.drain():
            if isinstance(notice, FetchBegan):
                self._fetching[notice.identifier, notice.url] = None
            elif isinstance(notice, FetchEnded):
                self._fetching.pop((notice.identifier, notice.url), None)
                self._received += notice.received
            else:
                self._released += 1
        held = self._system.ask(CountHeld())
        totals = f"{self._released} released, {held.events} held, {size(self._received)} fetched"
        self._spinner.update(text=Text(totals))
        lines = [f"fetching {name} from {url}" for name, url in self._fetching] or self._waits()
        lines += [f"reading {relay}" for relay in relays]
        shown = (
            Text(f"  {printable(line)}", "dim", no_wrap=True) for line in lines[:_FETCHES_SHOWN]
        )
        self._live.update(Group(self._spinner, *shown), refresh=True)

    def _waits(self) -> list[str]:
        ask = self._system.ask
        domains = (ask(GetDomain(name)) for name in ask(ListDomains())[:_DOMAINS_ASKED])
        return [
            f"{domain.queued} waiting for {domain.domain}: "
            + (
                f"it asked for a pause, {domain.paused_for:.0f} s to go"
                if domain.paused_for
                else f"{domain.window_used} of {domain.max_per_minute} fetches this minute are used"
            )
            for domain in domains
            if domain.queued
        ]


def print_outcome(outcome: Outcome, settings: Settings) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if outcome.repositories:
        console.print(_repositories(outcome.repositories), soft_wrap=False)
    for changed in outcome.changes:
        console.print(_describe(changed))
    if outcome.repositories and not outcome.changes:
        console.print("No repository or ref has changed.")
    behind = Counter(waiting.behind.id for waiting in outcome.held if not waiting.is_own)
    for waiting in sorted(outcome.held, key=lambda one: (one.behind.identifier, one.event.kind)):
        if waiting.is_own:
            console.print(_explain(waiting, behind[waiting.event.id]))
    for entry in outcome.rejected:
        where = entry.source if entry.line is None else f"{entry.source}, line {entry.line}"
        console.print(
            Text.assemble(("Rejected ", "red"), printable(f"{where}: {entry.problem}", 600))
        )
    console.print(
        f"{len(outcome.released)} released, {len(outcome.held)} held,"
        f" {len(outcome.rejected)} rejected, {len(outcome.ignored)} ignored"
        + (f", {outcome.unsubmitted} not reached" if outcome.unsubmitted else ""),
        style="bold",
    )
    if stuck := next((one for one in outcome.held if one.missing_refs), None):
        console.print(f"To see why: {own_command(settings, 'why', stuck.event.id)}")
        console.print(_how_to_fetch_again(stuck, settings))
    if cloneable := [one.address for one in outcome.repositories if one.state and not one.damaged]:
        path = DataDirectory(settings.data).repository(cloneable[0]).path
        console.print(f"Try: {shell_line('git', 'clone', path)}")


def _how_to_fetch_again(stuck: Waiting, settings: Settings) -> str:
    """`retry` knows no `--from`, and would be forbidden the same URLs."""
    answers = [source.last.result for source in stuck.behind.sources if source.last]
    if stuck.lenders or FetchResult.FORBIDDEN in answers:
        return "To fetch again, mend the cause and repeat this command."
    retry = own_command(settings, "retry", stuck.event.id, groups=(FETCHING, STORAGE))
    return f"To fetch again: {retry}"


def _repositories(repositories: list[RepositoryInfo]) -> Table:
    table = Table("Repository", "Owner", "Result", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for info in sorted(repositories, key=lambda info: info.address.identifier):
        if info.status is not RepoStatus.SERVED:
            result = Text("held", "yellow")
        elif info.damaged:
            result = Text("damaged", "red")
        elif info.state is None:
            result = Text("released, empty: no valid state", "green")
        else:
            result = Text(f"released, {count_of(len(info.state.refs), 'ref')}", "green")
        table.add_row(
            Text(printable(info.address.identifier)), f"{info.address.npub[:16]}…", result
        )
    return table


def _describe(changed: Changed) -> Text:
    name = f"{printable(changed.repo.identifier)} of {changed.repo.npub[:16]}…"
    if changed.change is not Change.MOVED:
        word = ("New ", "green") if changed.change is Change.CREATED else ("Withdrawn ", "red")
        own = sum(is_branch_or_tag(update.ref) for update in changed.updates)
        return Text.assemble(word, f"{name}, with {count_of(own, 'ref')}")
    lines = [name]
    # What loses history comes first, so that a crowd of new refs cannot hide it.
    order = (Change.FORCED, Change.DELETED, Change.MOVED, Change.CREATED)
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
