"""The commands that print JSON lines for other programs."""

import signal
import sys
from contextlib import suppress

import click

from purgatorio.actors.subscriptions.feed import LOOK_SECONDS, FeedSubscription
from purgatorio.admin.targets import Target
from purgatorio.cli.options import command, switch
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.mirror.export import export as events_of
from purgatorio.settings import Settings
from purgatorio.store.feed import EVERY_ENTRY, as_json

_TARGET = "A repository, an npub for all of theirs, or an event for its thread. Default: all."


@command()
@click.argument("text", required=False, metavar="[TARGET]", help=_TARGET)
def export(settings: Settings, text: str | None) -> None:
    """Print the signed events, one a line, in a form that mirror reads."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends quietly when its reader has gone.
    target = None if text is None else Target.parse(text)
    count = 0
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            for json in events_of(DataDirectory(settings.data), target):
                output.write(json + b"\n")
                count += 1
    except OSError as error:
        raise PurgatorioError(f"cannot write the events: {error.strerror}") from None
    if target and not count:
        print(f"Nothing that is served here goes by {target}.", file=sys.stderr)
        sys.exit(1)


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
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends quietly when its reader has gone.
    feed = FeedSubscription(DataDirectory(settings.data).database, EVERY_ENTRY, after, LOOK_SECONDS)
    with suppress(KeyboardInterrupt if follow else TimeoutError):
        while True:
            sys.stdout.buffer.write(as_json(feed.get(None if follow else 0)) + b"\n")
            sys.stdout.buffer.flush()
