import json
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from purgatorio.actors.system import System, start
from purgatorio.cli import tuning
from purgatorio.cli.options import AsJson, with_settings
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.mirror.changes import changes_since, served_refs
from purgatorio.mirror.display import Progress, print_outcome
from purgatorio.mirror.feed import Feed
from purgatorio.mirror.files import read_file
from purgatorio.mirror.lenders import lender_at
from purgatorio.mirror.outcome import classify
from purgatorio.mirror.run import MirrorRun, OutOfTime
from purgatorio.mirror.sources import Sources, parse_sources
from purgatorio.mirror.supply import Supply
from purgatorio.nostr.keys import Signer
from purgatorio.private.directory import read_member_key, remember_privacy
from purgatorio.settings import FETCHING, STORAGE, Settings
from purgatorio.text import printable

_SOURCES = (
    "Files of events (- is standard input), relay URLs, nostr:// URLs, naddrs, or npubs"
    " with --relay."
)


@with_settings(FETCHING, STORAGE)
def mirror(
    settings: Settings,
    names: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=_SOURCES)],
    relays: Annotated[
        list[str] | None,
        typer.Option(
            "--relay", metavar="URL", help="Look here for npubs, naddrs and nostr:// URLs."
        ),
    ] = None,
    places: Annotated[
        list[str] | None,
        typer.Option(
            "--from", metavar="PATH_OR_URL", help="Take objects from this clone or remote too."
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", metavar="", help="Keep running, and stay current.")
    ] = False,
    auth_key_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A member's secret key, to read a private server."),
    ] = None,
    as_json: AsJson = False,
    details: Annotated[
        bool, typer.Option("--details", metavar="", help="Add changed and missing refs to --json.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Stop after this long.")
    ] = None,
) -> None:
    """Fetch the git data of signed events, and keep repositories that match them."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sources = parse_sources(names, relays or [])
    lenders = [lender_at(place, settings) for place in places or ()]
    files = [read_file(name) for name in sources.files]
    data = DataDirectory(settings.data)
    before = served_refs(data)
    if follow:
        tuning.map_large_blocks_apart()
    else:  # In a long run, the choice of processor would outlive its reason.
        tuning.stay_on_one_processor()
    key = read_member_key(auth_key_file) if auth_key_file else None
    with _start(settings, key) as system:
        remember_privacy(system.settings)
        progress = Progress(system)
        refresh = (lambda: progress.refresh(feed.reading)) if progress.is_shown else None
        run = MirrorRun(system, timeout, refresh, Supply(system, lenders))
        feed: Feed = Feed(run)
        cut_short = False
        try:
            with progress, run.supply:
                for entries in files:
                    run.add(entries)
                _work(system, sources, run, feed, follow, key)
        except (KeyboardInterrupt, OutOfTime) as stop:
            if cut_short := not (follow and feed.verdict):
                why = "Timed out" if isinstance(stop, OutOfTime) else "Interrupted"
                where = f" while reading {', '.join(feed.reading)}" if feed.reading else ""
                _say(f"{why}{where}; run the same command again to carry on.")
        outcome = classify(system, run)
    outcome.changes = changes_since(before, data)
    errors, gaps = (feed.verdict.errors, feed.verdict.gaps) if feed.verdict else ((), ())
    if as_json and (run.entries or not errors):
        print(json.dumps(outcome.to_json() | (outcome.details() if details else {})))
    elif run.entries or not errors:
        print_outcome(outcome, settings)
    if errors:
        raise PurgatorioError("\n".join(errors))
    for gap in gaps:
        _say(f"Incomplete: {gap}")
    raise typer.Exit(0 if outcome.is_clean and not cut_short and not gaps else 1)


def _start(settings: Settings, key: Signer | None) -> System:
    if not (key or settings.private or DataDirectory(settings.data).is_private):
        return start(settings)
    from purgatorio.private.fetcher import DiscreetFetcher

    settings = replace(settings, private=True)
    return start(settings, fetcher=DiscreetFetcher(settings, key))


def _work(
    system: System, sources: Sources, run: MirrorRun, feed: Feed, follow: bool, key: Signer | None
) -> None:
    if not (sources.whole_relays or sources.targets or follow):
        run.finish()
        return
    from purgatorio.mirror.network import Network

    run.submit()
    with Network(system, sources, follow, key) as network:
        caught_up = feed.catch_up(network.news)
        if follow and not caught_up.errors:
            feed.follow(network.news)
    run.finish(input_is_whole=caught_up.is_whole)


def _say(line: str) -> None:
    print(printable(line, 2000), file=sys.stderr)
