"""The commands that change what a server allows: `reload` and `token`."""

import sys

import click

from purgatorio.admin.control import ask_server, opened
from purgatorio.admin.reload import Reloaded
from purgatorio.admin.tokens import Tokens
from purgatorio.cli.options import command, json_switch
from purgatorio.cli.terminal import minute, show, show_json
from purgatorio.settings import Settings


@command()
def reload(settings: Settings) -> None:
    """Have the server read its settings file again. Exits with 1 if a change needs a restart."""
    reloaded = ask_server(settings.data, "reload", Reloaded)
    print(reloaded)
    sys.exit(1 if reloaded.need_restart else 0)


@command()
@click.argument("name", help="Who or what will use it.")
def add(settings: Settings, name: str) -> None:
    """Make a token, and print its secret. That cannot be shown again."""
    with opened(settings.data) as data:
        print(Tokens(data).add(name))
    if not data.is_private:
        print("This server is public, so nobody is asked for a token.", file=sys.stderr)


@command()
@json_switch
def list_(settings: Settings, as_json: bool) -> None:
    """List the tokens' names, and when each was added."""
    with opened(settings.data) as data:
        found = Tokens(data).listed()
    if as_json:
        show_json({"tokens": found})
    elif not found:
        show(["There are no tokens."])
    else:
        for one in found:
            show([f"{minute(one.added_at)} UTC  {one.name}"])


@command()
@click.argument("name", help="As `token list` shows it.")
def revoke(settings: Settings, name: str) -> None:
    """End a token at once, and any download that uses it."""
    with opened(settings.data) as data:
        Tokens(data).revoke(name)
    show([f"Revoked {name}."])


@click.group(commands=[add, list_, revoke])
def token() -> None:
    """Let browsers, CI and Prometheus read a private server."""
