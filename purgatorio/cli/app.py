"""The subcommands. Each imports its machinery only when it runs."""

import io
import sys

import click

from purgatorio.cli import tuning
from purgatorio.cli.backup import backup
from purgatorio.cli.bans import ban, bans, unban
from purgatorio.cli.changes import changes
from purgatorio.cli.demo import demo
from purgatorio.cli.export import export
from purgatorio.cli.history import history
from purgatorio.cli.import_ import import_
from purgatorio.cli.mirror import mirror
from purgatorio.cli.purge import purge
from purgatorio.cli.reload import reload
from purgatorio.cli.repos import repos
from purgatorio.cli.retry import retry
from purgatorio.cli.serve import serve
from purgatorio.cli.status import status
from purgatorio.cli.token import token
from purgatorio.cli.trace import trace
from purgatorio.cli.verify import verify
from purgatorio.cli.why import why
from purgatorio.errors import PurgatorioError
from purgatorio.text import printable

_COMMANDS = (
    serve,
    mirror,
    export,
    import_,
    demo,
    status,
    why,
    retry,
    trace,
    history,
    changes,
    verify,
    backup,
)
_CONTROLS = (repos, ban, unban, bans, purge, reload, token)


class _App(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with 1, which has other meanings here.
            sys.exit(130)


@click.group(
    cls=_App, commands=[*_COMMANDS, *_CONTROLS], context_settings={"max_content_width": 100}
)
@click.version_option(package_name="purgatorio", message="%(prog)s %(version)s")
def app() -> None:
    """Git hosting over Nostr: holds signed events until their commits arrive."""


def run() -> None:
    tuning.keep_what_is_imported()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="purgatorio")
    except PurgatorioError as error:
        for line in str(error).splitlines():
            print(f"purgatorio: {printable(line, 2000)}", file=sys.stderr)
        sys.exit(2)
