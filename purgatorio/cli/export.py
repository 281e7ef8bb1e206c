import signal
import sys

import click

from purgatorio.cli.options import command
from purgatorio.errors import PurgatorioError
from purgatorio.settings import Settings

_TARGET = "A repository, an npub for all of theirs, or an event for its thread. Default: all."


@command()
@click.argument("text", required=False, metavar="[TARGET]", help=_TARGET)
def export(settings: Settings, text: str | None) -> None:
    """Print the signed events, one a line, in a form that mirror reads."""
    from purgatorio.admin.explain.target import Target
    from purgatorio.git.directory import DataDirectory
    from purgatorio.mirror.export import export as events_of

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
