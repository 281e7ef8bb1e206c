"""The subcommands. Each imports its machinery only when it runs."""

import io
import sys
from typing import Annotated

import typer

from purgatorio.cli import tuning
from purgatorio.cli.backup import backup
from purgatorio.cli.bans import ban, bans, unban
from purgatorio.cli.changes import changes
from purgatorio.cli.demo import demo
from purgatorio.cli.history import history
from purgatorio.cli.import_ import import_
from purgatorio.cli.mirror import mirror
from purgatorio.cli.purge import purge
from purgatorio.cli.reload import reload
from purgatorio.cli.repos import repos
from purgatorio.cli.retry import retry
from purgatorio.cli.serve import serve
from purgatorio.cli.status import status
from purgatorio.cli.verify import verify
from purgatorio.cli.why import why
from purgatorio.errors import PurgatorioError
from purgatorio.text import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (serve, mirror, demo, status, why, retry, history, changes, verify, backup):
    app.command()(command)
for command in (repos, ban, unban, bans, purge, reload):
    app.command()(command)
app.command("import")(import_)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"purgatorio {version('purgatorio')}")
        raise typer.Exit


@app.callback()
def _purgatorio(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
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
