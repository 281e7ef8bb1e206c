import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from purgatorio.cli.options import command, json_switch
from purgatorio.settings import Settings

if TYPE_CHECKING:
    from purgatorio.admin.tokens import Tokens


@command()
@click.argument("name", help="Who or what will use it.")
def add(settings: Settings, name: str) -> None:
    """Make a token, and print its secret. That cannot be shown again."""
    from purgatorio.git.directory import DataDirectory

    with _tokens_of(settings) as tokens:
        print(tokens.add(name))
    if not DataDirectory(settings.data).is_private:
        print("This server is public, so nobody is asked for a token.", file=sys.stderr)


@command()
@json_switch
def list_(settings: Settings, as_json: bool) -> None:
    """List the tokens' names, and when each was added."""
    from purgatorio.cli.display.terminal import show, show_json

    with _tokens_of(settings) as tokens:
        found = tokens.listed()
    if as_json:
        show_json({"tokens": found})
    elif not found:
        show(["There are no tokens."])
    else:
        for one in found:
            show([f"{datetime.fromtimestamp(one.added_at, UTC):%Y-%m-%d %H:%M} UTC  {one.name}"])


@command()
@click.argument("name", help="As `token list` shows it.")
def revoke(settings: Settings, name: str) -> None:
    """End a token at once, and any download that uses it."""
    from purgatorio.cli.display.terminal import show

    with _tokens_of(settings) as tokens:
        tokens.revoke(name)
    show([f"Revoked {name}."])


@click.group(commands=[add, list_, revoke])
def token() -> None:
    """Let browsers, CI and Prometheus read a private server."""


@contextmanager
def _tokens_of(settings: Settings) -> Iterator["Tokens"]:
    from purgatorio.admin.control.client import existing, explained
    from purgatorio.admin.tokens import Tokens

    data = existing(settings)
    with explained(data):
        yield Tokens(data)
