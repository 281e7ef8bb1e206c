"""`mirror`: its flags, the steps of a run, and how it ends."""

import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec import Struct

from purgatorio.actors.system import System
from purgatorio.admin.control import taking_commands
from purgatorio.cli import tuning
from purgatorio.cli.options import auth_key_option, command, json_switch, switch
from purgatorio.errors import PurgatorioError
from purgatorio.key_files import read_key
from purgatorio.messages.requests import Explain
from purgatorio.mirror.choice import Choice
from purgatorio.mirror.damage import FORGOTTEN
from purgatorio.mirror.event_files import STANDARD_INPUT, SourceItem, read_file
from purgatorio.mirror.ledger import Listing, Unseen, deleted_by, find_unseen
from purgatorio.mirror.mirror_run import CaughtUp, MirrorRun, OutOfTime, start_engine
from purgatorio.mirror.report import Report, changes_since, classify
from purgatorio.mirror.sources import Sources, parse_sources
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.address import RepoAddress, RepoList
from purgatorio.settings import FETCHING, STORAGE, Settings
from purgatorio.store.feed import last_seq
from purgatorio.store.remembered import remember_privacy
from purgatorio.text import printable

if TYPE_CHECKING:
    from purgatorio.mirror.lenders import Lender

log = logging.getLogger("purgatorio.mirror")

_MOST_WARNINGS = 10
_SOURCES = (
    "Files of events (- is standard input), relay URLs, nostr:// URLs, naddrs, or npubs"
    " with --relay."
)


@command(FETCHING, STORAGE, "allow_repos", "deny_repos", "deny_authors", "ignore_deletions")
@click.argument("names", nargs=-1, required=True, metavar="SOURCE...", help=_SOURCES)
@click.option(
    "--relay",
    "relays",
    multiple=True,
    metavar="URL",
    help="Look here for npubs, naddrs and nostr:// URLs.",
)
@click.option(
    "--from",
    "places",
    multiple=True,
    metavar="PATH_OR_URL",
    help="Take objects from this clone or remote too.",
)
@switch("--follow", help="Keep running, and stay current.")
@switch("--quiet", help="Print only what has changed or gone wrong.")
@auth_key_option
@json_switch
@switch("--details", help="Give --json every key, with changed and missing refs.")
@click.option(
    "--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help="Stop after this long."
)
def mirror(
    settings: Settings,
    names: Sequence[str],
    relays: Sequence[str],
    places: Sequence[str],
    **wishes: Any,
) -> None:
    """Keep repositories that match signed events, fetching their data."""
    sys.exit(_run(settings, list(names), list(relays), list(places), Wishes(**wishes)))


class Wishes(Struct, frozen=True):
    follow: bool
    quiet: bool
    auth_key_file: Path | None
    as_json: bool
    details: bool
    timeout: float | None


