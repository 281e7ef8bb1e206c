"""What `mirror` does, apart from its flags, so that other commands need not import it."""

import json
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from purgatorio.actors.system import System
from purgatorio.cli import tuning
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.key_files import read_key
from purgatorio.mirror.changes import changes_since, served_refs
from purgatorio.mirror.display import Progress, print_outcome
from purgatorio.mirror.engine import start_engine
from purgatorio.mirror.feed import Feed
from purgatorio.mirror.files import read_file
from purgatorio.mirror.lenders import lender_at
from purgatorio.mirror.outcome import classify
from purgatorio.mirror.run import MirrorRun, OutOfTime
from purgatorio.mirror.sources import Sources, parse_sources
from purgatorio.mirror.supply import Supply
from purgatorio.nostr.keys import Signer
from purgatorio.settings import Settings
from purgatorio.store.remembered import remember_privacy
from purgatorio.text import printable


@dataclass(frozen=True, slots=True)
class Wishes:
    follow: bool
    auth_key_file: Path | None
    as_json: bool
    details: bool
    timeout: float | None


def run_mirror(
    settings: Settings, names: list[str], relays: list[str], places: list[str], wishes: Wishes
) -> int:
    """Return the exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    follow = wishes.follow
    sources = parse_sources(names, relays)
    lenders = [lender_at(place, settings) for place in places]
    files = [read_file(name) for name in sources.files]
    data = DataDirectory(settings.data)
    before = served_refs(data) if wishes.details or not wishes.as_json else None
    if follow:
        tuning.map_large_blocks_apart()
    else:  # In a long run, the choice of processor would outlive its reason.
        tuning.stay_on_one_processor()
    key = read_key(wishes.auth_key_file) if wishes.auth_key_file else None
    with start_engine(settings, key) as system:
        remember_privacy(system.settings)
        progress = Progress(system)
        refresh = (lambda: progress.refresh(feed.reading)) if progress.is_shown else None
        run = MirrorRun(system, wishes.timeout, refresh, Supply(system, lenders))
        feed: Feed = Feed(run)
        cut_short = False
        try:
            with progress, run.supply:
                for entries in files:
                    run.add(entries)
                run.mend()
                _work(system, sources, run, feed, follow, key)
        except (KeyboardInterrupt, OutOfTime) as stop:
            if cut_short := not (follow and feed.verdict):
                why = "Timed out" if isinstance(stop, OutOfTime) else "Interrupted"
                where = f" while reading {', '.join(feed.reading)}" if feed.reading else ""
                _say(f"{why}{where}; run the same command again to carry on.")
        outcome = classify(system, run)
    if before is not None:
        outcome.changes = changes_since(before, data)
    errors, gaps = (feed.verdict.errors, feed.verdict.gaps) if feed.verdict else ((), ())
    if wishes.as_json and (run.entries or not errors):
        print(json.dumps(outcome.to_json() | (outcome.details() if wishes.details else {})))
    elif run.entries or not errors:
        print_outcome(outcome, settings)
    for repo in outcome.damaged:
        _say(f"Damaged: {repo} lacks objects that no source gave; name a clone with --from")
    if errors:
        raise PurgatorioError("\n".join(errors))
    for gap in gaps:
        _say(f"Incomplete: {gap}")
    return 0 if outcome.is_clean and not cut_short and not gaps else 1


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
