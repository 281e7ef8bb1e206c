import signal
import sys
from contextlib import suppress

import click

from purgatorio.cli.options import command, switch
from purgatorio.settings import Settings


@command()
@click.option(
    "--after",
    type=click.IntRange(min=0),
    default=0,
    metavar="SEQ",
    help="The last entry seen; 0 for all that is kept.",
)
@switch("--follow", help="Go on as new entries come.")
def changes(settings: Settings, after: int, follow: bool) -> None:
    """Print the change feed as JSON lines. They tell of refs and events that came or went."""
    from purgatorio.actors.subscriptions.feed import LOOK_SECONDS, FeedSubscription
    from purgatorio.admin.entries import EVERY_ENTRY, as_json
    from purgatorio.git.directory import DataDirectory

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends quietly when its reader has gone.
    feed = FeedSubscription(DataDirectory(settings.data).database, EVERY_ENTRY, after, LOOK_SECONDS)
    with suppress(TimeoutError, *[KeyboardInterrupt] * follow):
        while True:
            sys.stdout.buffer.write(as_json(feed.get(None if follow else 0)) + b"\n")
            sys.stdout.buffer.flush()