def _run(
    settings: Settings, names: list[str], relays: list[str], places: list[str], wishes: Wishes
) -> int:
    """Return the exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if wishes.quiet and settings.log_level == "info":
        logging.getLogger("purgatorio").setLevel(logging.WARNING)
    if settings.use_proxy is None and any(name.lower().endswith("_proxy") for name in os.environ):
        settings = replace(settings, use_proxy=True)
    sources = parse_sources(names, relays)
    lenders = []
    if places:
        from purgatorio.mirror.lenders import lender_at

        lenders = [lender_at(place, settings) for place in places]
    files = {name: list(read_file(name)) for name in sources.files}
    if wishes.follow:
        tuning.map_large_blocks_apart()
    else:  # In a long run, the choice of processor would outlive its reason.
        tuning.stay_on_one_processor()
    key = read_key(wishes.auth_key_file) if wishes.auth_key_file else None

    with start_engine(settings, key) as system:
        remember_privacy(system.settings)
        mirror = _Mirror(system, sources, files, lenders, wishes, key)
        report = mirror.work()

    errors = mirror.run.caught_up.errors if mirror.run.caught_up else ()
    if mirror.run.entries or report.unseen or not errors:
        _print(report, system, settings, wishes)
    for repo, problem in report.damaged.items():
        _say(f"Damaged: {repo}: {problem}")
    if set(report.damaged.values()) - {FORGOTTEN}:
        _say("If a clone has the objects that are missing, name it with --from.")
    for reason in report.incomplete:
        if reason not in errors:
            _say(f"Incomplete: {reason}")
    # Some losses are told only once, so they are noted after they have been told.
    sys.stdout.flush()
    mirror.run.inspection.ledger.save(system.data)
    if errors:
        raise PurgatorioError("\n".join(errors))
    return 0 if report.is_clean else 1


@contextmanager
def at_work(
    system: System, run: MirrorRun, lenders: "Sequence[Lender]", quiet: bool
) -> Iterator[None]:
    """Give the run its lenders, and show a terminal its progress. Most runs load neither."""
    with ExitStack() as stack:
        if lenders:
            from purgatorio.mirror.supply import Supply

            run.supply = stack.enter_context(Supply(system, lenders))
        if sys.stderr.isatty() and not quiet:
            from purgatorio.cli.mirror_progress import Progress

            stack.enter_context(Progress(system, run))
        yield


class _Mirror:
    """The steps of one run, on an engine that has started."""

    def __init__(
        self,
        system: System,
        sources: Sources,
        files: dict[str, list[SourceItem]],
        lenders: "list[Lender]",
        wishes: Wishes,
        key: Signer | None,
    ) -> None:
        self.run = MirrorRun(system, wishes.timeout, choice=Choice(system.settings))
        self._system, self._lenders = system, lenders
        self._sources, self._files, self._wishes, self._key = sources, files, wishes, key
        self._served_before: set[RepoAddress] | None = None

    def work(self) -> Report:
        """It ends with the engine stopped, however it ends."""
        run, incomplete = self.run, []
        with self._system.reading() as database:
            first_seq = last_seq(database)
        try:
            with (
                taking_commands(self._system),
                at_work(self._system, run, self._lenders, self._wishes.quiet),
            ):
                self._copy()
            incomplete += self._check_allow_list()
        except (KeyboardInterrupt, OutOfTime) as stop:
            if not (self._wishes.follow and run.caught_up):
                run.is_cut_short = True
                why = "Timed out" if isinstance(stop, OutOfTime) else "Interrupted"
                where = f" while reading {', '.join(run.reading)}" if run.reading else ""
                incomplete.append(f"{why}{where}; run the same command again to carry on")
            run.inspection.look_once_more(at_refs=not run.is_cut_short)

        caught_up = run.caught_up or CaughtUp()
        unseen = self._unseen(caught_up)
        held = self._system.ask(Explain())
        self._system.stop()  # Else events would move on while they are being sorted.

        report = classify(self._system, run, held)
        report.incomplete = [*incomplete, *caught_up.errors, *caught_up.gaps, *run.problems()]
        report.unseen = unseen
        if self._wishes.details or not self._wishes.as_json:
            served = run.inspection.served
            before = served if self._served_before is None else self._served_before
            report.changes = changes_since(self._system, first_seq, before, served)
            self._tell_of_ignored_deletions(report)
        return report

    def _copy(self) -> None:
        run, sources, follow = self.run, self._sources, self._wishes.follow
        for entries in self._files.values():
            run.add(entries)
        run.mend()
        self._served_before = run.inspection.served
        if sources.whole_relays or sources.targets or follow:
            from purgatorio.mirror.network import Network

            run.submit()
            with Network(self._system, run, sources, follow, self._key) as network:
                caught_up = network.catch_up()
                if follow and not caught_up.errors:
                    network.follow()
            run.finish(input_is_whole=caught_up.is_whole)
        else:
            run.finish()
        run.do_upkeep()

    def _unseen(self, caught_up: CaughtUp) -> list[Unseen]:
        inspection, listings = self.run.inspection, list(caught_up.listings)
        for name, entries in self._files.items():
            source = STANDARD_INPUT if name == "-" else os.path.abspath(name)
            listings.append(Listing.of_file(source, [one.event for one in entries if one.event]))
        events = (entry.event for entry in self.run.entries.values() if entry.event)
        repos = inspection.served & inspection.wanted
        with self._system.reading() as database:
            repos -= deleted_by(database, events, repos)
        for listing in listings:
            for repo, relay in sorted(listing.moved.items())[:_MOST_WARNINGS]:
                _warn(f"{repo} has no state on {listing.source}; mirror it from {relay}")
        return find_unseen(inspection.ledger, listings, repos)

    def _tell_of_ignored_deletions(self, report: Report) -> None:
        new = (event for event in report.released if event.id in report.changes.added)
        with self._system.reading() as database:
            for repo in sorted(deleted_by(database, new, self.run.inspection.served)):
                _warn(f"{repo} was deleted by its owner; the copy stays")

    def _check_allow_list(self) -> list[str]:
        """A typing error must not make an empty backup pass for a whole one."""
        entries, here = self._system.settings.allow_repos, self.run.inspection.files
        unmatched = []
        for entry in entries:
            allowed = RepoList([entry])
            if not any(repo in allowed for repo in here):
                unmatched.append(f"allow-repos names {entry}, and no source has it")
        if len(unmatched) == len(entries):
            return unmatched
        for problem in unmatched:
            _warn(problem)
        return []


def _print(report: Report, system: System, settings: Settings, wishes: Wishes) -> None:
    if wishes.as_json:
        print(json.dumps(report.to_json(wishes.details)))
    elif not wishes.quiet or report.changes or report.mended or not report.is_clean:
        from purgatorio.cli.mirror_report import print_report

        print_report(report, system, settings, wishes.quiet)


def _say(line: str) -> None:
    print(printable(line, 2000), file=sys.stderr)


def _warn(text: str) -> None:
    log.warning("%s", printable(text, 2000))
