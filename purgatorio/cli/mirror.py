import json
import signal
import sys
from typing import Annotated

import typer

from actors.system import start
from grasp.git.directory import DataDirectory
from grasp.settings import FETCHING, STORAGE, Settings
from purgatorio.cli.options import AsJson, with_settings
from purgatorio.mirror.display import Progress, print_outcome
from purgatorio.mirror.outcome import classify
from purgatorio.mirror.run import MirrorRun, OutOfTime
from purgatorio.producers.files import read_file


@with_settings(FETCHING, STORAGE)
def mirror(
    settings: Settings,
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Files of events; - is standard input.")
    ],
    as_json: AsJson = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Stop after this long.")
    ] = None,
) -> None:
    """Fetch the git data of signed events, and keep repositories that match them."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    files = [read_file(name) for name in sources]
    with start(settings) as system:
        progress = Progress(system)
        run = MirrorRun(system, timeout, progress.refresh)
        try:
            with progress:
                for entries in files:
                    run.add(entries)
                run.finish()
        except (KeyboardInterrupt, OutOfTime) as stop:
            why = "Timed out" if isinstance(stop, OutOfTime) else "Interrupted"
            print(f"{why}; run the same command again to carry on.", file=sys.stderr)
            cut_short = True
        else:
            cut_short = False
        outcome = classify(system, run)
    if as_json:
        print(json.dumps(outcome.to_json()))
    else:
        print_outcome(outcome, DataDirectory(settings.data))
    raise typer.Exit(0 if outcome.is_clean and not cut_short else 1)
