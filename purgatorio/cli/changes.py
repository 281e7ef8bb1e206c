import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from purgatorio.cli.options import with_settings
from purgatorio.settings import Settings


@with_settings()
def changes(
    settings: Settings,
    after: Annotated[
        int, typer.Option(min=0, metavar="SEQ", help="The last entry seen; 0 for all that is kept.")
    ] = 0,
    follow: Annotated[
        bool, typer.Option("--follow", metavar="", help="Go on as new entries come.")
    ] = False,
) -> None:
    """Print the change feed, one JSON object a line: refs that moved, events that came or went."""
    from purgatorio.git.directory import DataDirectory
    from purgatorio.ops.changes import EVERY_ENTRY, as_json
    from purgatorio.subscriptions.feed import LOOK_SECONDS, FeedSubscription

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends quietly when its reader has gone.
    feed = FeedSubscription(DataDirectory(settings.data).database, EVERY_ENTRY, after, LOOK_SECONDS)
    with suppress(TimeoutError, *[KeyboardInterrupt] * follow):
        while True:
            sys.stdout.buffer.write(as_json(feed.get(None if follow else 0)) + b"\n")
            sys.stdout.buffer.flush()
